"""One file on its way: what is to be done, and what came of it."""

import datetime as dt
from typing import Literal

from msgspec import Struct

from stampsync.ledger.arrivals import Recorded
from stampsync.plugin import Entry, NotReady, StampsyncError, Store, explain


class Rejected(StampsyncError):
    """The bytes that were read show that the file is not valid."""


class Route(Struct, frozen=True):
    source: Store
    destination: Store
    owner: str
    """Names what this source stages at the destination."""
    algorithm: str
    mode: int | None
    keep_source: bool
    adds: bool
    check_format: bool
    if_taken: Literal["version", "wait", "replace"] = "version"
    """What a name that is in use leads to. Only a step's output waits or replaces."""


class Past(Struct, array_like=True, frozen=True, gc=False):
    """What is known of earlier arrivals that bear on a file."""

    unremoved: Recorded | None = None
    """This very source was dealt with before, and is still there."""
    same_sending: tuple[Recorded, ...] = ()
    """Deliveries with its path, size and mtime, the latest first."""
    must_wait: str | None = None
    """Why it cannot be delivered, unless it repeats one of those."""
    known_version: int = 0
    """The latest version of its name that the ledger has here."""
    reserved_version: int = 0
    """Numbers up to this one are not free, whatever the archive shows."""
    conflict: str | None = None
    """Why it cannot become a version of its name."""
    is_superseded: bool = False
    """A version under another name is current, so the same bytes as before are news."""
    has_lingered: bool = False
    grew_from: int | None = None
    """It was delivered as this version, and its writer went on."""


NO_PAST = Past()


class Repair(Struct, array_like=True, frozen=True, gc=False):
    """A person's order to move a file, whatever its checks say."""

    reason: str
    row: int
    """Of the copy that it is taken from, which goes once this is recorded; 0 for a file in the source."""
    modified_ns: int | None


class Move(Struct, array_like=True, frozen=True, gc=False):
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
    past: Past | None = None
    repair: Repair | None = None
    lingers: bool = False
    """It stays claimed after delivery, because a writer that cannot be seen may still have it open."""
    is_fresh: bool = False
    """Its mtime is so recent that a correction could have the same."""

    @property
    def identity(self) -> str:
        """For the ledger. That of a fresh file matches no listing, so a kept source is read once more."""
        return f"{self.entry.identity}?" if self.is_fresh else self.entry.identity

    @property
    def is_claimed(self) -> bool:
        return self.path != self.entry.path


class Result(Struct, array_like=True, frozen=True, gc=False):
    outcome: Literal["recorded", "unchanged", "finished", "gone", "waiting", "rejected", "failed", "taken"]
    """`finished`: only the removal was left to do. `taken`: the name of a step's output is in use."""
    reason: str | None = None
    stays: Literal["waiting", "failed", ""] = ""
    """Set, with the reason, if the file was dealt with and yet its source could not be removed."""
    still_hidden: bool = False


RECORDED = Result("recorded")


def result_of(error: BaseException) -> Result:
    kind: Literal["waiting", "rejected", "failed"] = "failed"
    if isinstance(error, NotReady | Rejected):
        kind = "waiting" if isinstance(error, NotReady) else "rejected"
    return Result(kind, explain(error))
