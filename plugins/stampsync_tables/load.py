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


def check(options: LoadOptions, folder: Path) -> None:
    url = database_url(options.url, folder)
    if url.get_backend_name() == "sqlite" and not Path(describe(url)).exists():
        return  # connecting would create it
    with connect(url) as connection:
        Target(connection, options).require_bookkeeping()


def load(job: Job, options: LoadOptions, folder: Path) -> Iterator[Done | Parked]:
    url = database_url(options.url, folder)
    if url.get_backend_name() == "sqlite":
        try:
            Path(describe(url)).parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise StampsyncError(f"{describe(url)}: {explain(error)}") from error
    with connect(url) as connection, contextlib.ExitStack() as stack:
        loader = Loader(connection, job, options, stack)
        try:
            yield from loader.replace_table() if options.replace == "table" else loader.load_new_files()
        except Exception:
            yield from loader.result(describe(url))  # what was committed before the fault is still done
            raise
        yield from loader.result(describe(url))


class Loader:
    def __init__(self, connection: sa.Connection, job: Job, options: LoadOptions, stack: contextlib.ExitStack) -> None:
        self.connection, self.job, self.options, self.stack = connection, job, options, stack
        with connection.begin():
            self.target = Target(connection, options)
            self.target.require_bookkeeping()
            self.records = Records(self.target, job)
            if not self.target.columns:
                self.records.clear()  # they tell of a table that has been dropped
            elif options.replace == "file":
                self.records.recover(self.target.file_ids())
        self.inserter = inserter_for(self.target)
        self.done: list[Delivered] = []
        self.rows = 0

    def result(self, database: str) -> Iterator[Done]:
        if self.done:
            yield Done(self.done, f"table {self.options.table} in {database}", self.rows, self.rows)

    def load_new_files(self) -> Iterator[Parked]:
        """Small files share a transaction, as committing one can take longer than loading it."""
        sheets = yield from self._prepare([file for file in self.job.files if file.new])
        for group in _groups(sheets):
            yield from self._load_group(group)

    def replace_table(self) -> Iterator[Parked]:
        """One transaction for the whole snapshot, so that nobody sees the table empty or half full."""
        with self.connection.begin():
            superseded = any(record.date > self.job.date for record in self.records.find().values())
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
            due = [sheet for sheet in sheets if self._is_due(sheet.file, earlier.get(self.records.id_of(sheet.file)))]
            replaced = sorted(earlier.keys() & {self.records.id_of(sheet.file) for sheet in due})
            self.records.write([sheet.file for sheet in due], replaced)
            # A clash over the record is no fault of a file's. A deferred constraint, checked at the commit, is.
            until_committed.enter_context(blaming_the_file(self.connection))
            if replaced and self.options.replace == "file":
                table = self.target.file_ids()
                self.connection.execute(table.delete().where(table.c[0].in_(replaced)))
            with contextlib.closing(convert_all(due, self.inserter.convert)) as converted:
                return self.inserter.insert_all(converted)

    def _is_due(self, file: Delivered, earlier: Record | None) -> bool:
        if earlier is None:
            return True
        if earlier.date > self.job.date:  # a layout without the date gives a file's versions different dates
            return False
        if self.options.replace == "nothing":  # under new settings, the same rows would be appended again
            return (earlier.date, earlier.checksum) != (self.job.date, file.checksum)
        return earlier != self.records.wanted(file)

    def _load_snapshot(self, sheets: Sequence[Sheet]) -> dict[Sheet, Malformed]:
        """Make the table hold exactly these files, or change nothing and give those found at fault."""
        wanted = {self.records.id_of(sheet.file): self.records.wanted(sheet.file) for sheet in sheets}
        with self.connection.begin() as transaction:
            if self.records.find() == wanted:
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
