"""One file's journey: what is to be done, and what came of it."""

import datetime as dt
from typing import Literal

from msgspec import Struct

from stampsync.ledger.arrivals import Arrival, Outcome, pack_fields
from stampsync.plugin import Entry, StampsyncError, Store


class Route(Struct, frozen=True):
    source: Store
    destination: Store
    owner: str
    """Names what this source stages at the destination."""
    algorithm: str
    mode: int | None
    keep_source: bool


class Earlier(Struct, frozen=True):
    """The ledger's row for a source that was dealt with before, and is still there."""

    row: int
    arrival: Arrival


class Move(Struct, array_like=True, gc=False):
    entry: Entry
    path: str
    """Where the sender left it; `entry.path` differs for a file that an earlier run claimed."""
    date: dt.date
    fields: dict[str, str]
    name: str | None = None
    """Its first version's path at the destination. With none, it is a reject to delete."""
    rejection: str | None = None
    must_match: str | None = None
    """The sender's checksum."""
    earlier: Earlier | None = None
    known_version: int = 0
    """The latest version of `name` that the ledger has."""
    held_by: str | None = None
    """The file from another folder that `name` belongs to."""

    def check_name_is_ours(self) -> None:
        if self.held_by:
            raise StampsyncError(f"{self.name} belongs to {self.held_by}; use a layout that tells them apart")


class Result(Struct, array_like=True, gc=False):
    outcome: Outcome | Literal["unchanged", "finished", "gone", "waiting", "rejected", "failed", ""] = ""
    """`finished`: only the removal was left to do."""
    reason: str | None = None
    checksum: str = ""
    version: int = 0
    stays: Literal["waiting", "failed", ""] = ""
    """Set, with the reason, if the file was dealt with and yet its source could not be removed."""
    still_hidden: bool = False


def arrival_for(move: Move, outcome: Outcome, version: int, checksum: str, hidden: bool) -> Arrival:
    entry = move.entry
    return Arrival(
        outcome,
        move.date.isoformat(),
        move.path,
        move.name,
        version,
        entry.size,
        checksum,
        pack_fields(move.fields),
        entry.identity,
        entry.changed_ns,
        int(hidden),
        move.rejection,
    )
