"""Intents, deliveries and removals."""

import datetime as dt
from collections.abc import Iterator, Sequence
from itertools import starmap

import msgspec

from stampsync.ledger.arrivals import Arrival, unpack
from stampsync.ledger.database import Database
from stampsync.plugin import Entry

ARRIVAL_COLUMNS = ", ".join(Arrival.__struct_fields__)
ARCHIVED = "outcome IN ('delivered', 'duplicate')"
OF_FEED = "route IN (SELECT id FROM routes WHERE feed = ?)"


class Recorded(msgspec.Struct, gc=False):
    id: int
    time: float
    arrival: Arrival


class Kept(msgspec.Struct, gc=False):
    """An arrival whose source was still there when it was last heard of."""

    id: int
    source: str
    identity: str
    changed_ns: int | None
    hidden: int

    def is_as(self, entry: Entry) -> bool:
        """Tell whether the source is untouched since."""
        return self.changed_ns == entry.changed_ns and self.identity == entry.identity


class Files:
    def __init__(self, database: Database) -> None:
        self._db = database

    def intend(self, route: int, packed_arrivals: bytes, replacing: int | None) -> int:
        with self._db.transaction():
            self._db.rows("INSERT OR REPLACE INTO intents VALUES (?, ?, ?)", replacing, route, packed_arrivals)
            return int(self._db.rows("SELECT last_insert_rowid()")[0][0])

    def open_intents(self, route: int) -> list[tuple[int, list[Arrival]]]:
        rows = self._db.raw_rows("SELECT id, receipts FROM intents WHERE route = ? ORDER BY id", route)
        try:
            return [(intent, unpack(packed)) for intent, packed in rows]
        except (msgspec.DecodeError, TypeError) as error:
            raise self._db.damaged("an intent cannot be read") from error

    def record(self, route: int, run: int, time: float, arrivals: Sequence[Arrival], intent: int | None) -> range:
        """Close an intent, and give the new rows' ids."""
        with self._db.transaction():
            first = self.last_id() + 1
            self._db.insert(
                f"INSERT INTO files (route, run, time, {ARRIVAL_COLUMNS}) "
                f"SELECT {route:d}, {run:d}, {time:f}, * FROM (VALUES ...)",
                list(map(msgspec.structs.astuple, arrivals)),
            )
            self._db.rows("DELETE FROM intents WHERE id = ?", intent)
            return range(first, first + len(arrivals))

    def last_id(self) -> int:
        return int(self._db.rows("SELECT coalesce(max(id), 0) FROM files")[0][0])

    def last_delivery(self, feed: str) -> float:
        """Give its time, or 0."""
        sql = f"SELECT time FROM files NOT INDEXED WHERE {OF_FEED} AND outcome = 'delivered' ORDER BY id DESC LIMIT 1"
        return next((float(time) for (time,) in self._db.rows(sql, feed)), 0)

    def mark_removed(self, ids: Sequence[int], run: int | None, time: float) -> None:
        sql = "UPDATE files SET removed_run = ?, removed_time = ? WHERE id IN (...)"
        self._db.rows_among(sql, run, time, among=ids)

    def mark_seen(self, row: int, identity: str, changed_ns: int | None) -> None:
        self._db.rows("UPDATE files SET identity = ?, changed_ns = ? WHERE id = ?", identity, changed_ns, row)

    def has_kept(self, route: int) -> bool:
        return bool(self._db.rows(f"SELECT 1 {_UNREMOVED} LIMIT 1", route))

    def kept_ids(self, route: int) -> set[int]:
        return {row for (row,) in self._db.rows(f"SELECT id {_UNREMOVED}", route)}

    def kept(self, route: int, sources: Sequence[str]) -> Iterator[Kept]:
        """Yield these sources' unremoved arrivals, each one's oldest first."""
        sql = f"SELECT {', '.join(Kept.__struct_fields__)} {_UNREMOVED} AND source IN (...) ORDER BY source, id"
        return starmap(Kept, self._db.rows_among(sql, route, among=sources))

    def get(self, row: int) -> Recorded:
        time, *values = self._db.rows(f"SELECT time, {ARRIVAL_COLUMNS} FROM files WHERE id = ?", row)[0]
        return Recorded(row, time, Arrival(*values))

    def holders(self, route: int, names: Sequence[str]) -> dict[str, tuple[int, str, str]]:
        """For each name that this destination has had: its latest version, and the feed and source of that."""
        sql = """SELECT name, version, feed, files.source FROM files INDEXED BY files_by_name
                 CROSS JOIN routes ON routes.id = route
                 WHERE destination = (SELECT destination FROM routes WHERE id = ?) AND name IN (...)
                 ORDER BY files.id"""
        rows = self._db.rows_among(sql, route, among=names)
        return {name: (version, feed, source) for name, version, feed, source in rows}

    def fields_delivered(self, feed: str, date: dt.date) -> list[str]:
        sql = f"SELECT DISTINCT fields FROM files WHERE {OF_FEED} AND date = ? AND {ARCHIVED}"
        return [fields for (fields,) in self._db.rows(sql, feed, str(date))]

    def latest_versions(self, route: int, date: dt.date) -> list[Recorded]:
        """For each name, the row that brought its present content; a duplicate of that brings nothing."""
        sql = f"SELECT id, time, {ARRIVAL_COLUMNS} FROM files WHERE route = ? AND date = ? AND {ARCHIVED} ORDER BY id"
        latest: dict[str | None, Recorded] = {}
        for row, time, *values in self._db.rows(sql, route, str(date)):
            new = Arrival(*values)
            old = latest.get(new.name)
            if old is None or new.outcome == "delivered" or old.arrival.version != new.version:
                latest[new.name] = Recorded(row, time, new)
        return sorted(latest.values(), key=lambda recorded: recorded.arrival.name or "")


_UNREMOVED = "FROM files INDEXED BY files_unremoved WHERE route = ? AND removed_time IS NULL"
