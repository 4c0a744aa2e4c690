"""Which feed has which places, and what it was called before."""

import os
from collections.abc import Collection
from itertools import starmap
from typing import Literal

from msgspec import Struct

from stampsync.ledger import rosters
from stampsync.ledger.database import Database

_KEYED_BY_FEED = (
    *("former_names", "problems", "follow_ups", "step_results", "outbox", "source_notes", "operations"),
    *rosters.KEYED_BY_FEED,
)


class Route(Struct, frozen=True):
    id: int
    feed: str
    source: str
    destination: str
    one_off: int

    def located(self, path: str) -> str:
        """Give a path in the destination as people see it, without opening that store."""
        return f"{self.destination.rstrip('/')}/{path}"


class Routes:
    def __init__(self, database: Database) -> None:
        self._db = database
        self._home = os.path.join(database.folder.parent, "") if database.folder else ""
        self._follow_home()

    def all(self) -> list[Route]:
        return list(starmap(Route, self._db.rows(f"{_SELECT} ORDER BY id")))

    def having(self, column: Literal["feed", "source", "destination"], value: str) -> list[Route]:
        return list(starmap(Route, self._db.rows(f"{_SELECT} WHERE {column} = ? ORDER BY id", value)))

    def add(self, feed: str, source: str, destination: str, *, one_off: bool) -> None:
        self._db.allow_changes("routes")
        with self._db.transaction():
            row = (self._db.next_id("routes"), feed, source, destination, int(one_off), self._home)
            self._db.insert("INSERT INTO routes VALUES ...", [row])

    def move(self, routes: Collection[int], destination: str) -> None:
        self._db.allow_changes("routes")
        self._db.rows_among("UPDATE routes SET destination = ? WHERE id IN (...)", destination, among=list(routes))

    def hand_over(self, routes: Collection[int], old: str, new: str) -> None:
        """Give routes to another feed, with all that is kept under the old one's name."""
        self._db.allow_changes("routes", *_KEYED_BY_FEED)
        self._db.rows_among("UPDATE routes SET feed = ?, one_off = 0 WHERE id IN (...)", new, among=list(routes))
        if old != new:
            for table in _KEYED_BY_FEED:
                place = self._db.columns(table).index("feed")
                rows = self._db.rows(f"SELECT * FROM {table} WHERE feed = ?", old)
                self._db.rows(f"DELETE FROM {table} WHERE feed = ?", old)
                renamed = [(*row[:place], new, *row[place + 1 :]) for row in rows]
                self._db.insert(f"INSERT INTO {table} VALUES ... ON CONFLICT DO NOTHING", renamed)
            self._db.insert("INSERT INTO former_names VALUES ... ON CONFLICT DO NOTHING", [(new, old)])

    def former_names(self, feed: str) -> list[str]:
        return [name for (name,) in self._db.rows("SELECT name FROM former_names WHERE feed = ?", feed)]

    def _follow_home(self) -> None:
        """The state folder may have been moved alone, or with the folders beside it."""
        rows = self._db.rows("SELECT id, home, source, destination FROM routes WHERE home != ?", self._home)
        if rows:
            self._db.allow_changes("routes")
            moved = [(*(self._now_at(place, home) for place in places), route) for route, home, *places in rows]
            with self._db.transaction():
                for values in moved:
                    self._db.rows(
                        "UPDATE routes SET home = ?, source = ?, destination = ? WHERE id = ?", self._home, *values
                    )

    def _now_at(self, place: str, old_home: str) -> str:
        beside = self._home + place.removeprefix(old_home)
        return (
            beside
            if old_home
            and self._home
            and place.startswith(old_home)
            and not os.path.isdir(place)
            and os.path.isdir(beside)
            else place
        )


def on_routes(routes: Collection[int]) -> str:
    """Give a term of SQL that chooses these routes' rows."""
    return f"route IN ({','.join(f'{route:d}' for route in routes) or 0})"


_SELECT = f"SELECT {', '.join(Route.__struct_fields__)} FROM routes"
