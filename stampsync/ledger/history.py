"""Questions about the past. Nothing here writes, and no read is held open while its answer is consumed."""

import datetime as dt
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby, starmap
from operator import attrgetter

from msgspec import Struct

from stampsync.ledger.arrivals import Outcome
from stampsync.ledger.database import Database
from stampsync.ledger.files import ARCHIVED
from stampsync.rules.names import versioned

_PAGE = 2000
_OF_RUN = """SELECT id FROM files WHERE run = ?
             UNION ALL SELECT id FROM files WHERE removed_run = ? AND removed_run != run"""
_SAME_DESTINATION = """SELECT other.id FROM routes AS other JOIN routes AS own USING (destination)
                       WHERE own.id = files.route"""
# Of one name's arrivals, the last says what is current; a duplicate only repeats the one before it.
_IS_CURRENT = f"""NOT EXISTS (
    SELECT 1 FROM files AS later INDEXED BY files_by_name
    WHERE later.name = files.name AND later.id > files.id AND later.route IN ({_SAME_DESTINATION})
    AND (later.outcome != 'duplicate' OR later.version != files.version))"""


class PastRoute(Struct, frozen=True):
    id: int
    feed: str
    source: str
    destination: str


class PastRun(Struct, frozen=True):
    id: int
    name: str
    user: str
    host: str


class Recorded(Struct, gc=False):
    """A row of `files`."""

    route: int
    run: int
    time: float
    outcome: Outcome
    date: str
    source: str
    name: str | None
    version: int
    size: int
    checksum: str
    fields: str
    changed_ns: int | None
    reason: str | None
    removed_time: float | None
    removed_run: int | None

    @property
    def path(self) -> str:
        """Where its copy is, below the route's destination; empty if none was kept."""
        return versioned(self.name, self.version) if self.name else ""


class Search(Struct, frozen=True):
    routes: Collection[int]
    dates: tuple[dt.date, dt.date] | None = None
    run: int | None = None
    """It made the delivery or the removal."""
    pieces: Sequence[str] = ()
    """ASCII text that the source's or the copy's path holds, in this order. Some other rows pass too."""
    archived: bool = False
    current: bool = False
    """Only archived files that no later version replaces."""


class History:
    def __init__(self, database: Database) -> None:
        self._db = database

    def routes(self) -> list[PastRoute]:
        rows = self._db.rows("SELECT id, feed, source, destination FROM routes ORDER BY id")
        return [PastRoute(*row) for row in rows]

    def run(self, name_or_id: str | int) -> PastRun | None:
        column = "name" if isinstance(name_or_id, str) else "id"
        rows = self._db.rows(f"SELECT id, name, user, host FROM runs WHERE {column} = ?", name_or_id)
        return PastRun(*rows[0]) if rows else None

    def arrivals(self, search: Search) -> Iterator[Recorded]:
        """Oldest first."""
        return self._in_pages(search, "id")

    def copies(self, search: Search) -> Iterator[Recorded]:
        """For each stored file, the arrival that brought its content. All routes must share a destination."""
        for name, arrivals in groupby(self._in_pages(search, "name, id"), attrgetter("name")):
            versions: dict[int, Recorded] = {}
            for arrival in arrivals if name else ():
                if arrival.outcome != "duplicate" or arrival.version not in versions:
                    versions[arrival.version] = arrival
            yield from versions.values()

    def algorithms(self, search: Search) -> list[str]:
        where, values = _where(search)
        sql = f"SELECT DISTINCT substr(checksum, 1, instr(checksum, ':') - 1) FROM files {where} ORDER BY 1"
        return [algorithm for (algorithm,) in self._db.rows(sql, *values)]

    def size(self, search: Search) -> int | None:
        """Add up the bytes that were stored, or give None if no row is found."""
        where, values = _where(search)
        sql = f"SELECT sum(size * (outcome IN ('delivered', 'quarantined'))) FROM files {where}"
        size: int | None = self._db.rows(sql, *values)[0][0]
        return size

    def paths_named(self, routes: Collection[int], names: Sequence[str]) -> set[str]:
        """Give the path of each recorded version of these names."""
        sql = f"SELECT name, version FROM files INDEXED BY files_by_name WHERE {_on(routes)} AND name IN (...)"
        return {versioned(name, version) for name, version in self._db.rows_among(sql, among=names)}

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
        sql = f"""SELECT total(outcome = 'delivered'), total(size * (outcome = 'delivered')), total(NOT {ARCHIVED})
                  FROM files WHERE {_on(routes)} AND date = ?"""
        files, size, rejects = map(int, self._db.rows(sql, str(date))[0])
        return files, size, rejects

    def archived_times(self, routes: Collection[int], date: dt.date) -> list[tuple[str, float, int | None]]:
        """List the fields, time of delivery and source's change time of a date's archived files."""
        sql = f"SELECT fields, time, changed_ns FROM files WHERE {_on(routes)} AND date = ? AND {ARCHIVED}"
        return self._db.rows(sql, str(date))

    def rejects(self, routes: Collection[int], date: dt.date) -> list[Recorded]:
        sql = f"SELECT {_COLUMNS} FROM files WHERE {_on(routes)} AND date = ? AND NOT {ARCHIVED} ORDER BY id"
        return list(starmap(Recorded, self._db.rows(sql, str(date))))

    def unsent(self, feed: str) -> list[tuple[str, int, float]]:
        """For each notifier, how many notices wait, and since when."""
        return self._db.rows("SELECT notifier, count(*), min(time) FROM outbox WHERE feed = ? GROUP BY 1", feed)

    def _in_pages(self, search: Search, order: str) -> Iterator[Recorded]:
        where, values = _where(search)
        ids = self._db.rows(f"SELECT id FROM files {where} ORDER BY {order}", *values)
        sql = f"SELECT {_COLUMNS} FROM files WHERE id IN (...) ORDER BY {order}"
        for start in range(0, len(ids), _PAGE):
            yield from starmap(Recorded, self._db.rows_among(sql, among=[row for (row,) in ids[start : start + _PAGE]]))


_COLUMNS = ", ".join(Recorded.__struct_fields__)


def _on(routes: Collection[int]) -> str:
    return f"route IN ({','.join(f'{route:d}' for route in routes)})"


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
    terms.append(_on(search.routes))
    terms += [ARCHIVED] * (search.archived or search.current) + [_IS_CURRENT] * search.current
    # With no dates, going through the index of routes is several times slower than reading the table.
    return f"{'INDEXED BY files_by_date' if search.dates else 'NOT INDEXED'} WHERE {' AND '.join(terms)}", values
