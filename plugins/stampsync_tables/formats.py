"""Writing a merge as CSV or Parquet. The bytes depend on the rows alone, and not on where they were taken from."""

import os
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import pyarrow as pa

from stampsync_tables.blocks import Block
from stampsync_tables.output import Draft
from stampsync_tables.pipeline import Piece
from stampsync_tables.sheets import Sheet
from stampsync_tables.values import DIGITS, PLACES, Column
from stampsync_tables.writing import characters, csv_line

ROW_GROUP_SIZE = 16 << 20
ARROW_TYPES = {
    "text": pa.string(),
    "integer": pa.int64(),
    "decimal": pa.decimal128(DIGITS, PLACES),
    "float": pa.float64(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
}
_BYTES_AT_ONCE = 1 << 18


class Format(ABC):
    @abstractmethod
    def convert(self, sheet: Sheet, block: Block) -> Piece[Any]: ...

    @abstractmethod
    def copy(self, present: BinaryIO, wanted: range) -> Iterator[Any]:
        """Give a range of an earlier output as `convert` once did. It counts in the `len` of that data."""

    @abstractmethod
    def write(self, draft: Draft, data: Iterable[Any]) -> None: ...


class Csv(Format):
    def __init__(self, columns: Iterable[Column]) -> None:
        self._header = csv_line(column.name for column in columns)

    def convert(self, sheet: Sheet, block: Block) -> Piece[bytes]:
        return sheet.csv(block)

    def copy(self, present: BinaryIO, wanted: range) -> Iterator[bytes]:
        for start in wanted[::_BYTES_AT_ONCE]:
            yield os.pread(present.fileno(), min(_BYTES_AT_ONCE, wanted.stop - start), len(self._header) + start)

    def write(self, draft: Draft, data: Iterable[bytes]) -> None:
        draft.write(self._header)
        for text in data:
            draft.write(text)


class Parquet(Format):
    def __init__(self, columns: Iterable[Column]) -> None:
        self._schema = pa.schema([(column.name, ARROW_TYPES[column.type]) for column in columns])
        self._group = range(0), self._schema.empty_table()
        """The earlier output's row group that was read last, after the numbers of its rows."""

    def convert(self, sheet: Sheet, block: Block) -> Piece[pa.RecordBatch]:
        rows, arrays = sheet.columns(block)
        arrays += [pa.repeat(pa.scalar(value, pa.string()), rows) for value in sheet.constants]
        return rows, pa.record_batch(arrays, self._schema.names).cast(self._schema)

    def copy(self, present: BinaryIO, wanted: range) -> Iterator[pa.RecordBatch]:
        while wanted:
            if wanted.start not in self._group[0]:
                self._group = _group_with(wanted.start, present)
            rows, table = self._group
            yield from (some := table.slice(wanted.start - rows.start, len(wanted))).to_batches()
            wanted = wanted[len(some) :]

    def write(self, draft: Draft, data: Iterable[pa.RecordBatch]) -> None:
        import pyarrow.parquet

        with pyarrow.parquet.ParquetWriter(draft, self._schema) as writer:
            for group in self._row_groups(data):
                writer.write_table(group.combine_chunks())  # Or else its pages would end where the batches do.

    def _row_groups(self, data: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
        group: list[pa.RecordBatch] = []
        room = ROW_GROUP_SIZE
        for batch in data:
            while (size := _size(batch)) > room:
                # It ends with the row that fills it.
                rows = 1 + bisect_right(range(1, len(batch)), room, key=lambda rows: _size(batch[:rows]))
                yield pa.Table.from_batches([*group, batch[:rows]], self._schema)
                group, room, batch = [], ROW_GROUP_SIZE, batch[rows:]
            group.append(batch)
            room -= size
        yield pa.Table.from_batches(group, self._schema)


def _size(batch: pa.RecordBatch) -> int:
    """Unlike `nbytes`, it is the sum of its rows' sizes, however they are held."""
    texts = (column for column in batch.columns if pa.types.is_string(column.type))
    return 8 * len(batch) * len(batch.schema) + sum(len(characters(column)) for column in texts)


def _group_with(row: int, present: BinaryIO) -> tuple[range, pa.Table]:
    import pyarrow.parquet

    file, rows = pyarrow.parquet.ParquetFile(present), range(0)
    for number in range(file.num_row_groups):
        if row in (rows := range(rows.stop, rows.stop + file.metadata.row_group(number).num_rows)):
            return rows, file.read_row_group(number, use_threads=False)
    raise OSError(0, "it has lost rows while they were being copied")
