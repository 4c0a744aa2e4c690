"""The merge step: one file from all of a date's files, rebuilt whole each time."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import pyarrow as pa

from stampsync.plugin import Done, Job, Parked, StampsyncError, explain, printable
from stampsync_tables.blocks import Block
from stampsync_tables.files import Faults, Files, FileSheet, files_of, mismatch, park, usual_first
from stampsync_tables.options import MergeOptions, fold
from stampsync_tables.output import Draft, Output
from stampsync_tables.pipeline import Data, Piece, convert_all
from stampsync_tables.sheets import Sheet, declared
from stampsync_tables.text import Malformed
from stampsync_tables.values import DIGITS, PLACES, Column
from stampsync_tables.writing import csv_line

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


def merge(job: Job, options: MergeOptions, output: Output) -> Iterator[Done | Parked]:
    if output.holds_later_date():
        yield Done(job.files, output.location, 0, 0)
        return
    with Files(options) as files:
        sheets = yield from files.sheets(job.files)
        try:
            yield from _rebuild(output, sheets, files, options)
        except OSError as error:
            raise StampsyncError(
                f"cannot merge into {output.location}: {error.filename or ''} {explain(error)}"
            ) from error


def _rebuild(output: Output, sheets: list[FileSheet], files: Files, options: MergeOptions) -> Iterator[Done | Parked]:
    """A bad file may have shaped the header and left rows behind, so finding any means starting again."""
    write = _write_parquet if output.location.lower().endswith(".parquet") else _write_csv
    while sheets:
        model = usual_first(sheets)[0]
        odd = {} if options.union else _unlike(model, sheets)
        odd_files = {sheet.file.key for sheet in odd}
        if model.file.key in odd_files:  # its own members disagree
            sheets = yield from park({sheet: odd[sheet] for sheet in odd if sheet.file is model.file}, sheets)
            continue
        fitting = [sheet for sheet in sheets if sheet.file.key not in odd_files]
        layout = _layout(fitting, options)
        faults: Faults = {}
        for sheet in fitting:
            try:
                sheet.lay_out(layout)
            except Malformed as error:
                faults[sheet] = error
        usable = [sheet for sheet in fitting if sheet not in faults]
        write_all = partial(write, sheets=usable, columns=list(layout.values()), faults=faults)
        with output.draft(_mode(files.stats(files_of(fitting)))) as draft:
            rows = write_all(draft)
            if not faults:
                output.publish(draft, write_all)
        if not faults:
            yield from park(odd, ())
            yield Done(files_of(fitting), output.location, rows, rows)
            return
        sheets = yield from park(faults, sheets)


def _unlike(model: FileSheet, sheets: Sequence[FileSheet]) -> Faults:
    name = printable(f"{model.member.name} in {model.file.key}" if model.member.in_zip else model.file.key)
    unlike = (sheet for sheet in sheets if sheet.names.keys() != model.names.keys())
    return {sheet: mismatch(sheet, name, model.names.values()) for sheet in unlike}


def _layout(sheets: Sequence[Sheet], options: MergeOptions) -> dict[str, Column]:
    """Columns in the order, and with the spelling, in which they first appear."""
    names: dict[str, str] = {}
    for sheet in sheets:
        names |= {key: name for key, name in sheet.names.items() if key not in names}
    return {fold(name): declared(name, options) for name in (*names.values(), *options.add)}


def _mode(stats: Iterable[os.stat_result]) -> int:
    """Nobody may read the merge who may not read each of its files."""
    mode = 0o666
    for stat in stats:
        mode &= stat.st_mode
    return mode | 0o600


def _pieces(
    sheets: Sequence[FileSheet], convert: Callable[[Sheet, Block], Piece[Data]], faults: Faults
) -> Iterator[Piece[Data]]:
    """After a fault nothing more is given, but reading goes on, so that one more attempt is enough."""
    for sheet, pieces in convert_all(sheets, convert):
        try:
            yield from (piece for piece in pieces if not faults)
        except Malformed as error:
            faults[sheet] = error


def _write_csv(draft: Draft, sheets: Sequence[FileSheet], columns: list[Column], faults: Faults) -> int:
    draft.write(csv_line(column.name for column in columns))
    total = 0
    for rows, text in _pieces(sheets, Sheet.csv, faults):
        draft.write(text)
        total += rows
    return total


def _write_parquet(draft: Draft, sheets: Sequence[FileSheet], columns: list[Column], faults: Faults) -> int:
    import pyarrow.parquet

    schema = pa.schema([(column.name, ARROW_TYPES[column.type]) for column in columns])

    def convert(sheet: Sheet, block: Block) -> Piece[pa.RecordBatch]:
        rows, arrays = sheet.columns(block)
        arrays += [pa.repeat(pa.scalar(value, pa.string()), rows) for value in sheet.constants]
        return rows, pa.record_batch(arrays, schema.names).cast(schema)

    total, size, group = 0, 0, []
    with pyarrow.parquet.ParquetWriter(draft, schema) as writer:
        for rows, batch in _pieces(sheets, convert, faults):
            group.append(batch)
            total, size = total + rows, size + batch.nbytes
            if size > ROW_GROUP_SIZE:
                writer.write_table(pa.Table.from_batches(group))
                size, group = 0, []
        writer.write_table(pa.Table.from_batches(group, schema))
    return total
