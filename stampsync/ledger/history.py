"""Questions about the past. Nothing here writes, and no read is held open while its answer is consumed."""

import datetime as dt
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby, starmap
from operator import attrgetter

from msgspec import Struct

from stampsync.ledger.arrivals import Recorded
from stampsync.ledger.database import Database
from stampsync.ledger.files import ARCHIVED, COLUMNS
from stampsync.ledger.routes import on_routes

_PAGE = 2000
_LONGEST_ALGORITHM = 6
_BROUGHT = "outcome IN ('delivered', 'adopted') AND coalesce(gone, '') != 'moved'"
_REJECTED = "outcome IN ('quarantined', 'deleted') AND gone IS NULL"
_OF_RUN = """SELECT id FROM files WHERE run = ?
             UNION ALL SELECT id FROM files WHERE removed_run = ? AND removed_run != run"""


class PastRun(Struct, frozen=True):
    id: int
    name: str
    user: str
    host: str


class Search(Struct, frozen=True):
    routes: Collection[int]
    dates: tuple[dt.date, dt.date] | None = None
    run: int | None = None
    """It made the delivery or the removal."""
    pieces: Sequence[str] = ()
    """ASCII text that the source's or the copy's path holds, in this order. Some other rows pass too."""
    archived: bool = False


class History:
    def __init__(self, database: Database) -> None:
        self._db = database

    def began(self) -> float | None:
        """Give the time of the first run that recorded anything."""
        return next((time for (time,) in self._db.rows("SELECT started FROM runs ORDER BY id LIMIT 1")), None)

    def run(self, name_or_id: str | int) -> PastRun | None:
        column = "name" if isinstance(name_or_id, str) else "id"
        rows = self._db.rows(f'SELECT id, name, "user", host FROM runs WHERE {column} = ?', name_or_id)
        return PastRun(*rows[0]) if rows else None

    def arrivals(self, search: Search) -> Iterator[Recorded]:
        """Oldest first."""
        return self._in_pages(search, "id")

    def copies(self, search: Search) -> Iterator[Recorded]:
        """For each stored file, the arrival that brought its content. All routes must share a destination."""
        for name, arrivals in groupby(self._in_pages(search, "name, id"), attrgetter("name")):
            versions: dict[int, Recorded] = {}
            for arrival in arrivals if name else ():
                if arrival.outcome not in ("duplicate", "repeated") or arrival.version not in versions:
                    versions[arrival.version] = arrival
            yield from (arrival for arrival in versions.values() if not arrival.gone)

    def set_aside(self, routes: Collection[int]) -> list[Recorded]:
        """List the copies in quarantine."""
        sql = f"""SELECT {COLUMNS} FROM files WHERE {on_routes(routes)}
                  AND outcome IN ('quarantined', 'withdrawn') AND gone IS NULL ORDER BY id"""
        return list({(row.route, row.path): row for row in starmap(Recorded, self._db.rows(sql))}.values())

    def algorithms(self, search: Search) -> list[str]:
        where, values = _where(search)
        sql = f"SELECT DISTINCT substr(checksum, 1, {_LONGEST_ALGORITHM}) FROM files {where}"
        return sorted({start.partition(":")[0] for (start,) in self._db.rows(sql, *values)})

    def size(self, search: Search) -> int | None:
        """Add up the bytes that were stored, or give None if no row is found."""
        where, values = _where(search)
        is_stored = "outcome IN ('delivered', 'adopted', 'quarantined', 'withdrawn') AND gone IS NULL"
        sql = f"SELECT CAST(sum(CASE WHEN {is_stored} THEN size ELSE 0 END) AS BIGINT) FROM files {where}"
        size: int | None = self._db.rows(sql, *values)[0][0]
        return size

    def dates(self, routes: Collection[int]) -> set[dt.date]:
        rows = self._db.rows(f"SELECT DISTINCT date FROM files INDEXED BY files_by_date WHERE {on_routes(routes)}")
        return {dt.date.fromisoformat(date) for (date,) in rows}

    def last_delivery(self, routes: Collection[int]) -> float:
        """Give its time, or 0."""
        sql = f"SELECT time FROM files NOT INDEXED WHERE {on_routes(routes)} AND outcome = 'delivered'"
        found = self.last_date(routes) and self._db.rows(f"{sql} ORDER BY id DESC LIMIT 1")
        return float(found[0][0]) if found else 0

    def first_date(self, feed: str, routes: Collection[int]) -> dt.date | None:
        """Give the earliest date that a file came for, or was missed on."""
        rows = self._db.rows("SELECT min(date) FROM missing WHERE feed = ?", feed)
        for route in routes:
            rows += self._db.rows("SELECT min(date) FROM files WHERE route = ?", route)
        return min((dt.date.fromisoformat(date) for (date,) in rows if date), default=None)

    def last_date(self, routes: Collection[int]) -> str | None:
        rows = (self._db.rows("SELECT max(date) FROM files WHERE route = ?", route)[0] for route in routes)
        return max((date for (date,) in rows if date), default=None)

    def volume(self, routes: Collection[int], date: dt.date) -> tuple[int, int, int]:
        """Count a date's deliveries, their bytes, and the rejects that were taken away."""
        sql = f"""SELECT count(*) FILTER (WHERE {_BROUGHT}), coalesce(sum(size) FILTER (WHERE {_BROUGHT}), 0),
                         count(*) FILTER (WHERE {_REJECTED})
                  FROM files WHERE {on_routes(routes)} AND date = ?"""
        files, size, rejects = map(int, self._db.rows(sql, str(date))[0])
        return files, size, rejects

    def rejects(self, routes: Collection[int], date: dt.date) -> list[Recorded]:
        sql = f"SELECT {COLUMNS} FROM files WHERE {on_routes(routes)} AND date = ? AND {_REJECTED} ORDER BY id"
        return list(starmap(Recorded, self._db.rows(sql, str(date))))

    def unsent(self, feed: str) -> list[tuple[str, int, float]]:
        """For each notifier, how many notices wait, and since when."""
        return self._db.rows("SELECT notifier, count(*), min(time) FROM outbox WHERE feed = ? GROUP BY 1", feed)

    def _in_pages(self, search: Search, order: str) -> Iterator[Recorded]:
        where, values = _where(search)
        ids = self._db.rows(f"SELECT id FROM files {where} ORDER BY {order}", *values)
        sql = f"SELECT {COLUMNS} FROM files WHERE id IN (...) ORDER BY {order}"
        for start in range(0, len(ids), _PAGE):
            yield from starmap(Recorded, self._db.rows_among(sql, among=[row for (row,) in ids[start : start + _PAGE]]))


def _where(search: Search) -> tuple[str, list[object]]:
    terms: list[str] = []
    values: list[object] = []
    if search.dates:
        terms.append("date BETWEEN ? AND ?")
        values += map(str, search.dates)
    if search.run is not None:
        terms.append(f"id IN ({_OF_RUN})")
        values += [search.run] * 2
    if search.pieces:
        # A later version's path is not stored, and LIKE may pass over a BLOB, which sorts after all text.
        terms.append("(source LIKE ? OR (name != source AND name LIKE ?) OR source >= x'' OR version > 1)")
        values += [f"%{'%'.join(search.pieces)}%"] * 2
    terms.append(on_routes(search.routes))
    terms += [ARCHIVED] * search.archived
    # With no dates, going through the index of routes is several times slower than reading the table.
    return f"{'INDEXED BY files_by_date' if search.dates else 'NOT INDEXED'} WHERE {' AND '.join(terms)}", values
