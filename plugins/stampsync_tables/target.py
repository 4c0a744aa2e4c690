"""The table that is loaded: its columns as they are, and the making of those that are missing."""

from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa

from stampsync.plugin import StampsyncError, printable
from stampsync_tables.database import MYSQL
from stampsync_tables.options import FILE_COLUMN, LoadOptions, fold, folded
from stampsync_tables.sheets import Sheet, declared, mismatch
from stampsync_tables.text import Malformed
from stampsync_tables.values import DIGITS, PLACES, Column

FILE_KEY = fold(FILE_COLUMN)
TABLE_OPTIONS: dict[str, Any] = {
    f"{name}_{option}": value for name in MYSQL for option, value in (("engine", "InnoDB"), ("charset", "utf8mb4"))
}
MAX_NAME = {"postgresql": 63, "mysql": 64, "mariadb": 64}
MAX_COLUMNS = 1000
SQL_TYPES: dict[str, sa.types.TypeEngine[Any]] = {
    "text": sa.Text().with_variant(sa.UnicodeText(), "mssql").with_variant(sa.Text(2**30 - 1), *MYSQL),
    "integer": sa.BigInteger(),
    "decimal": sa.Numeric(DIGITS, PLACES).with_variant(sa.Numeric(), "postgresql", "sqlite"),
    "float": sa.Double(),
    "boolean": sa.Boolean(),
    "date": sa.Date(),
    "timestamp": sa.DateTime(),
    "timestamptz": sa.DateTime(timezone=True),
}
TYPE_NAMES: dict[Any, str] = {
    sa.Enum: "other",
    (sa.String, sa.types.NullType): "text",
    sa.Boolean: "boolean",
    sa.Integer: "integer",
    sa.Float: "float",
    sa.Numeric: "decimal",
    sa.DateTime: "timestamp",
    sa.Date: "date",
}


class Target:
    def __init__(self, connection: sa.Connection, options: LoadOptions) -> None:
        self.connection, self.options = connection, options
        schema, _, self.name = options.table.rpartition(".")
        self.schema = schema or None
        self.columns: dict[str, Column] = {}
        """Keyed by `fold`. Empty while there is no table."""
        self._self_filling: set[str] = set()
        self._reflect()

    def table(self, names: Iterable[str]) -> sa.Table:
        """For statements. Keys are positions, since a header's names need not suit a driver's placeholders."""
        columns = (sa.Column(name, sa.types.NullType(), key=f"c{index}") for index, name in enumerate(names))
        return sa.Table(self.name, sa.MetaData(), *columns, schema=self.schema)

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

    def require_bookkeeping(self) -> None:
        if self.columns and self.options.replace == "file" and FILE_KEY not in self.columns:
            raise StampsyncError(
                f"table {self.options.table} cannot tell which file a row came from, so a corrected file could not "
                f"replace its rows; run `ALTER TABLE {self.options.table} ADD {FILE_COLUMN} BIGINT`, "
                'or set replace = "nothing" to only append'
            )
        for key, name in self._added().items():
            if self.columns and key not in self.columns and not self.options.union:
                raise StampsyncError(
                    f"table {self.options.table} has no column '{name}'; add it, or set `union = true`"
                )

    def lacks(self, sheet: Sheet) -> list[Column]:
        """The columns to make before this file can be loaded. Raises if the settings do not allow its header."""
        if FILE_KEY in sheet.names:
            raise Malformed(f"{FILE_COLUMN} is stampsync's own column; `rename` the file's")
        added = self._added()
        if self.columns and not self.options.union:
            expected = {key: column.name for key, column in self.columns.items() if key not in (*added, FILE_KEY)}
            if not expected.keys() - self._self_filling <= sheet.names.keys() <= expected.keys():
                raise mismatch(sheet, f"table {self.options.table}", expected.values())
        new = [name for key, name in (sheet.names | added).items() if key not in self.columns]
        longest = MAX_NAME.get(self.connection.dialect.name, self.connection.dialect.max_identifier_length)
        for name in new:
            unreadable = "`" in name and self.connection.dialect.name in MYSQL  # SQLAlchemy misreads it later
            if len(name.encode()) > longest or not name.isprintable() or unreadable:
                raise Malformed(f"this database cannot have a column named '{printable(name[:200])}'; `rename` it")
        if new and len(self.columns) + len(new) > MAX_COLUMNS:
            raise Malformed(f"the table would have more than {MAX_COLUMNS:,} columns")
        return [self._limited(declared(name, self.options)) for name in new]

    def extend(self, columns: list[Column]) -> None:
        """Create the table with these columns, or add them to it."""
        definitions = [sa.Column(column.name, self._sql_type(column)) for column in columns]
        if not self.columns and self.options.replace == "file":
            definitions.append(sa.Column(FILE_COLUMN, sa.BigInteger()))
        table = sa.Table(self.name, sa.MetaData(), *definitions, schema=self.schema, **TABLE_OPTIONS)
        if self.columns:
            dialect = self.connection.dialect
            for definition in definitions:
                name, column = dialect.identifier_preparer.format_table(table), sa.schema.CreateColumn(definition)
                self.connection.exec_driver_sql(f"ALTER TABLE {name} ADD {column.compile(dialect=dialect)}", ())
        else:
            table.create(self.connection)
        self._reflect()

    def _added(self) -> dict[str, str]:
        return folded({name: name for name in self.options.add})

    def _sql_type(self, column: Column) -> sa.types.TypeEngine[Any]:
        if self.connection.dialect.name in MYSQL and column.type.startswith("timestamp"):
            from sqlalchemy.dialects.mysql import DATETIME

            return DATETIME(fsp=6)  # the plain type drops fractions of a second
        return SQL_TYPES[column.type]

    def _limited(self, column: Column) -> Column:
        # SQLite stores a decimal as a double.
        return column._replace(significant=15) if self.connection.dialect.name == "sqlite" else column

    def _reflect(self) -> None:
        inspector = sa.inspect(self.connection)
        if not inspector.has_table(self.name, self.schema):
            return
        if self.connection.dialect.name in MYSQL:
            engine = inspector.get_table_options(self.name, self.schema).get(f"{self.connection.dialect.name}_engine")
            if engine in ("MyISAM", "Aria", "MEMORY", "CSV", "ARCHIVE"):
                raise StampsyncError(f"table {self.options.table} is {engine}, which cannot undo a load; use InnoDB")
        reflected = inspector.get_columns(self.name, self.schema)
        for found in reflected:
            key = fold(found["name"])
            self.columns[key] = self._limited(self._column(found["name"], found["type"]))
            row_id = found.get("primary_key") and isinstance(found["type"], sa.INTEGER)  # only SQLite reports this
            if row_id or any(found.get(source) for source in ("default", "autoincrement", "identity", "computed")):
                self._self_filling.add(key)
        if len(self.columns) < len(reflected):
            raise StampsyncError(f"table {self.options.table} has columns that differ only in case or spacing")

    def _column(self, name: str, kind: sa.types.TypeEngine[Any]) -> Column:
        """The table's type decides. `types` can only say more: that text holds dates, or that an integer is a flag."""
        column = declared(name, self.options)
        actual = next((text for classes, text in TYPE_NAMES.items() if isinstance(kind, classes)), "other")
        if actual == "timestamp" and getattr(kind, "timezone", False):
            actual = "timestamptz"
        if actual == "integer" and getattr(kind, "display_width", None) == 1 and column.type == "text":
            actual = "boolean"  # MySQL's BOOLEAN
        if actual in ("text", column.type) or (actual, column.type) in (
            ("integer", "boolean"),
            ("timestamp", "timestamptz"),
        ):
            return column
        return column._replace(type=actual, places=None)
