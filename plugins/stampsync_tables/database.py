"""Connects to a database, and sorts its errors into a file's fault and a passing one."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import sqlalchemy as sa

from stampsync.plugin import StampsyncError, printable, redact
from stampsync_tables.text import Malformed

MYSQL = ("mysql", "mariadb")
MYSQL_BAD_VALUE = (1265, 1292, 1364, 3819, 4025)
"""Refusals of a row that the drivers report as operational errors."""


def database_url(text: str, folder: Path) -> sa.URL:
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        raise StampsyncError("url: this is not a database URL; special characters in a password need %XX") from None
    if "@" in (url.host or ""):  # the driver would show the rest of the password as a host that it cannot find
        raise StampsyncError("url: write an @ in the password as %40")
    if url.get_backend_name() == "sqlite":
        return url.set(database=str(folder / Path(url.database or "").expanduser()))
    return url


def describe(url: sa.URL) -> str:
    """The database, without the user, password or options."""
    if url.get_backend_name() == "sqlite":
        return str(url.database)
    return sa.URL.create(url.get_backend_name(), host=url.host, port=url.port, database=url.database).render_as_string()


@contextlib.contextmanager
def connect(url: sa.URL) -> Iterator[sa.Connection]:
    """Whatever the database raises meanwhile comes out as one line, without the statement or its values."""
    try:
        engine = sa.create_engine(url, poolclass=sa.NullPool, connect_args=_patience(url))
    except ImportError as error:
        raise StampsyncError(f"the driver for {url.drivername} is not installed (no module {error.name})") from None
    except (sa.exc.ArgumentError, ValueError) as error:
        raise StampsyncError(f"url: {error}") from None
    try:
        with engine.connect() as connection:
            _make_safe(connection)
            yield connection
    except (sa.exc.SQLAlchemyError, engine.dialect.loaded_dbapi.Error) as error:
        raise StampsyncError(f"{describe(url)}: {redact(_reason(error), filter(None, [url.password]))}") from None


@contextlib.contextmanager
def blaming_the_file(connection: sa.Connection) -> Iterator[None]:
    """A row that breaks a type or a constraint will break it again tomorrow."""
    driver = connection.dialect.loaded_dbapi
    try:
        yield
    except (sa.exc.DBAPIError, driver.Error) as error:
        cause = getattr(error, "orig", error)
        bad_value = connection.dialect.name in MYSQL and cause.args and cause.args[0] in MYSQL_BAD_VALUE
        if bad_value or isinstance(cause, (driver.DataError, driver.IntegrityError)):
            raise Malformed(f"the database refused it: {_reason(error)}") from None
        raise


def _patience(url: sa.URL) -> dict[str, int]:
    """How long to wait for a lock, or for a server that does not answer."""
    key = {"sqlite": "timeout", "postgresql": "connect_timeout"}.get(url.get_backend_name())
    return {key: 30} if key and key not in url.query else {}


def _make_safe(connection: sa.Connection) -> None:
    if connection.dialect.name == "sqlite":
        # At FULL, a power cut can undo the last commit after the ledger has recorded it.
        connection.exec_driver_sql("PRAGMA synchronous = EXTRA")
        connection.commit()
        # The driver would begin only at the first write, after we had read the record of loads.
        sa.event.listen(connection, "begin", lambda _: connection.exec_driver_sql("BEGIN IMMEDIATE"))
    elif connection.dialect.name in MYSQL:
        # Otherwise a value that does not fit is cut short with a mere warning.
        connection.exec_driver_sql("SET SESSION sql_mode = CONCAT(@@sql_mode, ',STRICT_ALL_TABLES')")
    elif connection.dialect.name == "postgresql":
        connection.exec_driver_sql("SET client_encoding = 'UTF8'")
    connection.commit()


def _reason(error: BaseException) -> str:
    lines = str(getattr(error, "orig", None) or error).strip().splitlines()
    return printable(lines[0][:400]) if lines else type(error).__name__
