"""The names in `types` as each database spells them, and an existing column's type as one of those names."""

from typing import Any

import sqlalchemy as sa

from stampsync_tables.database import MYSQL
from stampsync_tables.values import DIGITS, PLACES, Column

SqlType = sa.types.TypeEngine[Any]

SQL_TYPES: dict[str, SqlType] = {
    "text": sa.Text().with_variant(sa.Unicode(), "mssql").with_variant(sa.Text(2**30 - 1), *MYSQL),
    "integer": sa.BigInteger(),
    "decimal": sa.Numeric(DIGITS, PLACES).with_variant(sa.Numeric(), "postgresql", "sqlite"),
    "float": sa.Double(),
    "boolean": sa.Boolean(),
    "date": sa.Date(),
    "timestamp": sa.DateTime(),
    "timestamptz": sa.DateTime(timezone=True),
}
_NAMES: dict[Any, str] = {
    sa.Enum: "other",
    (sa.String, sa.types.NullType): "text",
    sa.Boolean: "boolean",
    sa.Integer: "integer",
    sa.Float: "float",
    sa.Numeric: "decimal",
    sa.DateTime: "timestamp",
    sa.Date: "date",
}


def new_type(name: str, dialect: sa.Dialect) -> SqlType:
    """The plain types for a time would drop or round fractions of a second."""
    if dialect.name in MYSQL and name.startswith("timestamp"):
        from sqlalchemy.dialects.mysql import DATETIME

        return DATETIME(fsp=6)
    if dialect.name == "mssql" and name in ("date", "timestamp", "timestamptz"):
        from sqlalchemy.dialects.mssql import DATE, DATETIME2, DATETIMEOFFSET

        return {"date": DATE, "timestamp": DATETIME2, "timestamptz": DATETIMEOFFSET}[name]()  # type: ignore[no-any-return]
    return SQL_TYPES[name]


def holds_instants(kind: SqlType, dialect: sa.Dialect) -> bool:
    """Only PostgreSQL's types say so themselves."""
    name = type(kind).__name__
    in_mysql = dialect.name in MYSQL and name == "TIMESTAMP"
    return in_mysql or name == "DATETIMEOFFSET" or bool(getattr(kind, "timezone", False))


def as_existing(column: Column, kind: SqlType, dialect: sa.Dialect) -> Column:
    """The table's type decides. `types` can only say more: that text holds dates, or that an integer is a flag."""
    actual = next((name for classes, name in _NAMES.items() if isinstance(kind, classes)), "other")
    if actual == "timestamp" and holds_instants(kind, dialect):
        actual = "timestamptz"
    if actual == "integer" and getattr(kind, "display_width", None) == 1 and column.type == "text":
        actual = "boolean"  # MySQL's BOOLEAN
    says_more = (actual, column.type) in (("integer", "boolean"), ("timestamp", "timestamptz"))
    return column if says_more or actual in ("text", column.type) else column._replace(type=actual, places=None)


def bound_type(kind: SqlType, dialect: sa.Dialect) -> SqlType:
    """Values go to the driver as they are, except that pyodbc would drop an offset, which its dialect prevents."""
    return kind if dialect.name == "mssql" and holds_instants(kind, dialect) else sa.types.NullType()
