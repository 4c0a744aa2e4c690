"""What the ledger needs of a database. Queries are written once, in the SQL that SQLite and PostgreSQL share."""

import contextlib
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from stampsync.local.lock import take_turn
from stampsync.plugin import LedgerError, Store

FORMAT = 2
Row = tuple[Any, ...]


class Database(ABC):
    """One connection, which threads share. Opened to read, an absent ledger is an empty one."""

    location: str
    """As people see it, with no secret."""
    folder: Path | None = None
    """The state folder, unless the ledger is on a server."""

    def __init__(self, *, read_only: bool, patience: float) -> None:
        self.read_only, self.exists, self._patience = read_only, True, patience
        self._lock = threading.RLock()
        self._is_in_transaction = False
        self._copied: set[str] = set()
        self._columns: dict[str, list[str]] = {}

    @abstractmethod
    def rows(self, sql: str, *values: object) -> list[Row]:
        """Text that is not UTF-8, as a name may be, comes back as the same text."""

    @abstractmethod
    def raw_rows(self, sql: str, *values: object) -> list[Row]:
        """For a statement that gives a BLOB."""

    @abstractmethod
    def rows_among(self, sql: str, *values: object, among: Sequence[object]) -> list[Row]:
        """Run a statement that holds `IN (...)` after its other parameters."""

    @abstractmethod
    def rows_of_values(self, sql: str, rows: Sequence[Sequence[object]], *values: object) -> list[Row]:
        """Run a statement that holds `VALUES ...` after its other parameters. It is far quicker than many."""

    @abstractmethod
    def pages(self, sql: str, size: int) -> Iterator[list[Row]]:
        """Read many rows within a transaction, a few at a time. BLOBs stay bytes."""

    @abstractmethod
    def tables(self) -> list[str]: ...

    @abstractmethod
    def is_in_place(self) -> bool:
        """Tell whether what is committed will still be there for the next run."""

    @abstractmethod
    def lock(
        self, name: str, stop: threading.Event, on_wait: Callable[[], None] = ...
    ) -> contextlib.AbstractContextManager[object]:
        """Take turns with other runs that share the ledger."""

    @abstractmethod
    def close(self) -> None: ...

    def lock_source(
        self, feed: str, source: Store, stop: threading.Event, on_wait: Callable[[], None]
    ) -> contextlib.AbstractContextManager[list[int]]:
        """Take turns with runs on this source, or on one inside or around it. Give descriptors for workers to hold."""
        place = source.local_path or source.location
        return take_turn(place, stop, on_wait, patience=self._patience, with_all_under_it=True)

    def begin_watching(self, feeds: Sequence[str]) -> bool:
        """Become these feeds' watcher until the database is closed, unless one on another machine has any of them."""
        return True

    def check(self) -> None:
        """Raise if it is damaged."""

    def restart_ids(self, table: str) -> None:
        """Call it after rows were inserted with ids of their own."""

    def insert(self, sql: str, rows: Sequence[Sequence[object]], *values: object) -> None:
        self.rows_of_values(sql, rows, *values)

    def replace(self, table: str, key_columns: int, rows: Sequence[Sequence[object]]) -> None:
        """Insert whole rows, in place of those with the same first columns."""
        if rows:
            columns = self.columns(table)
            changes = ", ".join(f"{column} = excluded.{column}" for column in columns[key_columns:])
            key = ", ".join(columns[:key_columns])
            sql = f"INSERT INTO {table} VALUES ... ON CONFLICT ({key}) DO UPDATE SET {changes}"
            self.insert(sql, list({tuple(row[:key_columns]): row for row in rows}.values()))

    def columns(self, table: str) -> list[str]:
        if table not in self._columns:
            self._columns[table] = self._read_columns(table)
        return self._columns[table]

    def next_id(self, table: str) -> int:
        """Call it in a transaction, of which only one runs at a time."""
        return int(self.rows(f"SELECT coalesce(max(id), 0) + 1 FROM {table}")[0][0])

    def allow_changes(self, *tables: str) -> None:
        """A reader gets its own copies to change, and so sees a renamed or moved feed as the next run will."""
        with self._lock:
            for table in set(tables) - self._copied if self.read_only else ():
                self._copy_for_this_connection(table)
                self._copied.add(table)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit to stable storage at the end. An inner transaction is part of the outer one.

        Writers take turns, and a reader sees the ledger as it was at one instant.
        """
        with self._lock:
            if self._is_in_transaction:
                yield
                return
            self._require_in_place()
            try:
                self._is_in_transaction = True
                self._begin()
                yield
                self._commit()
            except BaseException:
                with contextlib.suppress(LedgerError):
                    self.rows("ROLLBACK")
                raise
            finally:
                self._is_in_transaction = False
            self._require_in_place()

    def damaged(self, how: str) -> LedgerError:
        return LedgerError(
            f"the ledger {self.location} is damaged ({how}). Restore it from a backup, or move it "
            "aside to start a new one: that loses history, never data"
        )

    @abstractmethod
    def _begin(self) -> None: ...

    @abstractmethod
    def _read_columns(self, table: str) -> list[str]: ...

    @abstractmethod
    def _copy_for_this_connection(self, table: str) -> None: ...

    def _commit(self) -> None:
        self.rows("COMMIT")

    def _require_in_place(self) -> None:
        if not self.is_in_place():
            raise LedgerError(f"the ledger {self.location} was deleted, replaced or cut off while it was in use")

    def _require_readable_format(self, found: int) -> None:
        if found > FORMAT:
            raise LedgerError(
                f"the ledger {self.location} has format {found}, and this release reads up to {FORMAT}. "
                "Upgrade stampsync, or give it another --state"
            )


def script_from(found: int) -> str:
    """Give the statements that bring a ledger of this format up to date. A new one has format 0."""
    names = ["from_format_1.sql" if found else "schema.sql", "new_in_format_2.sql", "rosters.sql"]
    return "".join(Path(__file__).with_name(name).read_text(encoding="utf-8") for name in names)


def decoded(row: Sequence[Any]) -> Row:
    return tuple(os.fsdecode(value) if isinstance(value, bytes) else value for value in row)
