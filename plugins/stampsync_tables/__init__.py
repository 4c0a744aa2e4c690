"""The `merge` and `load` steps, and the `table` check.

Building one only checks its settings; the libraries load when it runs.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from stampsync.plugin import (
    DATE_FIELDS,
    Check,
    Checks,
    Delivered,
    Done,
    Incoming,
    Job,
    Parked,
    Place,
    Settings,
    Step,
    Steps,
    Store,
    Unreadable,
    counted,
    hookimpl,
    needs_extra,
    tells_dates_apart,
)
from stampsync_tables.options import LoadOptions, MergeOptions, read_check, read_load, read_merge
from stampsync_tables.text import Malformed
from stampsync_tables.withholding import withheld, withholding, withholding_errors

if TYPE_CHECKING:
    from stampsync_tables.output import Output


class Merge(Step):
    can_undo = True

    def __init__(self, settings: Settings) -> None:
        self.options: MergeOptions = read_merge(settings)
        self.folder, self._is_encrypted = settings.folder, settings.encrypted
        to = self.options.to
        self._place = Place(to, self.options.options, settings, DATE_FIELDS) if "://" in to else None
        self.writes_to = str(self._place.store.local_path or "" if self._place else self.folder / to)
        _require("tables", "chardet", "pyarrow", "python_calamine")

    def run(self, job: Job) -> Iterator[Done | Parked]:
        from stampsync_tables.merge import merge

        with self._output(job) as output:
            yield from withholding(merge(job, self.options, output), self._is_encrypted)

    def forgotten(self, job: Job) -> Sequence[Delivered]:
        with self._output(job) as output:
            return job.files if output.was_deleted() else ()

    def withdraw(self, job: Job, files: Sequence[Delivered]) -> Iterator[Done]:
        to = self.options.to
        with self._output(job) as output:
            if not job.files and output.holds_this_date() and not tells_dates_apart(to):
                job.fall_back([to.format_map(job.values)], lambda other: [to.format_map(other.values)])
            if not job.files and output.remove():
                yield Done(files, output.location, 0, 0)

    def stores(self) -> Sequence[Store]:
        return [self._place.store] if self._place else []

    @contextlib.contextmanager
    def _output(self, job: Job) -> Iterator["Output"]:
        from stampsync_tables.output import LocalOutput
        from stampsync_tables.remote_output import RemoteOutput

        if self._place:
            with contextlib.closing(self._place.store):
                yield RemoteOutput(self._place, job)
        else:
            yield LocalOutput(self.folder, self.options.to.format_map(job.values), job)


class Load(Step):
    def __init__(self, settings: Settings) -> None:
        self.options: LoadOptions = read_load(settings)
        self.per_file, self.can_undo = self.options.replace != "table", self.options.replace != "nothing"
        self.folder, self._is_encrypted = settings.folder, settings.encrypted
        if self.options.url.startswith("postgresql+psycopg:"):
            _require("postgres", "psycopg")
        _require("tables", "chardet", "pyarrow", "python_calamine", "sqlalchemy")

    def run(self, job: Job) -> Iterator[Done | Parked]:
        from stampsync_tables.load import load

        return withholding(load(job, self.options, self.folder), self._is_encrypted)

    def forgotten(self, job: Job) -> Sequence[Delivered]:
        from stampsync_tables.load import forgotten

        with withholding_errors(self._is_encrypted):
            return forgotten(job, self.options, self.folder)

    def withdraw(self, job: Job, files: Sequence[Delivered]) -> Iterator[Done]:
        from stampsync_tables.load import withdraw

        with withholding_errors(self._is_encrypted):
            yield from withdraw(job, files, self.options, self.folder)

    def check(self) -> None:
        from stampsync_tables.load import check

        check(self.options, self.folder)


class TableCheck(Check):
    def __init__(self, settings: Settings) -> None:
        self._options, self._is_encrypted = read_check(settings), settings.encrypted
        _require("tables", "chardet", "pyarrow", "python_calamine")

    def run(self, file: Incoming) -> str | None:
        from stampsync_tables.counting import count_rows

        options = self._options
        with withholding_errors(self._is_encrypted):
            try:
                with file.contents(options.members) as members:
                    rows = count_rows(members, options, file.values)
            except (Malformed, Unreadable) as error:
                return withheld(str(error)) if self._is_encrypted else str(error)
        if rows < options.min_rows:
            return f"it has {counted(rows, 'row')}, below min_rows of {options.min_rows:,}"
        if options.max_rows is not None and rows > options.max_rows:
            return f"it has {counted(rows, 'row')}, above max_rows of {options.max_rows:,}"
        return None


def _require(extra: str, *modules: str) -> None:
    from importlib.util import find_spec

    with needs_extra(extra):
        for module in modules:
            if find_spec(module) is None:
                raise ModuleNotFoundError(name=module)


@hookimpl
def stampsync_steps() -> Steps:
    return {"merge": Merge, "load": Load}


@hookimpl
def stampsync_checks() -> Checks:
    return {"table": TableCheck}
