"""Intents, deliveries and removals."""

import datetime as dt
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import starmap

import msgspec
from msgspec.structs import astuple, replace

from stampsync.ledger.arrivals import MANY_VERSIONS, Arrival, Recorded, storable_time, unpack
from stampsync.ledger.database import Database
from stampsync.ledger.routes import on_routes
from stampsync.plugin import Entry

COLUMNS = ", ".join(f"files.{column}" for column in Recorded.__struct_fields__)
ARCHIVED = "outcome IN ('delivered', 'duplicate', 'adopted')"


class Kept(msgspec.Struct, gc=False):
    """An arrival whose source was still there when it was last heard of."""

    id: int
    source: str
    identity: str
    hidden: int
    outcome: str
    version: int
    time: float


class Files:
    def __init__(self, database: Database) -> None:
        self._db = database

    def intend(self, route: int, packed_arrivals: bytes, replacing: int | None) -> int:
        with self._db.transaction():
            self._db.rows("DELETE FROM intents WHERE id = ?", replacing)
            self._db.rows("INSERT INTO intents (route, arrivals) VALUES (?, ?)", route, packed_arrivals)
            return self._db.next_id("intents") - 1

    def open_intents(self, routes: Collection[int]) -> list[tuple[int, list[Arrival]]]:
        rows = self._db.raw_rows(f"SELECT id, arrivals FROM intents WHERE {on_routes(routes)} ORDER BY id")
        try:
            return [(intent, unpack(packed)) for intent, packed in rows]
        except (msgspec.DecodeError, TypeError) as error:
            raise self._db.damaged("an intent cannot be read") from error

    def record(self, route: int, run: int, time: float, arrivals: Sequence[Arrival], intent: int | None) -> range:
        """Close an intent, and give the new rows' ids."""
        with self._db.transaction():
            first = self._db.next_id("files")
            ids = range(first, first + len(arrivals))
            # Most of the optional columns are empty in every row, and a None is the slowest value to bind.
            by_column = zip(Arrival.__struct_fields__, zip(*map(astuple, arrivals), strict=True), strict=False)
            used = {column: values for column, values in by_column if values.count(None) < len(values)}
            self._db.insert(
                f"INSERT INTO files (route, run, time, id, {', '.join(used)}) "
                "SELECT ?, ?, ?, * FROM (VALUES ...) AS arrivals",
                list(zip(ids, *used.values(), strict=True)),
                *(route, run, time),
            )
            self._db.rows("DELETE FROM intents WHERE id = ?", intent)
            return ids

    def add(self, rows: Sequence[Recorded]) -> None:
        """Record rows that have their own routes, runs and times."""
        with self._db.transaction():
            numbered = (replace(row, id=number) for number, row in enumerate(rows, self._db.next_id("files")))
            self._db.insert(
                f"INSERT INTO files ({', '.join(Recorded.__struct_fields__)}) VALUES ...", list(map(astuple, numbered))
            )

    def last_id(self) -> int:
        return self._db.next_id("files") - 1

    def mark_removed(self, ids: Sequence[int], run: int | None, time: float) -> None:
        sql = "UPDATE files SET removed_run = ?, removed_time = ? WHERE id IN (...)"
        self._db.rows_among(sql, run, time, among=ids)

    def mark_seen(self, row: int, entry: Entry, identity: str) -> None:
        sql = "UPDATE files SET identity = ?, changed_ns = ?, modified_ns = ? WHERE id = ?"
        self._db.rows(sql, identity, entry.changed_ns, storable_time(entry.modified_ns), row)

    def has_kept(self, routes: Collection[int]) -> bool:
        return bool(self._db.rows(f"SELECT 1 {_unremoved(routes)} LIMIT 1"))

    def kept_sources(self, routes: Collection[int]) -> dict[int, str]:
        return dict(self._db.rows(f"SELECT id, source {_unremoved(routes)}"))

    def kept(self, routes: Collection[int], sources: Sequence[str]) -> Iterator[Kept]:
        """Yield these sources' unremoved arrivals, each one's oldest first."""
        sql = f"SELECT {', '.join(Kept.__struct_fields__)} {_unremoved(routes)} AND source IN (...)"
        return starmap(Kept, sorted(self._db.rows_among(sql, among=sources)))

    def changed(self, routes: Collection[int], entries: Sequence[Entry]) -> set[str]:
        """Give the paths of those that are not as they were when they were last delivered and kept."""
        is_same = f"""SELECT identity = column2 AND coalesce(changed_ns, 0) = column3 {_unremoved(routes)}
                      AND source = column1 AND outcome != 'quarantined' AND outcome != 'deleted'
                      ORDER BY id DESC LIMIT 1"""
        listed = [(entry.path, entry.identity, entry.changed_ns or 0) for entry in entries]
        sql = f"SELECT column1 FROM (VALUES ...) AS listed WHERE ({is_same}) IS NOT TRUE"
        return {path for (path,) in self._db.rows_of_values(sql, listed)}

    def get(self, row: int) -> Recorded:
        return Recorded(*self._db.rows(f"SELECT {COLUMNS} FROM files WHERE id = ?", row)[0])

    def named(self, routes: Collection[int], names: Sequence[str]) -> list[Recorded]:
        """List every version of these names, each name's oldest first."""
        sql = f"""SELECT {COLUMNS} FROM files INDEXED BY files_by_name
                  WHERE {on_routes(routes)} AND outcome != 'repeated' AND name IN (...) ORDER BY name, id"""
        return list(starmap(Recorded, self._db.rows_among(sql, among=list(dict.fromkeys(names)))))

    def bearing_on(self, routes: Collection[int], mtimes: Mapping[str, int | None]) -> list[Recorded]:
        """As `named`, for arrivals with these names and mtimes. It leaves out old rows that decide nothing."""
        sql = "SELECT name, count(*) FROM files INDEXED BY files_by_name WHERE name IN (...) GROUP BY name"
        counts = self._db.rows_among(sql, among=list(mtimes))
        rows = self.named(routes, [name for name, count in counts if count <= MANY_VERSIONS])
        for name in (name for name, count in counts if count > MANY_VERSIONS):
            of_name = f"FROM files INDEXED BY files_by_name WHERE name = ? AND {on_routes(routes)}"
            sql = f"SELECT id, route {of_name} AND outcome = 'delivered' AND gone IS NULL AND taken_from IS NULL"
            latest, route = next(iter(self._db.rows(f"{sql} ORDER BY id DESC LIMIT 1", name)), (0, 0))
            sql = f"""SELECT {COLUMNS} {of_name} AND outcome != 'repeated'
                      AND (id >= ? OR route != ? OR gone IS NOT NULL OR modified_ns = ?) ORDER BY id"""
            rows += starmap(Recorded, self._db.rows(sql, name, latest, route, mtimes[name] or 0))
        return rows

    def all_differ(self, routes: Collection[int], name: str, newest: int, checksum: str) -> bool:
        """Tell whether each version of a name up to `newest` is on record, with other bytes than these."""
        sql = f"""SELECT count(DISTINCT version), count(*) FILTER (WHERE checksum = ? OR checksum NOT LIKE ?)
                  FROM files INDEXED BY files_by_name WHERE name = ? AND version <= ? AND {on_routes(routes)}"""
        return self._db.rows(sql, checksum, f"{checksum.partition(':')[0]}:%", name, newest) == [(newest, 0)]

    def archived(self, routes: Collection[int], date: dt.date, first: int = 0) -> list[Recorded]:
        """Oldest first, from the row with that id."""
        sql = f"""SELECT {COLUMNS} FROM files INDEXED BY files_by_date
                  WHERE {on_routes(routes)} AND date = ? AND id >= ? AND {ARCHIVED} ORDER BY id"""
        return list(starmap(Recorded, self._db.rows(sql, str(date), first)))

    def count(self, routes: Collection[int], date: dt.date) -> int:
        return int(self._db.rows(f"SELECT count(*) FROM files WHERE {on_routes(routes)} AND date = ?", str(date))[0][0])

    def gone(self, routes: Collection[int], date: dt.date) -> list[Recorded]:
        """List those of `archived` whose copies were taken away on purpose."""
        sql = f"""SELECT {COLUMNS} FROM files INDEXED BY files_gone
                  WHERE {on_routes(routes)} AND date = ? AND gone IS NOT NULL AND {ARCHIVED} ORDER BY id"""
        return list(starmap(Recorded, self._db.rows(sql, str(date))))

    def sent_as(self, routes: Collection[int], sent: Sequence[tuple[int, str]]) -> list[Recorded]:
        """List the deliveries that had one of these pairs of mtime and source path."""
        sql = f"""SELECT {COLUMNS} FROM (VALUES ...) AS sent CROSS JOIN files INDEXED BY files_by_mtime
                  WHERE modified_ns = sent.column1 AND source = sent.column2
                  AND outcome IN ('delivered', 'duplicate') AND {on_routes(routes)}"""
        return list(starmap(Recorded, self._db.rows_of_values(sql, sent)))

    def adopted_with(self, routes: Collection[int], mtimes: Collection[int]) -> list[Recorded]:
        sql = f"""SELECT {COLUMNS} FROM files INDEXED BY files_adopted
                  WHERE outcome = 'adopted' AND {on_routes(routes)} AND modified_ns IN (...)"""
        return list(starmap(Recorded, self._db.rows_among(sql, among=list(mtimes))))

    def repeats_for(self, routes: Collection[int], date: dt.date) -> list[Recorded]:
        sql = f"SELECT {COLUMNS} FROM files INDEXED BY files_repeated WHERE came_for = ? AND {on_routes(routes)}"
        return list(starmap(Recorded, self._db.rows(sql, str(date))))

    def latest(self, route: int, count: int) -> list[Recorded]:
        """List some copies of the route's latest dates."""
        sql = f"""SELECT {COLUMNS} FROM files INDEXED BY files_by_date
                  WHERE route = ? AND name IS NOT NULL AND gone IS NULL ORDER BY date DESC, id DESC LIMIT ?"""
        return list(starmap(Recorded, self._db.rows(sql, route, count)))


def _unremoved(routes: Collection[int]) -> str:
    return f"FROM files INDEXED BY files_unremoved WHERE {on_routes(routes)} AND removed_time IS NULL"
