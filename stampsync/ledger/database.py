"""The SQLite file: opening it safely, and durable transactions that threads can share."""

import contextlib
import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from stampsync.local.lock import describe_holder, take_turn
from stampsync.plugin import LedgerError, disk, explain

FORMAT = 2
_APPLICATION = int.from_bytes(b"stmp")
_SMALL = 2 << 20
"""Up to this many bytes, the whole file is checked at each start."""
_MOST_PARAMETERS = 32_000
_WRITES = (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE)

Row = tuple[Any, ...]


class Database:
    def __init__(self, state: Path, *, read_only: bool, patience: float) -> None:
        self.path = state / "ledger.sqlite"
        self.read_only, self.exists = read_only, True
        self._lock = threading.RLock()
        self._patience = patience
        self._copied: set[str] = set()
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
                    exact = [storable(value) if isinstance(value, str) else value for value in values]
                    return self._connection.execute(sql, exact).fetchall()
            except sqlite3.Error as error:
                raise self._translate(error) from error

    def rows_among(self, sql: str, *values: object, among: Sequence[object]) -> list[Row]:
        """Run a statement that holds `IN (...)` after its other parameters."""
        step = self._most_parameters - len(values)
        pieces = (among[start : start + step] for start in range(0, len(among), step))
        return [row for some in pieces for row in self.rows(sql.replace("...", _marks(len(some))), *values, *some)]

    def rows_of_values(self, sql: str, rows: Sequence[Sequence[object]]) -> list[Row]:
        """Run a statement that holds `VALUES ...`. One statement for many rows is several times quicker."""
        found: list[Row] = []
        if rows:
            step, marks = self._most_parameters // len(rows[0]), f"({_marks(len(rows[0]))})"
            for some in (rows[start : start + step] for start in range(0, len(rows), step)):
                found += self.rows(sql.replace("...", ",".join([marks] * len(some))), *chain.from_iterable(some))
        return found

    insert = rows_of_values

    def allow_changes(self, *tables: str) -> None:
        """A reader gets its own copies to change, and so sees a renamed or moved feed as the next run will."""
        with self._lock:
            for table in set(tables) - self._copied if self.read_only else ():
                ((create,),) = self.rows("SELECT sql FROM main.sqlite_master WHERE name = ?", table)
                self.rows(create.replace("CREATE TABLE", "CREATE TEMP TABLE"))
                self.rows(f"INSERT INTO temp.{table} SELECT * FROM main.{table}")
                self._copied.add(table)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit to stable storage at the end. An inner transaction is part of the outer one."""
        with self._lock:
            if self._connection.in_transaction:
                yield
                return
            self._require_in_place()
            self.rows("BEGIN" if self.read_only else "BEGIN IMMEDIATE")
            try:
                yield
                self.rows("COMMIT")
                self._require_in_place()
            finally:
                if self._connection.in_transaction:
                    self.rows("ROLLBACK")

    def is_in_place(self) -> bool:
        """SQLite would go on writing to a file that has been deleted, and the records would vanish with it."""
        try:
            return self.read_only or os.path.samestat(self._opened, self.path.stat())
        except OSError:
            return False

    def _require_in_place(self) -> None:
        if not self.is_in_place():
            raise LedgerError(f"the ledger {self.path} was deleted or replaced while it was in use")

    def damaged(self, how: str) -> LedgerError:
        return LedgerError(
            f"the ledger {self.path} is damaged ({how}). Restore it from a backup, or move {self.path.name}* "
            "aside to start a new one: that loses history, never data"
        )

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
        if version > FORMAT:
            raise LedgerError(
                f"the ledger {self.path} has format {version}, and this release reads up to {FORMAT}. "
                "Upgrade stampsync, or give it another --state folder"
            )
        if tables and (application != _APPLICATION or version < 1):
            raise self.damaged("it is not a stampsync ledger")
        return int(version) if tables else 0

    def _bring_up_to_date(self, found: int) -> None:
        """It is one transaction, so a kill leaves the ledger as it was."""
        if found < FORMAT:
            names = ["from_format_1.sql" if found else "schema.sql", "new_in_format_2.sql", "rosters.sql"]
            script = "".join(Path(__file__).with_name(name).read_text(encoding="utf-8") for name in names)
            marks = f"PRAGMA application_id = {_APPLICATION}; PRAGMA user_version = {FORMAT};"
            self._connection.create_function("absolute", 1, self._absolute)
            self._connection.executescript(f"BEGIN IMMEDIATE; {script} {marks} COMMIT")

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


def decoded(row: Sequence[Any]) -> Row:
    return tuple(os.fsdecode(value) if isinstance(value, bytes) else value for value in row)


def _marks(count: int) -> str:
    return ",".join("?" * count)


def storable(text: str) -> str | bytes:
    try:
        return text.encode().decode()
    except UnicodeEncodeError:
        return os.fsencode(text)


def _refuse_writes(action: int, _table: str | None, _column: str | None, database: str | None, _: str | None) -> int:
    return sqlite3.SQLITE_DENY if action in _WRITES and database == "main" else sqlite3.SQLITE_OK
