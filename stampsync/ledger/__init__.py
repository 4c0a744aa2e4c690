"""The ledger: history, and work that is still to do. All of the SQL is in this package."""

from pathlib import Path
from typing import Self

from stampsync.ledger.database import Database
from stampsync.ledger.files import Files
from stampsync.ledger.follow_ups import FollowUps, Outbox, StepResults
from stampsync.ledger.history import History
from stampsync.ledger.notes import Notes
from stampsync.ledger.places import Places
from stampsync.ledger.problems import Problems
from stampsync.ledger.repairs import Repairs
from stampsync.ledger.rosters import Rosters
from stampsync.ledger.routes import Routes
from stampsync.ledger.sidecars import SidecarUses
from stampsync.ledger.sqlite import SqliteDatabase
from stampsync.local.lock import PATIENCE
from stampsync.plugin import LedgerError, needs_extra


class Ledger:
    """Opened read-only, it creates nothing, and an absent ledger reads as an empty one."""

    def __init__(self, place: Path | str, *, read_only: bool = False, patience: float = PATIENCE) -> None:
        """`place` is a state folder, or a PostgreSQL URL."""
        self.database = database = _open(place, read_only=read_only, patience=patience)
        self.transaction = database.transaction
        self.files = Files(database)
        self.follow_ups = FollowUps(database)
        self.notes = Notes(database)
        self.outbox = Outbox(database)
        self.places = Places(database)
        self.problems = Problems(database)
        self.sidecar_uses = SidecarUses(database)
        self.routes = Routes(database)
        self.history = History(database)
        self.repairs = Repairs(database)
        self.rosters = Rosters(database)
        self.steps = StepResults(database)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.database.close()

    def require_existing(self) -> None:
        """Otherwise the wrong `--state` would look like a clean history."""
        if not self.database.exists:
            raise LedgerError(f"there is no ledger at {self.database.location}; check --state and --config")

    def run(self, name: str, started: float, command: str, user: str, host: str) -> int:
        """Give a run's id, and record the run if it is new."""
        find = "SELECT id FROM runs WHERE name = ?"
        if not (found := self.database.rows(find, name)):
            sql = 'INSERT INTO runs (name, started, command, "user", host) VALUES ... ON CONFLICT DO NOTHING'
            self.database.insert(sql, [(name, started, command, user, host)])
            found = self.database.rows(find, name)
        return int(found[0][0])


def _open(place: Path | str, *, read_only: bool, patience: float) -> Database:
    if isinstance(place, Path):
        return SqliteDatabase(place, read_only=read_only, patience=patience)
    with needs_extra("postgres"):
        from stampsync.ledger.postgres import PostgresDatabase
    server = PostgresDatabase(place, read_only=read_only, patience=patience)
    if server.exists:
        return server
    server.close()
    return SqliteDatabase(None, read_only=True, patience=patience, location=server.location)
