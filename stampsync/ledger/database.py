"""The SQLite file: opening it safely, and durable transactions that threads can share."""

import contextlib
import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from stampsync.local.lock import take_turn
from stampsync.plugin import LedgerError, disk, explain

FORMAT = 1
_APPLICATION = int.from_bytes(b"stmp")
_SMALL = 2 << 20
"""Up to this many bytes, the whole file is checked at each start."""
_MOST_PARAMETERS = 32_000

Row = tuple[Any, ...]


class Database:
    def __init__(self, state: Path, *, read_only: bool) -> None:
        self.path = state / "ledger.sqlite"
        self._lock = threading.RLock()
        with self._explained():
            if read_only:
                self._open_to_read()
            else:
                disk.make_folder(state)
                with take_turn(state):  # SQLite does not wait for its turn to switch a new file to WAL.
                    self._open_to_write()
            if self.path.exists() and self.path.stat().st_size <= _SMALL:
                self.check()

    def check(self) -> None:
        if (verdict := self.rows("PRAGMA quick_check(1)")[0][0]) != "ok":
            raise self.damaged(" ".join(verdict.split()))

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def rows(self, sql: str, *values: object) -> list[Row]:
        """Text that is not UTF-8, as a name may be, is stored as a BLOB and comes back as the same text."""
        rows = self.raw_rows(sql, *values)
        if bytes in map(type, chain.from_iterable(rows)):
            return [decoded(row) for row in rows]
        return rows

    def raw_rows(self, sql: str, *values: object) -> list[Row]:
        with self._lock:
            try:
                try:
                    return self._connection.execute(sql, values).fetchall()
                except UnicodeEncodeError:
                    return self._connection.execute(sql, [_storable(value) for value in values]).fetchall()
            except sqlite3.Error as error:
                raise self._translate(error) from error

    def rows_among(self, sql: str, *values: object, among: Sequence[object]) -> list[Row]:
        """Run a statement that holds `IN (...)` after its other parameters."""
        step = _MOST_PARAMETERS
        pieces = (among[start : start + step] for start in range(0, len(among), step))
        return [row for some in pieces for row in self.rows(sql.replace("...", _marks(len(some))), *values, *some)]

    def insert(self, sql: str, rows: Sequence[Sequence[object]]) -> None:
        """Run a statement that holds `VALUES ...`. One statement for many rows is several times quicker."""
        if rows:
            step, marks = _MOST_PARAMETERS // len(rows[0]), f"({_marks(len(rows[0]))})"
            for some in (rows[start : start + step] for start in range(0, len(rows), step)):
                self.rows(sql.replace("...", ",".join([marks] * len(some))), *chain.from_iterable(some))

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit to stable storage at the end. An inner transaction is part of the outer one."""
        with self._lock:
            if self._connection.in_transaction:
                yield
                return
            self.rows("BEGIN IMMEDIATE")
            try:
                yield
                self.rows("COMMIT")
            finally:
                if self._connection.in_transaction:
                    self.rows("ROLLBACK")

    def damaged(self, how: str) -> LedgerError:
        return LedgerError(
            f"the ledger {self.path} is damaged ({how}). Restore it from a backup, or move {self.path.name}* "
            "aside to start a new one: that loses history, never data"
        )

    def _open_to_write(self) -> None:
        self._connect(self.path.as_uri())
        is_new = self._is_new()
        # With WAL, NORMAL would let a power cut take back a commit whose sources are already gone.
        self._connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
        if is_new:
            self._create()

    def _open_to_read(self) -> None:
        if self.path.exists():
            if os.access(self.path, os.W_OK) and os.access(self.path.parent, os.W_OK):
                query = "mode=rw"  # Unlike a read-only connection, it takes its -wal and -shm files away again.
            else:
                query = "mode=ro" if Path(f"{self.path}-wal").exists() else "immutable=1"
            self._connect(f"{self.path.as_uri()}?{query}")
            if not self._is_new():
                self.rows("PRAGMA query_only = ON")
                return
            self.close()
        self._connect(":memory:")
        self._create()

    def _connect(self, uri: str) -> None:
        self._connection = sqlite3.connect(
            uri, uri=True, timeout=60, isolation_level=None, check_same_thread=False, cached_statements=32
        )

    def _is_new(self) -> bool:
        application, version = (self.rows(f"PRAGMA {name}")[0][0] for name in ("application_id", "user_version"))
        if version > FORMAT:
            raise LedgerError(
                f"the ledger {self.path} has format {version}, and this release reads up to {FORMAT}. "
                "Upgrade stampsync, or give it another --state folder"
            )
        if not self.rows("SELECT 1 FROM sqlite_master LIMIT 1"):
            return True
        if (application, version) != (_APPLICATION, FORMAT):
            raise self.damaged("it is not a stampsync ledger")
        return False

    def _create(self) -> None:
        schema = Path(__file__).with_name("schema.sql").read_text(encoding="utf-8")
        marks = f"PRAGMA application_id = {_APPLICATION}; PRAGMA user_version = {FORMAT};"
        self._connection.executescript(f"BEGIN IMMEDIATE; {schema} {marks} COMMIT")

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise self._translate(error) from error

    def _translate(self, error: Exception) -> LedgerError:
        if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")):
            return self.damaged(str(error))
        cause = explain(error) if isinstance(error, OSError) else error
        return LedgerError(f"cannot use the ledger {self.path}: {cause}. Mend that, or give another --state folder")


def decoded(row: Sequence[Any]) -> Row:
    return tuple(os.fsdecode(value) if isinstance(value, bytes) else value for value in row)


def _marks(count: int) -> str:
    return ",".join("?" * count)


def _storable(value: object) -> object:
    try:
        return value.encode().decode() if isinstance(value, str) else value
    except UnicodeEncodeError:
        return os.fsencode(str(value))
