"""The SQLite file: opening it safely, and keeping its commits durable."""

import contextlib
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from stampsync.ledger.database import FORMAT, Database, Row, decoded, script_from
from stampsync.local.lock import describe_holder, short_id, take_turn
from stampsync.plugin import LedgerError, disk, explain

_APPLICATION = int.from_bytes(b"stmp")
_SMALL = 2 << 20
"""Up to this many bytes, the whole file is checked at each start."""
_MOST_PARAMETERS = 32_000
_WRITES = (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE)


class SqliteDatabase(Database):
    folder: Path

    def __init__(self, state: Path | None, *, read_only: bool, patience: float, location: str = "") -> None:
        """With no `state`, it is an empty one that stands for `location`."""
        super().__init__(read_only=read_only, patience=patience)
        self.folder = state = state or Path(os.devnull, "none")
        self.path = state / "ledger.sqlite"
        self.location = location or str(self.path)
        with self._explained():
            if read_only:
                self._open_to_read()
            else:
                disk.make_folder(state)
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
        """Text that is not UTF-8 is stored as a BLOB."""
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
                    exact = [storable(value) if isinstance(value, str) else value for value in values]
                    return self._connection.execute(sql, exact).fetchall()
            except sqlite3.Error as error:
                raise self._translate(error) from error

    def rows_among(self, sql: str, *values: object, among: Sequence[object]) -> list[Row]:
        step = self._most_parameters - len(values)
        pieces = (among[start : start + step] for start in range(0, len(among), step))
        return [row for some in pieces for row in self.rows(sql.replace("...", _marks(len(some))), *values, *some)]

    def rows_of_values(self, sql: str, rows: Sequence[Sequence[object]], *values: object) -> list[Row]:
        found: list[Row] = []
        if rows:
            step, marks = (self._most_parameters - len(values)) // len(rows[0]), f"({_marks(len(rows[0]))})"
            for some in (rows[start : start + step] for start in range(0, len(rows), step)):
                found += self.rows(
                    sql.replace("...", ",".join([marks] * len(some))), *values, *chain.from_iterable(some)
                )
        return found

    def pages(self, sql: str, size: int) -> Iterator[list[Row]]:
        with self._explained():
            cursor = self._connection.execute(sql)
            while rows := cursor.fetchmany(size):
                yield rows

    def tables(self) -> list[str]:
        return [
            name
            for (name,) in self.rows("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'")
        ]

    def lock(
        self, name: str, stop: threading.Event, on_wait: Callable[[], None] = lambda: None
    ) -> contextlib.AbstractContextManager[object]:
        folder = self.folder / "locks" / short_id(name)
        folder.mkdir(parents=True, exist_ok=True)
        return take_turn(folder, stop, on_wait, patience=self._patience, name=f"the {name}")

    def is_in_place(self) -> bool:
        """SQLite would go on writing to a file that has been deleted, and the records would vanish with it."""
        try:
            return self.read_only or os.path.samestat(self._opened, self.path.stat())
        except OSError:
            return False

    def _begin(self) -> None:
        self.rows("BEGIN" if self.read_only else "BEGIN IMMEDIATE")

    def _read_columns(self, table: str) -> list[str]:
        return [column[1] for column in self.rows(f"PRAGMA table_info({table})")]

    def _copy_for_this_connection(self, table: str) -> None:
        ((create,),) = self.rows("SELECT sql FROM main.sqlite_master WHERE name = ?", table)
        self.rows(create.replace("CREATE TABLE", "CREATE TEMP TABLE"))
        self.rows(f"INSERT INTO temp.{table} SELECT * FROM main.{table}")

    def _open_to_write(self) -> None:
        with contextlib.suppress(FileExistsError):  # It holds names, and cells that errors quote.
            os.close(os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        self._connect(self.path.as_uri())
        self._opened = self.path.stat()
        # With WAL, NORMAL would let a power cut take back a commit whose sources are already gone.
        self._connection.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
        if self._format() < FORMAT or self.rows("PRAGMA journal_mode") != [("wal",)]:
            # SQLite does not wait for its turn to switch a new file to WAL.
            with take_turn(self.path.parent, patience=self._patience):
                for file in self.path.parent.glob(f"{self.path.name}*"):
                    with contextlib.suppress(OSError):  # Format 1 was readable by all.
                        file.chmod(file.stat().st_mode & 0o770)
                self.rows("PRAGMA journal_mode = WAL")
                self._bring_up_to_date(self._format())

    def _open_to_read(self) -> None:
        self.exists = self.path.exists()
        if not self.exists:
            self._connect(":memory:")
        elif os.access(self.path, os.W_OK) and os.access(self.path.parent, os.W_OK):
            # Unlike a read-only connection, it takes its -wal and -shm files away again.
            self._connect(f"{self.path.as_uri()}?mode=rw")
        else:
            self._connect(f"{self.path.as_uri()}?{'mode=ro' if Path(f'{self.path}-wal').exists() else 'immutable=1'}")
        if (found := self._format()) < FORMAT:
            with contextlib.closing(self._connection) as stored:
                self._connect("")  # A temporary file: only a run may migrate the ledger itself.
                stored.backup(self._connection)
            self._bring_up_to_date(found)
        self._connection.set_authorizer(_refuse_writes)

    def _connect(self, uri: str) -> None:
        self._connection = sqlite3.connect(
            uri, uri=True, timeout=self._patience, isolation_level=None, check_same_thread=False, cached_statements=64
        )
        self._most_parameters = min(_MOST_PARAMETERS, self._connection.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER))

    def _format(self) -> int:
        """Give 0 for a new file. It is one statement, or another run could create the ledger between two."""
        sql = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ((application, version, tables),) = self.rows(sql)
        self._require_readable_format(version)
        if tables and (application != _APPLICATION or version < 1):
            raise self.damaged("it is not a stampsync ledger")
        return int(version) if tables else 0

    def _bring_up_to_date(self, found: int) -> None:
        """It is one transaction, so a kill leaves the ledger as it was."""
        if found < FORMAT:
            marks = f"PRAGMA application_id = {_APPLICATION}; PRAGMA user_version = {FORMAT};"
            self._connection.create_function("absolute", 1, self._absolute)
            self._connection.executescript(f"BEGIN IMMEDIATE; {script_from(found)} {marks} COMMIT")

    def _absolute(self, stored: str | bytes) -> str | bytes:
        """Format 1 kept places near the state folder relative to its parent."""
        place = os.fsdecode(stored)
        return storable(place if "://" in place else os.path.join(self.path.parents[1], place))

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise self._translate(error) from error

    def _translate(self, error: Exception) -> LedgerError:
        if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            return self.damaged(str(error))
        if getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
            holder = describe_holder([Path(f"{self.path}-shm"), self.path], only_writers=True)
            return LedgerError(f"the ledger {self.path} was locked by {holder} for {self._patience:g} s")
        cause = explain(error) if isinstance(error, OSError) else error
        return LedgerError(f"cannot use the ledger {self.path}: {cause}. Mend that, or give another --state folder")


def _marks(count: int) -> str:
    return ",".join("?" * count)


def storable(text: str) -> str | bytes:
    try:
        return text.encode().decode()
    except UnicodeEncodeError:
        return os.fsencode(text)


def _refuse_writes(action: int, _table: str | None, _column: str | None, database: str | None, _: str | None) -> int:
    return sqlite3.SQLITE_DENY if action in _WRITES and database == "main" else sqlite3.SQLITE_OK
