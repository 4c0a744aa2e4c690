"""The merge step: one file from all of a date's files, rebuilt whole each time."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

from stampsync.plugin import Done, Job, Parked, StampsyncError, explain, printable
from stampsync_tables.options import MergeOptions, fold
from stampsync_tables.output import Draft, Output
from stampsync_tables.pipeline import convert_all
from stampsync_tables.reader import Block
from stampsync_tables.sheets import Sheet, declared, mismatch, open_sheets, usual_first
from stampsync_tables.text import Malformed
from stampsync_tables.values import DIGITS, PLACES, Column
from stampsync_tables.writing import csv_line

Piece = TypeVar("Piece")
Faults = dict[Sheet, Malformed]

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


def merge(job: Job, options: MergeOptions, folder: Path) -> Iterator[Done | Parked]:
    output = Output(folder, options.to.format_map(job.values), job)
    if output.holds_later_date():
        yield Done(job.files, str(output.path), 0, 0)
        return
    with contextlib.ExitStack() as stack:
        sheets = yield from open_sheets(job.files, options, stack)
        try:
            yield from _rebuild(output, sheets, options)
        except OSError as error:
            raise StampsyncError(f"cannot merge into {output.path}: {error.filename or ''} {explain(error)}") from error


def _rebuild(output: Output, sheets: list[Sheet], options: MergeOptions) -> Iterator[Done | Parked]:
    """A bad file may have shaped the header and left rows behind, so finding any means starting again."""
    write = _write_parquet if output.path.suffix.lower() == ".parquet" else _write_csv
    while sheets:
        model = usual_first(sheets)[0]
        fitting = [sheet for sheet in sheets if options.union or sheet.names.keys() == model.names.keys()]
        layout = _layout(fitting, options)
        faults: Faults = {}
        for sheet in fitting:
            try:
                sheet.lay_out(layout)
            except Malformed as error:
                faults[sheet] = error
        with output.draft(_mode(fitting)) as draft:
            rows = write(draft, [sheet for sheet in fitting if sheet not in faults], list(layout.values()), faults)
            if not faults:
                output.publish(draft)
        if not faults:
            for sheet in sorted(set(sheets).difference(fitting), key=lambda sheet: sheet.file.key):
                yield sheet.parked(mismatch(sheet, printable(model.file.key), model.names.values()))
            yield Done([sheet.file for sheet in fitting], str(output.path), rows, rows)
            return
        yield from (sheet.parked(error) for sheet, error in faults.items())
        sheets = [sheet for sheet in sheets if sheet not in faults]


def _layout(sheets: Sequence[Sheet], options: MergeOptions) -> dict[str, Column]:
    """Columns in the order, and with the spelling, in which they first appear."""
    names: dict[str, str] = {}
    for sheet in sheets:
        names |= {key: name for key, name in sheet.names.items() if key not in names}
    return {fold(name): declared(name, options) for name in (*names.values(), *options.add)}


def _mode(sheets: Sequence[Sheet]) -> int:
    """Nobody may read the merge who may not read each of its files."""
    mode = 0o666
    for sheet in sheets:
        mode &= sheet.path.stat().st_mode
    return mode | 0o600


def _pieces(sheets: Sequence[Sheet], convert: Callable[[Sheet, Block], Piece], faults: Faults) -> Iterator[Piece]:
    """After a fault nothing more is given, but reading goes on, so that one more attempt is enough."""
    for sheet, pieces in convert_all(sheets, convert):
        try:
            yield from (piece for piece in pieces if not faults)
        except Malformed as error:
            faults[sheet] = error


def _write_csv(draft: Draft, sheets: Sequence[Sheet], columns: list[Column], faults: Faults) -> int:
    draft.write(csv_line(column.name for column in columns))
    total = 0
    for rows, text in _pieces(sheets, Sheet.csv, faults):
        draft.write(text)
        total += rows
    return total


def _write_parquet(draft: Draft, sheets: Sequence[Sheet], columns: list[Column], faults: Faults) -> int:
    import pyarrow.parquet

    schema = pa.schema([(column.name, ARROW_TYPES[column.type]) for column in columns])

    def convert(sheet: Sheet, block: Block) -> pa.RecordBatch:
        arrays = sheet.columns(block)
        arrays += [pa.repeat(pa.scalar(value, pa.string()), len(arrays[0])) for value in sheet.constants]
        return pa.record_batch(arrays, schema.names).cast(schema)

    total, size, group = 0, 0, []
    with pyarrow.parquet.ParquetWriter(draft, schema) as writer:
        for batch in _pieces(sheets, convert, faults):
            group.append(batch)
            total, size = total + batch.num_rows, size + batch.nbytes
            if size > ROW_GROUP_SIZE:
                writer.write_table(pa.Table.from_batches(group))
                size, group = 0, []
        writer.write_table(pa.Table.from_batches(group, schema))
    return total
