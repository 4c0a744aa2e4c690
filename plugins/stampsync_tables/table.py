"""One table during a load: what it holds already, and the writing of rows with their record."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from stampsync.plugin import Delivered, Job
from stampsync_tables.database import Database
from stampsync_tables.files import Faults, FileSheet
from stampsync_tables.inserts import inserter_for
from stampsync_tables.options import LoadOptions
from stampsync_tables.pipeline import Piece, convert_all
from stampsync_tables.records import Record, Records
from stampsync_tables.target import FILE_KEY, Target
from stampsync_tables.text import Malformed


class Table:
    """All of this runs within the caller's transaction."""

    def __init__(self, database: Database, name: str, job: Job, options: LoadOptions) -> None:
        self.database, self.job, self.replace = database, job, options.replace
        self.target = Target(database.connection, name, options)
        self.target.require_bookkeeping()
        self.records = Records(self.target, job)
        self.was_empty = not self.target.has_rows()
        if self.was_empty and self.replace != "table":
            self.records.clear()  # they tell of a table that has been dropped or emptied
        elif self.replace == "file":
            self.records.recover(self.target.file_ids())
        self._inserter = inserter_for(self.target)

    def lacking(self, files: Sequence[Delivered]) -> list[Delivered]:
        """Those that it should hold, and does not."""
        if self.replace == "table":
            return list(files) if self.was_empty and not self.is_superseded() else []
        earlier = self.records.find(files)
        due = [file for file in files if self._is_due(file, earlier[file.key])]
        superseded = self.records.superseded(due) if self.replace == "file" else ()
        return [file for file in due if file.key not in superseded]

    def is_superseded(self) -> bool:
        return any(map(self.job.is_behind, {record.date for record in self.records.all().values()}))

    def may_hold_rows_of_others(self) -> bool:
        if self.replace == "file":
            return self.target.has_rows(only_of_others=True)
        # Appended rows name no file. Another tool's would be of the dates up to the first that we loaded.
        return not self.was_empty and self.job.date <= (self.records.first_date() or self.job.date)

    def record_versions(self, files: Sequence[Delivered]) -> tuple[set[str], list[int]]:
        """Give the keys of those that are still due, and the ids whose rows they replace."""
        earlier = self.records.find(files)
        due = [file for file in files if self._is_due(file, earlier[file.key])]
        replaced = sorted({found for file in due for found in earlier[file.key]})
        self.records.write(due, replaced)
        return {file.key for file in due}, replaced if self.replace == "file" else []

    def record_snapshot(self, files: Sequence[Delivered]) -> bool:
        """Empty the table for these files, unless it holds exactly them."""
        wanted = {self.records.id_of(file): self.records.wanted(file) for file in files}
        if self.records.all() == wanted and not (self.was_empty or self.job.again):
            return False
        self.records.clear()
        self.records.write(files)
        self.database.connection.execute(self.target.table([]).delete())
        return True

    def ids_of(self, files: Sequence[Delivered]) -> list[int]:
        """Of those that it holds, unless in a version of a later date."""
        found = (one for records in self.records.find(files).values() for one in records.items())
        return [its_id for its_id, record in found if not self.job.is_behind(record.date)]

    def delete_rows(self, ids: Sequence[int]) -> None:
        if ids and FILE_KEY in self.target.columns:
            table = self.target.file_ids()
            self.database.connection.execute(table.delete().where(table.c[0].in_(ids)))

    def insert(self, sheets: Sequence[FileSheet], faults: Faults) -> int:
        """A sheet that cannot be read is put in `faults`, and its error is raised."""
        with contextlib.closing(convert_all(sheets, self._inserter.convert, self._inserter.threads)) as converted:
            return self._inserter.insert_all(
                (sheet, self._watched(sheet, pieces, faults)) for sheet, pieces in converted
            )

    def _watched(self, sheet: FileSheet, pieces: Iterator[Piece[Any]], faults: Faults) -> Iterator[Piece[Any]]:
        try:
            for piece in pieces:
                self.database.watchdog.progress()
                yield piece
        except Malformed as error:
            faults[sheet] = error
            raise

    def _is_due(self, file: Delivered, earlier: dict[int, Record]) -> bool:
        records = list(earlier.values())
        # A layout without the date gives a file's versions different dates.
        if any(self.job.is_behind(record.date) for record in records):
            return False
        if self.replace == "nothing":  # under new settings, the same rows would be appended again
            return (self.job.date, file.checksum) not in [(record.date, record.checksum) for record in records]
        return self.job.again or records != [self.records.wanted(file)]
