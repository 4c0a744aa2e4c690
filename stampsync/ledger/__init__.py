"""The ledger: history, and work that is still to do. All of the SQL is in this package."""

import os
from pathlib import Path
from typing import Self

from stampsync.ledger.database import Database
from stampsync.ledger.files import Files
from stampsync.ledger.follow_ups import FollowUps, Outbox, Rosters, StepResults
from stampsync.ledger.problems import Problems
from stampsync.ledger.sidecars import SidecarUses


class Ledger:
    """Opened read-only, it creates nothing, and an absent ledger reads as an empty one."""

    def __init__(self, state: Path, *, read_only: bool = False) -> None:
        self.database = database = Database(state, read_only=read_only)
        self.transaction = database.transaction
        self.files = Files(database)
        self.follow_ups = FollowUps(database)
        self.outbox = Outbox(database)
        self.problems = Problems(database)
        self.sidecar_uses = SidecarUses(database)
        self.rosters = Rosters(database)
        self.steps = StepResults(database)
        self._read_only = read_only
        self._home = f"{state.parent}/"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.database.close()

    def route(self, feed: str, source: str, destination: str) -> int:
        """Give a route's id. Read-only, an unknown route gets one that no row has."""
        values = (feed, source.removeprefix(self._home), destination.removeprefix(self._home))
        find = "SELECT id FROM routes WHERE feed = ? AND source = ? AND destination = ?"
        if not self._read_only and not self.database.rows(find, *values):
            self.database.rows("INSERT OR IGNORE INTO routes VALUES (NULL, ?, ?, ?)", *values)
        return next((int(route) for (route,) in self.database.rows(find, *values)), 0)

    def location(self, stored: str | bytes) -> str:
        """Give the full path or URL of a route's source or destination."""
        place = os.fsdecode(stored)
        return place if "://" in place or place.startswith("/") else self._home + place

    def run(self, name: str, started: float, command: str, user: str, host: str) -> int:
        """Give a run's id, and record the run if it is new."""
        self.database.rows(
            "INSERT OR IGNORE INTO runs VALUES (NULL, ?, ?, ?, ?, ?)", name, started, command, user, host
        )
        return int(self.database.rows("SELECT id FROM runs WHERE name = ?", name)[0][0])
