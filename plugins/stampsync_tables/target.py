"""The table that is loaded: its columns as they are, and the making of those that are missing."""

import secrets
from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa

from stampsync.plugin import StampsyncError, printable
from stampsync_tables.database import MYSQL
from stampsync_tables.files import mismatch
from stampsync_tables.options import FILE_COLUMN, LoadOptions, fold, folded
from stampsync_tables.sheets import Sheet, declared
from stampsync_tables.sql_types import SqlType, as_existing, bound_type, holds_instants, new_type
from stampsync_tables.text import Malformed
from stampsync_tables.values import Column

FILE_KEY = fold(FILE_COLUMN)
TABLE_OPTIONS: dict[str, Any] = {
    f"{name}_{option}": value for name in MYSQL for option, value in (("engine", "InnoDB"), ("charset", "utf8mb4"))
}
MAX_NAME = {"postgresql": 63, "mysql": 64, "mariadb": 64}
MAX_COLUMNS = 1000


class Unfit(StampsyncError):
    """The table is not one that these settings can load."""


def longest_name(dialect: sa.Dialect) -> int:
    return MAX_NAME.get(dialect.name, min(dialect.max_identifier_length, 255))


class Target:
    def __init__(self, connection: sa.Connection, full_name: str, options: LoadOptions) -> None:
        self.connection, self.dialect, self.full_name, self.options = connection, connection.dialect, full_name, options
        schema, _, self.name = full_name.rpartition(".")
        self.schema = schema or None
        self.columns: dict[str, Column] = {}
        """Keyed by `fold`. Empty while there is no table."""
        self._types: dict[str, SqlType] = {}
        self._self_filling: set[str] = set()
        self._reflect()

    def table(self, names: Iterable[str]) -> sa.Table:
        """For statements. Keys are positions, since a header's names need not suit a driver's placeholders."""
        columns = (
            sa.Column(name, bound_type(self._types[name], self.dialect), key=f"c{index}")
            for index, name in enumerate(names)
        )
        return sa.Table(self.name, sa.MetaData(), *columns, schema=self.schema)

    def takes_instants(self, names: Iterable[str]) -> bool:
        return any(holds_instants(self._types[name], self.dialect) for name in names)

    def file_ids(self) -> sa.Table:
        """The table, with only the column that tells which file a row came from."""
        return self.table([self.columns[FILE_KEY].name])

    def has_rows(self, *, only_of_others: bool = False) -> bool:
        """Rows of others are those that name no file."""
        if not self.columns:
            return False
        table = self.file_ids() if only_of_others else self.table([])
        query = sa.select(sa.literal(1)).select_from(table).limit(1)
        return self.connection.scalar(query.where(table.c[0].is_(None)) if only_of_others else query) is not None

    def count_rows(self) -> int | None:
        return self.connection.scalar(sa.select(sa.func.count()).select_from(self.table([])))

    def require_bookkeeping(self) -> None:
        if self.columns and self.options.replace == "file" and FILE_KEY not in self.columns:
            raise Unfit(
                f"table {self.full_name} cannot tell which file a row came from, so a corrected file could not "
                f"replace its rows; run `ALTER TABLE {self.full_name} ADD {FILE_COLUMN} BIGINT`, "
                'or set replace = "nothing" to only append'
            )
        for key, name in self._added().items():
            if self.columns and key not in self.columns and not self.options.union:
                raise Unfit(f"table {self.full_name} has no column '{name}'; add it, or set `union = true`")

    def lacks(self, sheet: Sheet) -> list[Column]:
        """The columns to make before this file can be loaded. Raises if the settings do not allow its header."""
        if FILE_KEY in sheet.names:
            raise Malformed(f"{FILE_COLUMN} is stampsync's own column; `rename` the file's")
        added = self._added()
        if self.columns and not self.options.union:
            expected = {key: column.name for key, column in self.columns.items() if key not in (*added, FILE_KEY)}
            if not expected.keys() - self._self_filling <= sheet.names.keys() <= expected.keys():
                raise mismatch(sheet, f"table {self.full_name}", expected.values())
        new = [name for key, name in (sheet.names | added).items() if key not in self.columns]
        for name in new:
            unreadable = "`" in name and self.dialect.name in MYSQL  # SQLAlchemy misreads it later
            if len(name.encode()) > longest_name(self.dialect) or not name.isprintable() or unreadable:
                raise Malformed(f"this database cannot have a column named '{printable(name[:200])}'; `rename` it")
        if new and len(self.columns) + len(new) > MAX_COLUMNS:
            raise Malformed(f"the table would have more than {MAX_COLUMNS:,} columns")
        return [self._limited(declared(name, self.options)) for name in new]

    def extend(self, columns: list[Column]) -> None:
        """Create the table with these columns, or add those that it lacks."""
        self._reflect()  # another run may have made some
        columns = [column for column in columns if fold(column.name) not in self.columns]
        definitions = [sa.Column(column.name, new_type(column.type, self.dialect)) for column in columns]
        if not self.columns and self.options.replace == "file":
            definitions.append(sa.Column(FILE_COLUMN, sa.BigInteger()))
        table = sa.Table(self.name, sa.MetaData(), *definitions, schema=self.schema, **TABLE_OPTIONS)
        if self.columns:
            self._alter([f"ADD {sa.schema.CreateColumn(one).compile(dialect=self.dialect)}" for one in definitions])
        else:
            table.create(self.connection)
        self._reflect()

    def retract(self, columns: list[Column]) -> None:
        """Undo `extend`, as far as no value would be lost."""
        self._reflect()
        keys = {fold(column.name) for column in columns} & self.columns.keys()
        if keys and keys == self.columns.keys() - {FILE_KEY}:
            if not self.has_rows():
                self.table([]).drop(self.connection)
        else:
            drops = [
                f"DROP COLUMN {self.dialect.identifier_preparer.format_column(column)}"
                for column in self.table(self.columns[key].name for key in sorted(keys)).c
                if self.connection.scalar(sa.select(column).where(column.is_not(None)).limit(1)) is None
            ]
            # Unless MySQL rebuilds the table, dropped columns still count toward the size of a row.
            self._alter([*drops, "FORCE"] if drops and self.dialect.name in MYSQL else drops)
        self._reflect()

    def probe(self) -> None:
        """Do what a load needs, with nothing from any file: insert no rows, or make a table and drop it."""
        self._reflect()
        if self.columns:
            table = self.table([self.columns[min(self.columns, key=self._self_filling.__contains__)].name])
            self.connection.execute(table.insert().from_select(list(table.c), table.select().where(sa.false())))
        else:
            name, column = f"_stampsync_probe_{secrets.token_hex(4)}", sa.Column("a", sa.Integer())
            table = sa.Table(name, sa.MetaData(), column, schema=self.schema, **TABLE_OPTIONS)
            table.create(self.connection)
            table.drop(self.connection)

    def _alter(self, changes: list[str]) -> None:
        """All or none: MySQL commits each statement, and the others need not take several changes in one."""
        name = self.dialect.identifier_preparer.format_table(self.table([]))
        for change in [", ".join(changes)] if changes and self.dialect.name in MYSQL else changes:
            self.connection.exec_driver_sql(f"ALTER TABLE {name} {change}", ())

    def _added(self) -> dict[str, str]:
        return folded({name: name for name in self.options.add})

    def _limited(self, column: Column) -> Column:
        # SQLite stores a decimal as a double.
        return column._replace(significant=15) if self.dialect.name == "sqlite" else column

    def _reflect(self) -> None:
        self.columns, self._types, self._self_filling = {}, {}, set()
        inspector = sa.inspect(self.connection)
        if not inspector.has_table(self.name, self.schema):
            return
        if self.dialect.name in MYSQL:
            engine = inspector.get_table_options(self.name, self.schema).get(f"{self.dialect.name}_engine")
            if engine in ("MyISAM", "Aria", "MEMORY", "CSV", "ARCHIVE"):
                raise Unfit(f"table {self.full_name} is {engine}, which cannot undo a load; use InnoDB")
        reflected = inspector.get_columns(self.name, self.schema)
        for found in reflected:
            key = fold(found["name"])
            self.columns[key] = self._limited(
                as_existing(declared(found["name"], self.options), found["type"], self.dialect)
            )
            self._types[found["name"]] = found["type"]
            row_id = found.get("primary_key") and isinstance(found["type"], sa.INTEGER)  # only SQLite reports this
            if row_id or any(found.get(source) for source in ("default", "autoincrement", "identity", "computed")):
                self._self_filling.add(key)
        if len(self.columns) < len(reflected):
            raise Unfit(f"table {self.full_name} has columns that differ only in case or spacing")
