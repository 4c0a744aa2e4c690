"""The ledger on PostgreSQL, for runs on several machines.

Locks are held by the connection that writes, and it is never opened again. So a run that has lost its locks can record
nothing, and without a record it removes nothing.
"""

import contextlib
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

import psycopg
from psycopg.conninfo import conninfo_to_dict

from stampsync.ledger import postgres_sql
from stampsync.ledger.database import FORMAT, Database, Row, script_from
from stampsync.local.lock import Stopped, short_id
from stampsync.plugin import ConfigError, LedgerError, StampsyncError, Store, redact

_HEARTBEAT, _SILENCE = 5.0, 30.0
"""Seconds between signs of life, and without one before the server ends the session and so frees its locks."""
_CONNECT_SECONDS = 10
_TABLES_ID = "SELECT to_regclass('format')::oid"
_HOLDER = """SELECT application_name FROM pg_locks JOIN pg_stat_activity USING (pid)
             WHERE locktype = 'advisory' AND granted AND pid != pg_backend_pid()
             AND (classid::bigint << 32 | objid::bigint) = ANY(?::bigint[])"""


class PostgresDatabase(Database):
    def __init__(self, url: str, *, read_only: bool, patience: float) -> None:
        super().__init__(read_only=read_only, patience=patience)
        options, self._schema = _parse(url)
        self._secrets = [str(options["password"])] if options.get("password") else []
        server = ":".join(str(options[key]) for key in ("host", "port") if options.get(key))
        self.location = f"postgresql://{server}/{options.get('dbname', '')}?schema={self._schema}"
        self._closed, self._busy_since = threading.Event(), 0.0
        self._tables_id: list[Row] = []
        defaults = {
            "connect_timeout": _CONNECT_SECONDS,
            "application_name": f"stampsync, process {os.getpid()} on {os.uname().nodename}",
        }
        with self._explained():
            # Statements are not prepared: a plan that was made for an empty table would outlive it.
            self._connection = psycopg.connect(autocommit=True, prepare_threshold=None, **{**defaults, **options})
        try:
            threading.Thread(target=self._keep_watch, name="stampsync-ledger", daemon=True).start()
            self._set_up()
        except BaseException:
            self.close()
            raise

    def rows(self, sql: str, *values: object) -> list[Row]:
        return postgres_sql.from_stored(self.raw_rows(sql, *values))

    def raw_rows(self, sql: str, *values: object) -> list[Row]:
        return self._execute(postgres_sql.translate(sql), list(map(postgres_sql.to_stored, values)))

    def rows_among(self, sql: str, *values: object, among: Sequence[object]) -> list[Row]:
        if not among:
            return []
        sql, array = postgres_sql.with_list(sql, among)
        return self.rows(sql, *values, array)

    def rows_of_values(self, sql: str, rows: Sequence[Sequence[object]], *values: object) -> list[Row]:
        if not rows:
            return []
        sql, table = postgres_sql.with_rows(sql, rows)
        return self.rows(sql, *values, table)

    def pages(self, sql: str, size: int) -> Iterator[list[Row]]:
        self.rows(f"DECLARE pages CURSOR FOR {sql}")
        while rows := self.rows(f"FETCH {size:d} FROM pages"):
            yield rows
        self.rows("CLOSE pages")

    def tables(self) -> list[str]:
        sql = "SELECT tablename::text FROM pg_tables WHERE schemaname = ? AND tablename != 'format'"
        return [name for (name,) in self.rows(sql, self._schema)]

    def is_in_place(self) -> bool:
        return not self._connection.closed

    def lock(
        self, name: str, stop: threading.Event, on_wait: Callable[[], None] = lambda: None
    ) -> contextlib.AbstractContextManager[object]:
        return self._lock_all(f"the {name}", [f"{self._schema} {name}"], (), stop, on_wait)

    @contextlib.contextmanager
    def lock_source(
        self, feed: str, source: Store, stop: threading.Event, on_wait: Callable[[], None]
    ) -> Iterator[list[int]]:
        """A folder is locked on this machine too, against runs that have other ledgers."""
        place = source.location.rstrip("/")
        above = [place[:end] for end in range(len(place)) if place[end] == "/"]
        with self._lock_all(place, [f"{self._schema} feed {feed}", place], above, stop, on_wait):
            here = super().lock_source(feed, source, stop, on_wait)
            with here if source.local_path else contextlib.nullcontext(list[int]()) as held:
                yield held

    def begin_watching(self, feeds: Sequence[str]) -> bool:
        return self._try_all([(_key(f"{self._schema} watcher {feed}"), 0) for feed in feeds])

    @contextlib.contextmanager
    def _lock_all(
        self, what: str, alone: Sequence[str], shared: Sequence[str], stop: threading.Event, on_wait: Callable[[], None]
    ) -> Iterator[None]:
        keys = [(_key(name), kind) for names, kind in ((alone, 0), (shared, 1)) for name in names]
        give_up, pause = time.monotonic() + self._patience, 0.01
        while not self._try_all(keys):
            if pause == 0.01:
                on_wait()
            if time.monotonic() > give_up:
                holder = next((name for (name,) in self.rows(_HOLDER, [key for key, _ in keys])), "another run")
                raise StampsyncError(f"{holder} has held the lock on {what} for over {self._patience:g} s")
            if stop.wait(pause := min(1.5 * pause, 0.5)):
                raise Stopped("stopped while waiting for another run")
        try:
            yield
        finally:
            with contextlib.suppress(LedgerError):  # They went with the connection.
                self._each_lock("pg_advisory_unlock", keys)

    def restart_ids(self, table: str) -> None:
        self.rows(f"SELECT setval(pg_get_serial_sequence('{table}', 'id'), max(id)) FROM {table}")

    def close(self) -> None:
        self._closed.set()
        with self._lock:
            self._connection.close()

    def _try_all(self, keys: Sequence[tuple[int, int]]) -> bool:
        """Take all of these locks, or none: two runs that each kept a part would wait for each other."""
        if len(taken := self._each_lock("pg_try_advisory_lock", keys)) < len(keys):
            self._each_lock("pg_advisory_unlock", taken)
        return len(taken) == len(keys)

    def _each_lock(self, function: str, keys: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
        """Give those for which it succeeded."""
        sql = f"""SELECT *, CASE column2 WHEN 0 THEN {function}(column1) ELSE {function}_shared(column1) END
                  FROM (VALUES ...) AS keys"""
        return [(key, kind) for key, kind, succeeded in self.rows_of_values(sql, keys) if succeeded]

    def _set_up(self) -> None:
        silence = str(round(1000 * min(_SILENCE, max(self._patience, 3))))
        settings = {
            "search_path": f'"{self._schema}"',
            "lock_timeout": str(round(1000 * self._patience)),
            "idle_in_transaction_session_timeout": "0" if self.read_only else silence,
            "idle_session_timeout": "0" if self.read_only else silence,
            "tcp_keepalives_idle": str(round(_SILENCE)),  # For a server older than 14, which lacks the one before.
            "client_encoding": "UTF8",
            "jit": "off",
            "enable_seqscan": "off",  # Statistics lag behind a large delivery, and each query has its index.
        }
        if self.rows("SELECT current_setting('synchronous_commit')") == [("off",)]:
            settings["synchronous_commit"] = "on"  # A crash could take back a commit whose sources are gone.
        sql = "SELECT set_config(name, column2, false) FROM (VALUES ...) AS wanted JOIN pg_settings ON name = column1"
        self.rows_of_values(sql, list(settings.items()))
        self.exists = self._format() > 0
        if not self.exists and not self.read_only:
            with self.transaction():
                if not self._format():
                    self._create()
            self.exists = True
        self._tables_id = [] if self.read_only else self.rows(_TABLES_ID)

    def _format(self) -> int:
        tables = {
            name for (name,) in self.rows("SELECT tablename::text FROM pg_tables WHERE schemaname = ?", self._schema)
        }
        if "format" not in tables:
            return 0
        self._require_readable_format(found := int(self.rows("SELECT number FROM format")[0][0]))
        return found

    def _create(self) -> None:
        if not self.rows("SELECT 1 FROM pg_namespace WHERE nspname = ?", self._schema):
            self.rows(f'CREATE SCHEMA "{self._schema}"')
        script = f"{script_from(0)} CREATE TABLE format (number INTEGER); INSERT INTO format VALUES ({FORMAT})"
        self._execute(postgres_sql.translate_schema(script), [])

    def _begin(self) -> None:
        turn = f"BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock({_key(self._schema)})"
        self._execute("BEGIN ISOLATION LEVEL REPEATABLE READ" if self.read_only else turn, [])

    def _read_columns(self, table: str) -> list[str]:
        sql = """SELECT attname::text FROM pg_attribute
                 WHERE attrelid = ?::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
        return [name for (name,) in self.rows(sql, table)]

    def _copy_for_this_connection(self, table: str) -> None:
        self.rows(f'CREATE TEMP TABLE {table} (LIKE "{self._schema}".{table} INCLUDING ALL)')
        self.rows(f'INSERT INTO pg_temp.{table} SELECT * FROM "{self._schema}".{table}')

    def _execute(self, sql: str, values: Sequence[object]) -> list[Row]:
        with self._lock, self._explained():
            self._busy_since = time.monotonic()
            try:
                cursor = self._connection.execute(sql.encode(), values or None)
                return cursor.fetchall() if cursor.description else []
            finally:
                self._busy_since = 0

    def _keep_watch(self) -> None:
        """Show the server that we are alive, and notice if it is not: a network that is cut gives no error."""
        pause = min(_HEARTBEAT, max(self._patience, 3) / 4)
        while not self._closed.wait(pause) and not self._connection.closed:
            if self._busy_since and time.monotonic() - self._busy_since > self._patience + pause:
                with (
                    contextlib.suppress(OSError, psycopg.Error),
                    socket.socket(fileno=os.dup(self._connection.fileno())) as line,
                ):
                    line.shutdown(socket.SHUT_RDWR)
            elif not self._busy_since:
                threading.Thread(target=self._ping, daemon=True).start()

    def _ping(self) -> None:
        if self._lock.acquire(blocking=False):
            with contextlib.suppress(LedgerError):
                expected = self._tables_id
                if self.rows(_TABLES_ID) != expected and expected:  # The schema was dropped, and perhaps made anew.
                    self._connection.close()
            self._lock.release()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            reason = redact(" ".join(str(error).split()), self._secrets)
            raise LedgerError(f"cannot use the ledger {self.location}: {reason}") from None


def _parse(url: str) -> tuple[dict[str, Any], str]:
    """Give libpq's options, and the schema. An error quotes no part of the URL, which may hold a password."""
    address, _, query = url.partition("?")
    parameters = dict(parse_qsl(query))
    schema = parameters.pop("schema", None)
    if (
        address.count("@") > 1
        or "@" in query.replace("%40", "")
        or "/" in address.partition("://")[2].rpartition("@")[0]
    ):
        raise ConfigError("--state: write a password's special characters as %XX, such as %40 for @")
    try:
        options = conninfo_to_dict(
            f"postgresql://{address.partition('://')[2]}?{urlencode(parameters, quote_via=quote)}"
        )
    except psycopg.Error:
        raise ConfigError("--state: this is not a URL such as postgresql://user:password@host/database") from None
    search_path = str(options.get("options", "")).partition("search_path=")[2].replace(",", " ").split()
    schema = schema or next(iter(search_path), "stampsync")
    if not schema.replace("-", "_").isidentifier() or len(schema.encode()) > 63:
        raise ConfigError("--state: a schema's name has up to 63 letters, digits, _ and -")
    return options, schema


def _key(name: str) -> int:
    return int(short_id(name), 16) >> 1
