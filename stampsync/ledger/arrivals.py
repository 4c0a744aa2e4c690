"""What the ledger keeps about one arrival."""

import os
from collections.abc import Mapping, Sequence
from typing import Literal

import msgspec

from stampsync.ledger.database import decoded
from stampsync.plugin import to_json

Outcome = Literal["delivered", "duplicate", "quarantined", "deleted"]


class Arrival(msgspec.Struct, array_like=True, gc=False):
    """The order of the fields is that of the `files` table, and is a stored format."""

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
