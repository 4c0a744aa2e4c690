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
from stampsync.local.lock import PATIENCE


class Ledger:
    """Opened read-only, it creates nothing, and an absent ledger reads as an empty one."""

    def __init__(self, state: Path, *, read_only: bool = False, patience: float = PATIENCE) -> None:
        self.database = database = Database(state, read_only=read_only, patience=patience)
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

    def run(self, name: str, started: float, command: str, user: str, host: str) -> int:
        """Give a run's id, and record the run if it is new."""
        self.database.rows(
            "INSERT OR IGNORE INTO runs VALUES (NULL, ?, ?, ?, ?, ?)", name, started, command, user, host
        )
        return int(self.database.rows("SELECT id FROM runs WHERE name = ?", name)[0][0])
