"""The load step: each version of each file goes into a table exactly once."""

import contextlib
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from stampsync.plugin import Delivered, Done, Job, Parked, StampsyncError, explain
from stampsync_tables.database import blaming_the_file, connect, database_url, describe
from stampsync_tables.inserts import inserter_for
from stampsync_tables.options import LoadOptions, fold
from stampsync_tables.pipeline import convert_all
from stampsync_tables.records import Records
from stampsync_tables.sheets import Sheet, open_sheets, usual_first
from stampsync_tables.target import FILE_KEY, Target
from stampsync_tables.text import Malformed
from stampsync_tables.values import Column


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
        """One transaction for each file."""
        sheets = yield from self._prepare([file for file in self.job.files if file.new])
        with contextlib.closing(convert_all(sheets, self.inserter.convert)) as converted:
            for sheet, pieces in converted:
                try:
                    rows = self._load_file(sheet, pieces)
                except Malformed as error:
                    yield sheet.parked(error)
                else:
                    self.done.append(sheet.file)
                    self.rows += rows

    def replace_table(self) -> Iterator[Parked]:
        """One transaction for the whole snapshot, so that nobody sees the table empty or half full."""
        with self.connection.begin():
            superseded = any(record.date > self.job.date for record in self.records.of_table().values())
        if superseded:
            self.done += self.job.files
            return
        sheets = yield from self._prepare(self.job.files)
        if self.options.snapshot == "file":
            sheets.sort(key=lambda sheet: sheet.file.values["now"])  # type: ignore[arg-type, return-value]
        while sheets and (fault := self._load_snapshot(sheets[-1:] if self.options.snapshot == "file" else sheets)):
            sheets.remove(fault[0])
            yield fault[0].parked(fault[1])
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

    def _load_file(self, sheet: Sheet, pieces: Iterator[Any]) -> int:
        with contextlib.ExitStack() as late, self.connection.begin():
            earlier, wanted = self.records.find(sheet.file), self.records.wanted(sheet.file)
            appending = self.options.replace == "nothing"
            if earlier and (
                earlier == wanted or earlier.date > wanted.date or (appending and earlier[:2] == wanted[:2])
            ):
                return 0
            self.records.write(sheet.file, replacing=earlier is not None)
            # Entered only now, as a clash over the record is no fault of the file; left after the commit,
            # which is when deferred constraints are checked.
            late.enter_context(blaming_the_file(self.connection))
            if earlier and not appending:
                table = self.target.file_ids()
                self.connection.execute(table.delete().where(table.c[0] == self.records.id_of(sheet.file)))
            return self.inserter.insert(sheet, pieces)

    def _load_snapshot(self, sheets: Sequence[Sheet]) -> tuple[Sheet, Malformed] | None:
        """Make the table hold exactly these files, or change nothing and give the first that is at fault."""
        wanted = {self.records.id_of(sheet.file): self.records.wanted(sheet.file) for sheet in sheets}
        with self.connection.begin() as transaction:
            if self.records.of_table() == wanted:
                return None
            self.records.clear()
            self.connection.execute(self.target.table([]).delete())
            rows = 0
            with contextlib.closing(convert_all(sheets, self.inserter.convert)) as converted:
                for sheet, pieces in converted:
                    self.records.write(sheet.file, replacing=False)
                    try:
                        with blaming_the_file(self.connection):
                            rows += self.inserter.insert(sheet, pieces)
                    except Malformed as error:
                        transaction.rollback()
                        return sheet, error
        self.rows += rows
        return None
