"""The tables of one load: which sheet goes to which, and the shaping of them to fit."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from stampsync.plugin import Delivered, Job
from stampsync_tables.counting import read_through
from stampsync_tables.database import Database, judge
from stampsync_tables.files import Faults, Files, FileSheet
from stampsync_tables.options import LoadOptions, fold
from stampsync_tables.records import in_pieces
from stampsync_tables.table import Table
from stampsync_tables.table_names import TableNames
from stampsync_tables.target import FILE_KEY, Unfit, longest_name
from stampsync_tables.text import Malformed
from stampsync_tables.values import Column


class Router:
    def __init__(self, database: Database, job: Job, options: LoadOptions, files: Files) -> None:
        self.database, self.job, self.options, self.files = database, job, options, files
        self._names = TableNames(options.table, longest_name(database.connection.dialect))
        self._tables: dict[str, Table] = {}
        self._new_columns: list[tuple[Table, list[Column]]] = []

    def named(self, name: str) -> Table:
        if name not in self._tables:
            try:
                with self.database.transaction(f"table {name}"):
                    self._tables[name] = Table(self.database, name, self.job, self.options)
            except Unfit as error:
                if not self._names.fields:
                    raise
                raise Malformed(str(error)) from None  # the files of other tables go on
        return self._tables[name]

    def names_of(self, file: Delivered, files: Files) -> list[str]:
        by_member = "member" in self._names.fields and "member" not in file.values
        members = files.members(file) if by_member else [None]
        return list(dict.fromkeys(self._names.name(file.values, member) for member in members))

    def of_file(self, file: Delivered) -> list[Table]:
        return [self.named(name) for name in self.names_of(file, self.files)]

    def of_sheet(self, sheet: FileSheet) -> Table:
        return self.named(self._names.name(sheet.file.values, sheet.member))

    def sort(self, sheets: Iterable[FileSheet]) -> dict[Table, list[FileSheet]]:
        """In order of name, so that two runs take their locks in the same order."""
        by_table: dict[Table, list[FileSheet]] = {}
        for sheet in sheets:
            by_table.setdefault(self.of_sheet(sheet), []).append(sheet)
        return dict(sorted(by_table.items(), key=lambda item: item[0].target.full_name))

    def fit(self, sheets: Sequence[FileSheet]) -> Faults:
        """Lay out one file's sheets, after making the columns that they lack. MySQL cannot do that within a load."""
        before = len(self._new_columns)
        for sheet in sheets:
            table = self.of_sheet(sheet)
            try:
                if lacking := table.target.lacks(sheet):
                    self._extend(table, sheet, lacking)
                if FILE_KEY in table.target.columns:
                    sheet.added[FILE_KEY] = str(table.records.id_of(sheet.file))
                sheet.lay_out({key: table.target.columns[key] for key in (*sheet.names, *sheet.added)})
            except Malformed as error:
                self.undo_shaping(since=before)
                return {sheet: error}
        return {}

    def was_shaped(self) -> bool:
        return bool(self._new_columns)

    def keep_shaping(self) -> None:
        self._new_columns.clear()

    def undo_shaping(self, since: int = 0) -> None:
        """A file that is parked must leave no table or column behind, or it could have the other files refused."""
        while len(self._new_columns) > since:
            table, columns = self._new_columns.pop()
            with self.database.transaction(described([table])):
                table.target.retract(columns)

    def probe(self, tables: Iterable[Table]) -> None:
        """Raise unless the database would take rows of some other file."""
        for table in tables:
            with self.database.transaction(described([table])):
                table.target.probe()

    def drop_strays(self, table: Table, files: Sequence[Delivered]) -> None:
        """An earlier version may have gone to tables that this one does not, as when a zip has lost a member."""
        for file, name, found in table.records.elsewhere(files) if self._names.fields else ():
            if name not in (one.target.full_name for one in self.of_file(file)):
                other = self._tables.get(name) or Table(self.database, name, self.job, self.options)
                other.records.write([], [found])
                other.delete_rows([found])

    def may_hold(self, gone: Sequence[Delivered]) -> Iterator[tuple[list[Table], Sequence[Delivered]]]:
        """A zip's members can no longer be listed, so the records must say which tables have these files."""
        by_table: dict[Table, list[Delivered]] = {}
        for file in gone:
            try:
                name = self._names.name({"member": "withdrawn", **file.values})
            except Malformed:  # It has never had a table.
                continue
            by_table.setdefault(self.named(name), []).append(file)
        for table, files in by_table.items():
            for some in in_pieces(files):  # singly, each deletion would read the whole table
                with self.database.transaction(described([table])):
                    others = {name for _, name, _ in table.records.elsewhere(some)} if self._names.fields else ()
                yield [table, *map(self.named, sorted(others))], some

    def _extend(self, table: Table, sheet: FileSheet, lacking: list[Column]) -> None:
        """A file must prove readable before its header may shape the table."""
        columns = table.target.columns | {fold(column.name): column for column in lacking}
        sheet.added.pop(FILE_KEY, None)
        sheet.lay_out({key: columns[key] for key in (*sheet.names, *sheet.added)})
        read_through(sheet)
        self._new_columns.append((table, lacking))

        def attempt() -> None:
            with self.database.transaction(described([table])), self.database.suspecting_the_file():
                table.target.extend(lacking)

        judge(attempt, partial(self.probe, [table]))


def described(tables: Iterable[Table]) -> str:
    names = [table.target.full_name for table in tables]
    return f"table{'s' * (len(names) > 1)} {', '.join(names[:10])}{', ...' * (len(names) > 10)}"
