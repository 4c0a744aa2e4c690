"""The merge step: one file from all of a date's files, replaced whole each time."""

import contextlib
import operator
from collections.abc import Iterator, Mapping, Sequence
from functools import partial, reduce
from typing import Any, BinaryIO

from stampsync.plugin import Delivered, Done, Job, Parked, StampsyncError, explain, printable
from stampsync_tables.files import Faults, Files, FileSheet, by_file, files_of, mismatch, park, usual_first
from stampsync_tables.formats import Csv, Format, Parquet
from stampsync_tables.options import MergeOptions, fold
from stampsync_tables.output import Draft, Output, short_hash
from stampsync_tables.parts import Part, Parts
from stampsync_tables.pipeline import convert_all
from stampsync_tables.sheets import Sheet, declared
from stampsync_tables.text import Malformed
from stampsync_tables.values import Column


def merge(job: Job, options: MergeOptions, output: Output) -> Iterator[Done | Parked]:
    if output.holds_later_date():
        yield Done(job.files, output.location, 0, 0)
        return
    with Files(options) as files, Parts(job, options, output) as parts:
        sheets = yield from files.sheets(parts.to_open)
        try:
            yield from _rebuild(output, sheets, files, parts, options)
        except OSError as error:
            raise StampsyncError(
                f"cannot merge into {output.location}: {error.filename or ''} {explain(error)}"
            ) from error


def _rebuild(
    output: Output, sheets: list[FileSheet], files: Files, parts: Parts, options: MergeOptions
) -> Iterator[Done | Parked]:
    """A bad file may have shaped the header and left rows behind, so finding any means starting again."""
    while True:
        odd = _unlike(usual_first(sheets)[0], sheets) if sheets and not options.union else {}
        odd_files = {sheet.file.key for sheet in odd}
        fitting = [sheet for sheet in sheets if sheet.file.key not in odd_files]
        if not parts.still_fit(fitting, layout := _layout(fitting, options)):
            others = yield from files.sheets(parts.read_all())
            sheets = sorted(sheets + others, key=lambda sheet: sheet.file.key)
            continue
        if not sheets:
            return
        if odd and (model := usual_first(sheets)[0]).file.key in odd_files:  # its own members disagree
            sheets = yield from park({sheet: odd[sheet] for sheet in odd if sheet.file is model.file}, sheets)
            continue
        faults: Faults = {}
        for sheet in fitting:
            try:
                sheet.lay_out(layout)
            except Malformed as error:
                faults[sheet] = error
        form = (Parquet if output.location.lower().endswith(".parquet") else Csv)(layout.values())
        modes = {file.key: _mode(files, file) for file in files_of(fitting)}
        written = {some[0].file.key: Part(_kind(some, modes)) for some in by_file(fitting)}
        plan = parts.plan(sheet for sheet in fitting if sheet not in faults)
        write = partial(_write, form, plan, parts.present, faults)
        with output.draft(reduce(operator.and_, modes.values()) | 0o600) as draft:
            write(written, draft)
            if not faults:
                output.publish(draft, partial(write, {}))
        if not faults:
            rows = parts.save(layout, written, draft.hash.hexdigest())
            yield from park(odd, ())
            yield Done(parts.merged(written), output.location, rows, rows)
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


def _mode(files: Files, file: Delivered) -> int:
    """Nobody may read the merge who may not read each of its files."""
    return next((stat.st_mode & 0o666 for stat in files.stats([file])), 0o666)


def _kind(sheets: Sequence[FileSheet], modes: Mapping[str, int]) -> str:
    return short_hash(f"{[sheet.names for sheet in sheets]} {modes[sheets[0].file.key]}")


def _write(
    form: Format,
    plan: Sequence[range | FileSheet],
    present: BinaryIO | None,
    faults: Faults,
    written: Mapping[str, Part],
    draft: Draft,
) -> None:
    """After a fault nothing more is written, but reading goes on, so that one more attempt is enough."""

    def data() -> Iterator[Any]:
        for one in plan:
            if isinstance(one, range):
                yield from form.copy(present, one) if present and not faults else ()
                continue
            part = written.get(one.file.key) or Part("")
            try:
                for rows, piece in next(converted)[1]:
                    part.rows, part.length = part.rows + rows, part.length + len(piece)
                    yield from () if faults else [piece]
            except Malformed as error:
                faults[one] = error

    sheets = [one for one in plan if not isinstance(one, range)]
    with contextlib.closing(convert_all(sheets, form.convert)) as converted:
        form.write(draft, data())
