"""Loading each version of each file into its table exactly once."""

import contextlib
from collections.abc import Generator, Iterator, Sequence
from functools import partial

from stampsync.plugin import Delivered, Parked
from stampsync_tables.database import (
    Refused,
    judge,
)
from stampsync_tables.files import Faults, FileSheet, by_file, files_of, park, usual_first
from stampsync_tables.last_load import LastLoad
from stampsync_tables.loader import Loader, groups, last_delivered
from stampsync_tables.routing import described
from stampsync_tables.table import Table
from stampsync_tables.text import Malformed

_LOADED_BY_OTHERS = (
    "it was found in the archive, and {} holds rows that stampsync did not load, which may be this file's; "
    "if they are, run `stampsync adopt --done`"
)


class FileLoader(Loader):
    def withdraw(self, gone: Sequence[Delivered]) -> list[Table]:
        changed = []
        for tables, files in self.router.may_hold(gone):
            with self.database.transaction(described(tables)):
                for table in tables:
                    table.records.write([], ids := table.ids_of(files))
                    table.delete_rows(ids)
                    changed += [table] * bool(ids)
        return list(dict.fromkeys(changed))

    def _load(self, new: list[Delivered], last: LastLoad | None) -> Iterator[Parked]:
        """Small files share a transaction, as committing one can take longer than loading it."""
        due = yield from self._due(new if last else self.job.files)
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
        for group in groups(sorted(waiting, key=lambda sheets: sheets[0].file.key)):
            if len(group) > 1:
                with contextlib.suppress(Malformed, Refused):
                    self._load_versions([sheet for sheets in group for sheet in sheets], {})
                    continue
            for sheets in group:
                yield from self._load_alone(sheets)

    def _due(self, offered: Sequence[Delivered]) -> Generator[Parked, None, list[Delivered]]:
        routes, unroutable = self._route(offered)
        # One that was loaded, and has left the archive since, keeps its rows.
        parked, keys = {one.file.key: one for one in unroutable if one.file.new}, set()
        for table, files in routes.items():
            with self.database.transaction(described([table])):
                due = table.lacking(files)
                lacking = {file.key for file in due}
                if held := [file for file in files if file.key not in lacking]:
                    self._last_files.setdefault(table.target.full_name, last_delivered(held))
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
