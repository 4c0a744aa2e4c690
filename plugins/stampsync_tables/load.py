"""The load step: each version of each file goes into a table exactly once."""

import contextlib
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path

import sqlalchemy as sa

from stampsync.plugin import Delivered, Done, Job, Parked, StampsyncError, explain
from stampsync_tables.database import blaming_the_file, connect, database_url, describe
from stampsync_tables.inserts import inserter_for
from stampsync_tables.options import LoadOptions, fold
from stampsync_tables.pipeline import convert_all
from stampsync_tables.records import Record, Records
from stampsync_tables.sheets import Sheet, open_sheets, usual_first
from stampsync_tables.target import FILE_KEY, Target
from stampsync_tables.text import Malformed
from stampsync_tables.values import Column

GROUP_FILES, GROUP_BYTES = 200, 32 << 20
_LOADED_BY_OTHERS = (
    "it was found in the archive, and table {} holds rows that stampsync did not load, which may be this file's; "
    "delete those rows and run its date again"
)


def check(options: LoadOptions, folder: Path) -> None:
    url = database_url(options.url, folder)
    if url.get_backend_name() == "sqlite" and not Path(describe(url)).exists():
        return  # connecting would create it
    with connect(url) as connection:
        Target(connection, options).require_bookkeeping()


def load(job: Job, options: LoadOptions, folder: Path) -> Iterator[Done | Parked]:
    url = database_url(options.url, folder)
    with _loader(job, options, url) as loader:
        try:
            yield from loader.replace_table() if options.replace == "table" else loader.load_new_files()
        except Exception:
            yield from loader.result(describe(url))  # what was committed before the fault is still done
            raise
        yield from loader.result(describe(url))


def forgotten(job: Job, options: LoadOptions, folder: Path) -> list[Delivered]:
    with _loader(job, options, database_url(options.url, folder)) as loader:
        return loader.forgotten()


@contextlib.contextmanager
def _loader(job: Job, options: LoadOptions, url: sa.URL) -> Iterator["Loader"]:
    if url.get_backend_name() == "sqlite":
        try:
            Path(describe(url)).parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise StampsyncError(f"{describe(url)}: {explain(error)}") from error
    with connect(url) as connection, contextlib.ExitStack() as stack:
        yield Loader(connection, job, options, stack)


class Loader:
    def __init__(self, connection: sa.Connection, job: Job, options: LoadOptions, stack: contextlib.ExitStack) -> None:
        self.connection, self.job, self.options, self.stack = connection, job, options, stack
        with connection.begin():
            self.target = Target(connection, options)
            self.target.require_bookkeeping()
            self.records = Records(self.target, job)
            self.was_empty = not self.target.has_rows()
            if self.was_empty and options.replace != "table":
                self.records.clear()  # they tell of a table that has been dropped or emptied
            elif options.replace == "file":
                self.records.recover(self.target.file_ids())
        self.inserter = inserter_for(self.target)
        self.done: list[Delivered] = []
        self.rows = 0

    def result(self, database: str) -> Iterator[Done]:
        if self.done:
            yield Done(self.done, f"table {self.options.table} in {database}", self.rows, self.rows)

    def forgotten(self) -> list[Delivered]:
        """The files that the table should hold, and does not."""
        with self.connection.begin():
            if self.options.replace == "table":
                return list(self.job.files) if self.was_empty and not self._is_superseded() else []
            earlier = self.records.find(self.job.files)
        return [file for file in self.job.files if self._is_due(file, earlier[file.key])]

    def load_new_files(self) -> Iterator[Parked]:
        """Small files share a transaction, as committing one can take longer than loading it."""
        due = self.forgotten()
        keys = {file.key for file in due}
        self.done += [file for file in self.job.files if file.new and file.key not in keys]
        if self.options.replace == "nothing" and not self.was_empty:  # only its record may have been deleted
            due = [file for file in due if file.new]
        if any(file.adopted for file in due) and self._may_hold_rows_of_others():
            yield from (Parked(file, _LOADED_BY_OTHERS.format(self.options.table)) for file in due if file.adopted)
            due = [file for file in due if not file.adopted]
        sheets = yield from self._prepare(due)
        for group in _groups(sheets):
            yield from self._load_group(group)

    def replace_table(self) -> Iterator[Parked]:
        """One transaction for the whole snapshot, so that nobody sees the table empty or half full."""
        with self.connection.begin():
            superseded = self._is_superseded()
        if superseded:
            self.done += self.job.files
            return
        sheets = yield from self._prepare(self.job.files)
        if self.options.snapshot == "file":
            sheets.sort(key=lambda sheet: sheet.file.values["now"])  # type: ignore[arg-type, return-value]
        while sheets and (faults := self._load_snapshot(sheets[-1:] if self.options.snapshot == "file" else sheets)):
            yield from (sheet.parked(error) for sheet, error in faults.items())
            sheets = [sheet for sheet in sheets if sheet not in faults]
        self.done += [sheet.file for sheet in sheets]

    def _is_superseded(self) -> bool:
        return any(map(self.job.is_behind, {record.date for record in self.records.all().values()}))

    def _may_hold_rows_of_others(self) -> bool:
        with self.connection.begin():
            if self.options.replace == "file":
                return self.target.has_rows(only_of_others=True)
            # Appended rows name no file. Another tool's would be of the dates up to the first that we loaded.
            return not self.was_empty and self.job.date <= (self.records.first_date() or self.job.date)

    def _prepare(self, files: Sequence[Delivered]) -> Generator[Parked, None, list[Sheet]]:
        """Fit the table to the files, and lay out those that fit. MySQL cannot do this within a load's transaction."""
        sheets = yield from open_sheets(files, self.options, self.stack)
        refused = set()
        for sheet in usual_first(sheets):
            try:
                if lacking := self.target.lacks(sheet):
                    self._extend_table(sheet, lacking)
                if FILE_KEY in self.target.columns:
                    sheet.added[FILE_KEY] = str(self.records.id_of(sheet.file))
                sheet.lay_out({key: self.target.columns[key] for key in (*sheet.names, *sheet.added)})
            except Malformed as error:
                refused.add(sheet)
                yield sheet.parked(error)
        return [sheet for sheet in sheets if sheet not in refused]

    def _extend_table(self, sheet: Sheet, lacking: list[Column]) -> None:
        """A file must prove readable before its header may shape the table."""
        columns = self.target.columns | {fold(column.name): column for column in lacking}
        sheet.lay_out({key: columns[key] for key in (*sheet.names, *sheet.added)})
        for _, pieces in convert_all([sheet], Sheet.csv):
            deque(pieces, maxlen=0)
        with self.connection.begin():
            self.target.extend(lacking)

    def _load_group(self, sheets: Sequence[Sheet]) -> Iterator[Parked]:
        try:
            self.rows += self._load_versions(sheets)
            self.done += [sheet.file for sheet in sheets]
        except Malformed as error:
            if len(sheets) == 1:
                yield sheets[0].parked(error)
            else:
                for sheet in sheets:
                    yield from self._load_group([sheet])

    def _load_versions(self, sheets: Sequence[Sheet]) -> int:
        with contextlib.ExitStack() as until_committed, self.connection.begin():
            earlier = self.records.find([sheet.file for sheet in sheets])
            due = [sheet for sheet in sheets if self._is_due(sheet.file, earlier[sheet.file.key])]
            replaced = sorted({found for sheet in due for found in earlier[sheet.file.key]})
            self.records.write([sheet.file for sheet in due], replaced)
            # A clash over the record is no fault of a file's. A deferred constraint, checked at the commit, is.
            until_committed.enter_context(blaming_the_file(self.connection))
            if replaced and self.options.replace == "file":
                table = self.target.file_ids()
                self.connection.execute(table.delete().where(table.c[0].in_(replaced)))
            with contextlib.closing(convert_all(due, self.inserter.convert)) as converted:
                return self.inserter.insert_all(converted)

    def _is_due(self, file: Delivered, earlier: dict[int, Record]) -> bool:
        records = list(earlier.values())
        # A layout without the date gives a file's versions different dates.
        if any(self.job.is_behind(record.date) for record in records):
            return False
        if self.options.replace == "nothing":  # under new settings, the same rows would be appended again
            return (self.job.date, file.checksum) not in [(record.date, record.checksum) for record in records]
        return records != [self.records.wanted(file)]

    def _load_snapshot(self, sheets: Sequence[Sheet]) -> dict[Sheet, Malformed]:
        """Make the table hold exactly these files, or change nothing and give those found at fault."""
        wanted = {self.records.id_of(sheet.file): self.records.wanted(sheet.file) for sheet in sheets}
        with self.connection.begin() as transaction:
            if self.records.all() == wanted and not self.was_empty:
                return {}
            self.records.clear()
            self.records.write([sheet.file for sheet in sheets])
            self.connection.execute(self.target.table([]).delete())
            rows = 0
            faults: dict[Sheet, Malformed] = {}
            with contextlib.closing(convert_all(sheets, self.inserter.convert)) as converted:
                for sheet, pieces in converted:
                    try:
                        with blaming_the_file(self.connection):
                            # After a fault the rest are only read, so that each bad file does not cost an attempt.
                            rows += sum(0 for _ in pieces) if faults else self.inserter.insert(sheet, pieces)
                    except Malformed as error:
                        faults[sheet] = error
            if faults:
                transaction.rollback()
                return faults
        self.rows += rows
        return {}


def _groups(sheets: Sequence[Sheet]) -> Iterator[list[Sheet]]:
    group: list[Sheet] = []
    for sheet in sheets:
        if group and (len(group) == GROUP_FILES or sum(each.file.size for each in (*group, sheet)) > GROUP_BYTES):
            yield group
            group = []
        group.append(sheet)
    if group:
        yield group
