"""Loading with `replace = "table"`: a table holds the newest date, or its last file, and nothing else."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial

from stampsync.plugin import Delivered, Job, Parked, tells_dates_apart
from stampsync_tables.counting import read_through
from stampsync_tables.database import (
    Refused,
    judge,
)
from stampsync_tables.files import Faults, Files, FileSheet, by_file, files_of, park, usual_first
from stampsync_tables.last_load import LastLoad
from stampsync_tables.loader import Loader, groups, last_delivered
from stampsync_tables.routing import described
from stampsync_tables.table import Table
from stampsync_tables.text import Malformed


class SnapshotLoader(Loader):
    def withdraw(self, gone: Sequence[Delivered]) -> list[Table]:
        """Empty the tables that hold this date, and that none of its files goes to any more. The rest are made anew."""
        holding: set[str] = set()
        by_schema: dict[str | None, Table] = {}
        for tables, files in self.router.may_hold([*gone, *self.job.files]):
            by_schema |= {table.target.schema: table for table in tables}
            with self.database.transaction(described(tables)):
                holding.update(table.target.full_name for table in tables if table.ids_of(files))
        with self.database.transaction(described(by_schema.values())):
            holding.update(name for table in by_schema.values() for name in table.records.tables_of_the_date())
        names = sorted(holding - self._names_for(self.job, self.files))
        if not tells_dates_apart(self.options.table):
            self.job.fall_back(names, self._names_for_other)
        emptied = list(map(self.router.named, names))
        with self.database.transaction(described(emptied)):
            for table in emptied:
                table.record_snapshot([])
        return emptied

    def _names_for(self, job: Job, files: Files) -> set[str]:
        names: set[str] = set()
        for file in job.files:
            with contextlib.suppress(Malformed):  # It is parked when its date is loaded.
                names.update(self.router.names_of(file, files))
        return names

    def _names_for_other(self, job: Job) -> set[str]:
        with Files(self.options) as files:
            return self._names_for(job, files)

    def _load(self, new: list[Delivered], last: LastLoad | None) -> Iterator[Parked]:
        has_only_grown = last and last.files == len(self.job.files) - len(new)
        if not (has_only_grown and self.options.snapshot == "date" and self._add_to_snapshot(new)):
            yield from self._replace_tables()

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

    def _newest(self, sheets: Sequence[FileSheet]) -> dict[Table, list[FileSheet]]:
        by_table = self.router.sort(sheets)
        for table, some in by_table.items() if self.options.snapshot == "file" else ():
            last = last_delivered(files_of(some))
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

        if any(len(group) > 1 for group in groups(by_file(sheets))):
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
