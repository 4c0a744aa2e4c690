"""What the ledger keeps about one arrival."""

import os
from collections.abc import Mapping, Sequence
from typing import Literal

import msgspec

from stampsync.ledger.database import decoded
from stampsync.plugin import to_json
from stampsync.rules.names import versioned

Outcome = Literal["delivered", "duplicate", "repeated", "adopted", "quarantined", "withdrawn", "deleted"]
"""`repeated` is a duplicate of any earlier delivery, by its path, bytes and mtime. It never makes a file current."""
MANY_VERSIONS = 32
"""Past so many of one name, it is quicker to ask the ledger about them than to look at each."""


class Arrival(msgspec.Struct, array_like=True, gc=False):
    """The order of the fields is a stored format: add new ones last, with defaults."""

    outcome: Outcome
    date: str
    source: str
    name: str | None
    version: int
    size: int
    checksum: str
    fields: str
    identity: str
    changed_ns: int | None
    hidden: int
    reason: str | None
    modified_ns: int | None = None
    came_for: str | None = None
    grew_from: int | None = None
    taken_from: int | None = None

    @property
    def path(self) -> str:
        """Where its copy is, below the route's destination; empty if none was kept."""
        return versioned(self.name, self.version) if self.name else ""

    @property
    def is_reject(self) -> bool:
        return self.outcome in ("quarantined", "withdrawn", "deleted")


class Recorded(Arrival):
    """A row of `files`. With no id, it is what a row would be."""

    id: int = 0
    route: int = 0
    run: int = 0
    time: float = 0
    removed_time: float | None = None
    removed_run: int | None = None
    gone: Literal["moved", "pruned"] | None = None


def storable_time(nanoseconds: int) -> int | None:
    """A sender can set an mtime that no database holds, and some stores keep none."""
    return nanoseconds if 0 < abs(nanoseconds) < 1 << 63 else None


def pack(arrivals: Sequence[Arrival]) -> bytes:
    try:
        return msgspec.msgpack.encode(arrivals)
    except UnicodeEncodeError:
        rows = map(msgspec.structs.astuple, arrivals)
        return msgspec.msgpack.encode([[os.fsencode(v) if isinstance(v, str) else v for v in row] for row in rows])


def unpack(packed: bytes) -> list[Arrival]:
    try:
        return msgspec.msgpack.decode(packed, type=list[Arrival])
    except msgspec.ValidationError:
        return [Arrival(*decoded(row)) for row in msgspec.msgpack.decode(packed)]


def pack_fields(fields: Mapping[str, str] | None) -> str:
    return to_json(fields).decode() if fields else ""


def unpack_fields(text: str) -> dict[str, str]:
    fields: dict[str, str] = msgspec.json.decode(text) if text else {}
    return fields
