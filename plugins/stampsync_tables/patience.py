"""Ends a wait for a database that makes no progress, and finds out who held it up."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import sqlalchemy as sa

from stampsync.plugin import StampsyncError, printable

_MYSQL_HOLDERS = (
    """SELECT CONCAT('connection ', p.id, ' of user ', p.user, ' from ', p.host)
    FROM sys.innodb_lock_waits w JOIN information_schema.processlist p ON p.id = w.blocking_pid
    WHERE w.waiting_pid = :session""",
    """SELECT CONCAT('another connection (', state, ')') FROM information_schema.processlist
    WHERE id = :session AND state LIKE '%lock%'""",
)
HOLDER_QUERIES = {
    "postgresql": (
        """SELECT concat('process ', pid, ' of user ', usename, ' (' || nullif(application_name, '') || ')')
        FROM pg_stat_activity WHERE pid = ANY(pg_blocking_pids(:session))""",
    ),
    "mysql": _MYSQL_HOLDERS,
    "mariadb": _MYSQL_HOLDERS,
}
"""None shows the holder's statement, which may have secrets in it."""


class Stalled(StampsyncError):
    pass


class Watchdog:
    """After `seconds` without progress, it asks `holders` and then calls `interrupt`, both on its own thread."""

    def __init__(self, seconds: float, holders: Callable[[], list[str]], interrupt: Callable[[], None]) -> None:
        self.seconds, self._holders, self._interrupt = seconds, holders, interrupt
        self._deadline = 0.0
        self._found: list[str] | None = None

    def progress(self) -> bool:
        """Start the count again. True means that it is too late."""
        self._deadline = time.monotonic() + self.seconds
        return self._found is not None

    @contextlib.contextmanager
    def waiting_for(self, what: str) -> Iterator[None]:
        ended, self._found = threading.Event(), None
        self.progress()
        thread = threading.Thread(target=self._watch, args=[ended], daemon=True)
        thread.start()
        try:
            yield
        except Exception:
            ended.set()
            thread.join()
            if self._found is None:
                raise
            held = printable(", ".join(self._found[:5]))
            cause = f"it is locked by {held}" if held else "it is locked, or the database makes no progress"
            raise Stalled(f"gave up waiting for {what} after {self.seconds:g} s (`patience`): {cause}") from None
        finally:
            ended.set()
            thread.join()

    def _watch(self, ended: threading.Event) -> None:
        while not ended.wait(max(0, self._deadline - time.monotonic())):
            if time.monotonic() >= self._deadline:
                self._found = self._holders()
                if not ended.is_set():
                    self._interrupt()
                return


def server_holders(connection: sa.Connection, session: object) -> list[str]:
    for query in HOLDER_QUERIES.get(connection.dialect.name, ()):
        with contextlib.suppress(sa.exc.DBAPIError):  # it may take rights that a loader lacks
            if found := list(connection.scalars(sa.text(query), {"session": session})):
                return found
    return []


def file_holders(path: Path) -> list[str]:
    """The other processes with a lock on an SQLite database. Only Linux lists them."""
    holders = {}
    with contextlib.suppress(OSError):
        inodes = {str(file.stat().st_ino) for file in (path, Path(f"{path}-shm")) if file.exists()}
        for line in Path("/proc/locks").read_text().splitlines():
            *_, pid, place, _, _ = line.split()
            if place.rpartition(":")[2] in inodes and pid != str(os.getpid()):
                holders[pid] = f"process {pid}"
                with contextlib.suppress(OSError):
                    holders[pid] += f" ({Path('/proc', pid, 'comm').read_text().strip()})"
    return list(holders.values())
