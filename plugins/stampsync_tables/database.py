"""A connection whose waits all end, and whose errors are sorted into a file's fault and a passing one."""

import contextlib
import math
import os
import socket
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa

from stampsync.plugin import StampsyncError, printable, redact
from stampsync_tables.patience import Stalled, Watchdog, file_holders, server_holders
from stampsync_tables.text import Malformed
from stampsync_tables.withholding import Answered

Result = TypeVar("Result")

MYSQL = ("mysql", "mariadb")
CONNECT_SECONDS, LOOKUP_SECONDS = 30, 3
MARGIN = 2
"""The database's own timeouts come this many seconds after ours, so that the holder of a lock can still be seen."""


class Refused(StampsyncError):
    """The database raised an error over a file's columns or rows. Whose fault that is, is not known yet."""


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


def sqlite_path(url: sa.URL) -> Path | None:
    return Path(str(url.database)) if url.get_backend_name() == "sqlite" else None


def describe(url: sa.URL) -> str:
    """The database, without the user, password or options."""
    if path := sqlite_path(url):
        return str(path)
    return sa.URL.create(url.get_backend_name(), host=url.host, port=url.port, database=url.database).render_as_string()


@contextlib.contextmanager
def connect(url: sa.URL, patience: float, what: str, *, is_lookup: bool = False) -> Iterator["Database"]:
    """Whatever the database raises meanwhile comes out as one line, without the statement or its values."""
    try:
        engine = sa.create_engine(url, poolclass=sa.NullPool, connect_args=_timeouts(url, patience))
    except ImportError as error:
        raise StampsyncError(f"the driver for {url.drivername} is not installed (no module {error.name})") from None
    except (sa.exc.ArgumentError, ValueError) as error:
        raise StampsyncError(f"url: {error}") from None
    database = None
    try:
        database = Database(engine, patience, what, is_lookup)
        with database.connection:
            yield database
    except (sa.exc.SQLAlchemyError, engine.dialect.loaded_dbapi.Error, Stalled, Refused) as error:
        kind = Answered if database and not isinstance(error, Stalled) else StampsyncError
        raise kind(f"{describe(url)}: {_reason(error, url)}") from None


class Database:
    def __init__(self, engine: sa.Engine, patience: float, what: str, is_lookup: bool) -> None:
        self.url, self._dialect = engine.url, engine.dialect
        self._driver: Any = None
        self._session: object = None
        self.watchdog = Watchdog(patience, list if is_lookup else self._holders, self._interrupt)
        sa.event.listen(engine, "connect", self._set_up, insert=True)  # also after a lost connection
        sa.event.listen(engine, "before_cursor_execute", lambda *_: self.watchdog.progress())
        if self._dialect.name == "sqlite":
            # The driver would begin only at the first write, after we had read the record of loads.
            sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN IMMEDIATE"))
        with self.watchdog.waiting_for(what):
            self.connection = engine.connect()

    @contextlib.contextmanager
    def transaction(self, what: str) -> Iterator[sa.RootTransaction]:
        """`what` is named if the wait is too long."""
        with self.watchdog.waiting_for(what), self.connection.begin() as transaction:
            yield transaction

    @contextlib.contextmanager
    def suspecting_the_file(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.DBAPIError, self._dialect.loaded_dbapi.Error) as error:
            if _tells_of_own_trouble(getattr(error, "orig", error)):
                raise
            raise Refused(_reason(error, self.url)) from None

    def _set_up(self, driver: Any, _: object) -> None:
        self._driver, name = driver, self._dialect.name
        seconds, cursor = math.ceil(self.watchdog.seconds) + MARGIN, driver.cursor()
        if name == "sqlite":
            driver.set_progress_handler(self.watchdog.progress, 1_000_000)
            # At FULL, a power cut can undo the last commit after the ledger has recorded it.
            cursor.execute("PRAGMA synchronous = EXTRA")
            cursor.execute("PRAGMA page_size = 16384")  # for fewer writes; a database that exists keeps its own
        elif name in MYSQL:
            # Otherwise a value that does not fit is cut short with a mere warning.
            cursor.execute("SET SESSION sql_mode = CONCAT(@@sql_mode, ',STRICT_ALL_TABLES')")
            cursor.execute(f"SET SESSION lock_wait_timeout = {seconds}, innodb_lock_wait_timeout = {seconds}")
            cursor.execute("SELECT CONNECTION_ID()")
            [self._session] = cursor.fetchone()
        elif name == "postgresql":
            cursor.execute("SET client_encoding = 'UTF8'")
            cursor.execute(f"SET lock_timeout = '{seconds}s'")  # or the server would wait on after we have gone
            cursor.execute("SELECT pg_backend_pid()")
            [self._session] = cursor.fetchone()
        elif name == "mssql":
            cursor.execute(f"SET LOCK_TIMEOUT {seconds * 1000}")
            if self._dialect.driver == "pyodbc":
                driver.timeout = seconds
        cursor.close()
        driver.commit()

    def _holders(self) -> list[str]:
        if path := sqlite_path(self.url):
            return file_holders(path)
        with (
            contextlib.suppress(StampsyncError),
            connect(self.url, LOOKUP_SECONDS, "the holder", is_lookup=True) as other,
            other.transaction("the holder"),
        ):
            return server_holders(other.connection, self._session)
        return []

    def _interrupt(self) -> None:
        """The other drivers have timeouts of their own."""
        with contextlib.suppress(OSError, self._dialect.loaded_dbapi.Error):
            if self._driver and self._dialect.name == "sqlite":
                self._driver.interrupt()
            elif hasattr(self._driver, "fileno"):
                with socket.socket(fileno=os.dup(self._driver.fileno())) as line:
                    line.shutdown(socket.SHUT_RDWR)


def judge(attempt: Callable[[], Result], probe: Callable[[], None]) -> Result:
    """Blame a file that the database refuses twice, if `probe`, which raises otherwise, finds it well each time."""
    try:
        return attempt()
    except Refused:
        probe()
    try:
        return attempt()
    except Refused as error:
        probe()
        raise Malformed(f"the database refused it: {error}") from None


def _tells_of_own_trouble(error: Any) -> bool:
    """A database that is out of room or memory, or in a deadlock, may still pass a probe, which needs nothing."""
    if code := getattr(error, "sqlite_errorname", ""):
        return code.startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_NOMEM", "SQLITE_BUSY"))
    if error.args and isinstance(error.args[0], int):
        return error.args[0] in (3, 1021, 1030, 1114, 1205, 1213)  # MySQL
    return str(getattr(error, "sqlstate", "")).startswith(("40", "53", "58"))


def _timeouts(url: sa.URL, patience: float) -> dict[str, float]:
    seconds, connecting = math.ceil(patience) + MARGIN, min(CONNECT_SECONDS, math.ceil(patience) + MARGIN)
    timeouts: dict[str, float] = {}
    if url.get_backend_name() == "sqlite":
        timeouts = {"timeout": patience + 0.5}
    elif url.get_backend_name() == "postgresql":
        timeouts = {"connect_timeout": connecting}
    elif url.get_backend_name() in MYSQL and url.get_driver_name() in ("pymysql", "mysqldb"):
        timeouts = {"connect_timeout": connecting, "read_timeout": seconds + 1, "write_timeout": seconds + 1}
    return {key: value for key, value in timeouts.items() if key not in url.query}


def _reason(error: BaseException, url: sa.URL) -> str:
    lines = str(getattr(error, "orig", None) or error).strip().splitlines()
    return printable(redact(lines[0], filter(None, [url.password]))[:400]) if lines else type(error).__name__
