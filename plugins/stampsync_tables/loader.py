"""What the two ways to load a date share: file by file, and as a snapshot."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Mapping, Sequence

from stampsync.plugin import Delivered, Done, Job, Parked
from stampsync_tables import sqlite_file
from stampsync_tables.database import (
    Database,
    describe,
    sqlite_path,
)
from stampsync_tables.files import Files, FileSheet, files_of
from stampsync_tables.last_load import LastLoad
from stampsync_tables.options import LoadOptions
from stampsync_tables.routing import Router, described
from stampsync_tables.table import Table
from stampsync_tables.text import Malformed

GROUP_FILES, GROUP_BYTES = 200, 32 << 20


class Loader(ABC):
    def __init__(self, database: Database, job: Job, options: LoadOptions, files: Files) -> None:
        self.database, self.job, self.options, self.files = database, job, options, files
        self.router = Router(database, job, options, files)
        self.done: list[Delivered] = []
        self.rows = 0
        self._last_files: dict[str, Delivered] = {}
        self._filled: set[str] = set()

    def load(self) -> Iterator[Parked]:
        job, new = self.job, [file for file in self.job.files if file.new]
        last: LastLoad | None = job.memo.pop("last", None) if job.memo else None
        if last and not last.still_holds(self.router):
            last = None
        if last:
            self._last_files, self._filled = last.last_files, last.filled
        yield from self._load(new, last)
        if job.memo is not None:
            files = len(job.files) - len(new) + sum(file.new for file in self.done)
            job.memo["last"] = LastLoad.take(self.router, self._last_files, self._filled, files)

    def result(self) -> Iterator[Done]:
        if self.done:
            tables = dict.fromkeys(table for file in self.done for table in self.router.of_file(file))
            yield Done(self.done, f"{described(tables)} in {describe(self.database.url)}", self.rows, self.rows)

    def forgotten(self) -> list[Delivered]:
        """The files that a table should hold, and does not."""
        keys = set()
        for table, files in self._route(self.job.files)[0].items():
            with self.database.transaction(described([table])):
                lacking = table.lacking(files)
                if self.options.replace != "table" and table.may_hold_rows_of_others():  # as after `adopt --done`
                    lacking = [file for file in lacking if not file.adopted]
                keys |= {file.key for file in lacking}
        return [file for file in self.job.files if file.key in keys]

    @abstractmethod
    def withdraw(self, gone: Sequence[Delivered]) -> list[Table]:
        """Give the tables that lost rows."""

    @abstractmethod
    def _load(self, new: list[Delivered], last: LastLoad | None) -> Iterator[Parked]:
        """With `last`, the tables are as that load left them."""

    def _route(self, files: Sequence[Delivered]) -> tuple[dict[Table, list[Delivered]], list[Parked]]:
        routes: dict[Table, list[Delivered]] = {}
        unroutable = []
        for file in files:
            try:
                for table in self.router.of_file(file):
                    routes.setdefault(table, []).append(file)
            except Malformed as error:
                unroutable.append(Parked(file, str(error)))
        return routes, unroutable

    def _open(self, files: Sequence[Delivered]) -> Generator[Parked, None, list[FileSheet]]:
        sheets = yield from self.files.sheets(files)
        self._keep_private(sheets)
        return sheets

    def _keep_private(self, sheets: Sequence[FileSheet]) -> None:
        if sheets and (path := sqlite_path(self.database.url)):
            sqlite_file.restrict(self.database, path, self.files.stats(files_of(sheets)))

    def _note_loaded(self, by_table: Mapping[Table, Sequence[FileSheet]]) -> None:
        self._last_files |= {table.target.full_name: some[-1].file for table, some in by_table.items()}


def last_delivered(files: Sequence[Delivered]) -> Delivered:
    return max(reversed(files), key=lambda file: file.time)


def groups(files: Sequence[list[FileSheet]]) -> Iterator[list[list[FileSheet]]]:
    group: list[list[FileSheet]] = []
    size = 0
    for sheets in files:
        if group and (len(group) == GROUP_FILES or size + sheets[0].file.size > GROUP_BYTES):
            yield group
            group, size = [], 0
        group.append(sheets)
        size += sheets[0].file.size
    if group:
        yield group
