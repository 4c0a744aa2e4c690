"""The load step: each version of each file goes into a table exactly once."""

import contextlib
from collections.abc import Generator, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from stampsync.plugin import Delivered, Done, Job, Parked
from stampsync_tables import sqlite_file
from stampsync_tables.counting import read_through
from stampsync_tables.database import (
    CONNECT_SECONDS,
    Database,
    Refused,
    connect,
    database_url,
    describe,
    judge,
    sqlite_path,
)
from stampsync_tables.files import Faults, Files, FileSheet, by_file, files_of, park, usual_first
from stampsync_tables.last_load import LastLoad
from stampsync_tables.options import LoadOptions
from stampsync_tables.routing import Router, described
from stampsync_tables.table import Table
from stampsync_tables.table_names import TableNames
from stampsync_tables.target import Target, longest_name
from stampsync_tables.text import Malformed

GROUP_FILES, GROUP_BYTES = 200, 32 << 20
_LOADED_BY_OTHERS = (
    "it was found in the archive, and {} holds rows that stampsync did not load, which may be this file's; "
    "if they are, run `stampsync adopt --done`"
)


def check(options: LoadOptions, folder: Path) -> None:
    url = database_url(options.url, folder)
    if (path := sqlite_path(url)) and not path.exists():
        return  # connecting would create it
    with connect(url, CONNECT_SECONDS, f"table {options.table}") as database:
        names = TableNames(options.table, longest_name(database.connection.dialect))
        if not names.fields:
            with database.transaction(f"table {options.table}"):
                Target(database.connection, names.name({}), options).require_bookkeeping()


def load(job: Job, options: LoadOptions, folder: Path) -> Iterator[Done | Parked]:
    url = database_url(options.url, folder)
    with Files(options) as files:
        path = sqlite_path(url)
        created = path and not path.exists() and sqlite_file.create(path, files.stats(job.files))
        with connect(url, job.patience, f"table {options.table}") as database:
            if created:
                sqlite_file.mark(database)
            loader = Loader(database, job, options, files)
            try:
                yield from loader.load()
            except Exception:
                yield from loader.result()  # what was committed before the fault is still done
                raise
            yield from loader.result()


def forgotten(job: Job, options: LoadOptions, folder: Path) -> list[Delivered]:
    url = database_url(options.url, folder)
    if (path := sqlite_path(url)) and not path.exists():
        return list(job.files)
    with Files(options) as files, connect(url, job.patience, f"table {options.table}") as database:
        return Loader(database, job, options, files).forgotten()


def withdraw(job: Job, gone: Sequence[Delivered], options: LoadOptions, folder: Path) -> Iterator[Done]:
    url = database_url(options.url, folder)
    if not gone or ((path := sqlite_path(url)) and not path.exists()):
        return
    with Files(options) as files, connect(url, job.patience, f"table {options.table}") as database:
        if tables := Router(database, job, options, files).withdraw(gone):
            yield Done(gone, f"{described(tables)} in {describe(database.url)}", 0, 0)


class Loader:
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
        has_only_grown = last and last.files == len(job.files) - len(new)
        if self.options.replace != "table":
            yield from self._load_new_files(new if last else job.files)
        elif not (has_only_grown and self.options.snapshot == "date" and self._add_to_snapshot(new)):
            yield from self._replace_tables()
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

    def _load_new_files(self, files: Sequence[Delivered]) -> Iterator[Parked]:
        """Small files share a transaction, as committing one can take longer than loading it."""
        due = yield from self._due(files)
        waiting = []
        for sheets in by_file(usual_first((yield from self._open(due)))):
            if faults := self.router.fit(sheets):
                yield from park(faults, ())
            elif not self.router.was_shaped():
                waiting.append(sheets)
            elif (yield from self._load_alone(sheets)):  # before other files are held to its columns
                self.router.keep_shaping()
            else:
                self.router.undo_shaping()
        for group in _groups(sorted(waiting, key=lambda sheets: sheets[0].file.key)):
            if len(group) > 1:
                with contextlib.suppress(Malformed, Refused):
                    self._load_versions([sheet for sheets in group for sheet in sheets], {})
                    continue
            for sheets in group:
                yield from self._load_alone(sheets)

    def _add_to_snapshot(self, new: Sequence[Delivered]) -> bool:
        """Give False, having changed nothing, unless the new files simply join the others."""
        with contextlib.suppress(Malformed, Refused):
            sheets = [sheet for file in new for sheet in self.files.sheets_of(file)]
            by_table = self.router.sort(sheets)
            if any(table.target.lacks(sheet) for table, some in by_table.items() for sheet in some):
                return False
            if self.router.fit(sheets):
                return False
            self._keep_private(sheets)
            with self.database.suspecting_the_file(), self.database.transaction(described(by_table)):
                # Within the transaction, as another feed's snapshot may have come since.
                if not all(map(self._is_as_filled, by_table)):
                    return False
                for table, some in by_table.items():
                    table.records.write(files_of(some))
                rows = sum(table.insert(some, {}) for table, some in by_table.items())
            self.rows, self.done = rows, list(new)
            self._note_loaded(by_table)
            return True
        return False

    def _is_as_filled(self, table: Table) -> bool:
        if table.target.full_name not in self._filled:
            return False
        last, records = self._last_files[table.target.full_name], table.records
        return records.find([last])[last.key].get(records.id_of(last)) == records.wanted(last)

    def _replace_tables(self) -> Iterator[Parked]:
        """One transaction for the whole snapshot, so that nobody sees a table empty or half full."""
        routes, unroutable = self._route(self.job.files)
        yield from unroutable
        self._last_files = {table.target.full_name: files[-1] for table, files in routes.items()}
        with self.database.transaction(described(routes)):
            current = {table for table in routes if not table.is_superseded()}
        wanted = {file.key for table in current for file in routes[table]}
        routed = {file.key for files in routes.values() for file in files}
        self.done += [file for file in self.job.files if file.key in routed and file.key not in wanted]
        sheets = yield from self._open([file for file in self.job.files if file.key in wanted])
        sheets = [sheet for sheet in sheets if self.router.of_sheet(sheet) in current]
        while True:
            misfits = {
                sheet: error for one in by_file(usual_first(sheets)) for sheet, error in self.router.fit(one).items()
            }
            refused = {sheet.file.key for sheet in misfits}
            fitting = [sheet for sheet in sheets if sheet.file.key not in refused]
            if not (faults := self._load_snapshot(self._newest(fitting))):
                break
            self.router.undo_shaping()
            sheets = yield from park(faults, sheets)
        self.done += files_of(fitting)
        yield from park(misfits, ())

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

    def _due(self, offered: Sequence[Delivered]) -> Generator[Parked, None, list[Delivered]]:
        routes, unroutable = self._route(offered)
        # One that was loaded, and has left the archive since, keeps its rows.
        parked, keys = {one.file.key: one for one in unroutable if one.file.new}, set()
        for table, files in routes.items():
            with self.database.transaction(described([table])):
                due = table.lacking(files)
                lacking = {file.key for file in due}
                if held := [file for file in files if file.key not in lacking]:
                    self._last_files.setdefault(table.target.full_name, _last_delivered(held))
                if self.options.replace == "nothing" and not table.was_empty:  # only its record may have been deleted
                    due = [file for file in due if file.new]
                if any(file.adopted for file in due) and table.may_hold_rows_of_others():
                    reason = _LOADED_BY_OTHERS.format(described([table]))
                    parked |= {file.key: Parked(file, reason) for file in due if file.adopted and file.new}
                    due = [file for file in due if not file.adopted]
            keys |= {file.key for file in due}
        self.done += [file for file in offered if file.new and file.key not in keys and file.key not in parked]
        yield from parked.values()
        return [file for file in offered if file.key in keys and file.key not in parked]

    def _open(self, files: Sequence[Delivered]) -> Generator[Parked, None, list[FileSheet]]:
        sheets = yield from self.files.sheets(files)
        self._keep_private(sheets)
        return sheets

    def _keep_private(self, sheets: Sequence[FileSheet]) -> None:
        if sheets and (path := sqlite_path(self.database.url)):
            sqlite_file.restrict(self.database, path, self.files.stats(files_of(sheets)))

    def _load_alone(self, sheets: Sequence[FileSheet]) -> Generator[Parked, None, bool]:
        faults: Faults = {}
        try:
            judge(partial(self._load_versions, sheets, faults), partial(self.router.probe, self.router.sort(sheets)))
        except Malformed as error:
            yield from park(faults, ()) if faults else [Parked(sheets[0].file, str(error))]
            return False
        return True

    def _load_versions(self, sheets: Sequence[FileSheet], faults: Faults) -> None:
        by_table, rows = self.router.sort(sheets), 0
        with contextlib.ExitStack() as until_committed, self.database.transaction(described(by_table)):
            recorded = {table: table.record_versions(files_of(some)) for table, some in by_table.items()}
            # A clash over the record is no fault of a file's. A deferred constraint, checked at the commit, is.
            until_committed.enter_context(self.database.suspecting_the_file())
            for table, (keys, replaced) in recorded.items():
                due = [sheet for sheet in by_table[table] if sheet.file.key in keys]
                table.delete_rows(replaced)
                if self.options.replace == "file":
                    self.router.drop_strays(table, files_of(due))
                rows += table.insert(due, faults)
        self.rows += rows
        self.done += files_of(sheets)
        self._note_loaded(by_table)

    def _note_loaded(self, by_table: Mapping[Table, Sequence[FileSheet]]) -> None:
        self._last_files |= {table.target.full_name: some[-1].file for table, some in by_table.items()}

    def _newest(self, sheets: Sequence[FileSheet]) -> dict[Table, list[FileSheet]]:
        by_table = self.router.sort(sheets)
        for table, some in by_table.items() if self.options.snapshot == "file" else ():
            last = _last_delivered(files_of(some))
            by_table[table] = [sheet for sheet in some if sheet.file is last]
        return by_table

    def _load_snapshot(self, by_table: dict[Table, list[FileSheet]]) -> Faults:
        """Make the tables hold exactly these sheets, or change nothing and give those found at fault."""
        sheets, faults = [sheet for some in by_table.values() for sheet in some], Faults()
        begun: list[FileSheet] = []

        def attempt(*, together: bool = False) -> int:
            rows = 0
            with contextlib.ExitStack() as until_committed, self.database.transaction(described(by_table)):
                changed = [table for table, some in by_table.items() if table.record_snapshot(files_of(some))]
                until_committed.enter_context(self.database.suspecting_the_file())
                for table in changed:
                    for some in [by_table[table]] if together else ([sheet] for sheet in by_table[table]):
                        begun.extend(some)
                        rows += table.insert(some, {} if together else faults)
                if len(files_of(sheets)) > 1:  # a refusal at the commit could be for any of them
                    until_committed.close()
            self._note_loaded(by_table)
            self._filled &= {table.target.full_name for table in by_table}
            self._filled |= {table.target.full_name for table in changed}
            return rows

        if any(len(group) > 1 for group in _groups(by_file(sheets))):
            with contextlib.suppress(Malformed, Refused):  # Small files go far quicker together, but none is blamed.
                self.rows += attempt(together=True)
                return faults
        try:
            self.rows += judge(attempt, partial(self.router.probe, by_table))
        except Malformed as error:
            faults[begun[-1]] = error
            # The rest are only read, so that each bad file does not cost an attempt.
            for sheet in sheets[sheets.index(begun[-1]) + 1 :]:
                try:
                    read_through(sheet)
                except Malformed as other:
                    faults[sheet] = other
        return faults


def _last_delivered(files: Sequence[Delivered]) -> Delivered:
    return max(reversed(files), key=lambda file: file.time)


def _groups(files: Sequence[list[FileSheet]]) -> Iterator[list[list[FileSheet]]]:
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
