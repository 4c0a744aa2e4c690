"""What an arrival is to the archive: a new version, a duplicate, or a repeat. A run and a dry run both ask here."""

import datetime as dt
from collections.abc import Callable, Iterator
from typing import NamedTuple

from stampsync.engine.move.moves import NO_PAST, Move, Rejected
from stampsync.ledger.arrivals import MANY_VERSIONS, Arrival, Outcome, pack_fields, storable_time
from stampsync.plugin import Entry, NotReady, StampsyncError, Store, checksum_of
from stampsync.rules.names import check_length, versioned

RESTORED = "the archive had lost its copy, and this restored it"


class Version(NamedTuple):
    outcome: Outcome
    name: str | None
    number: int
    date: dt.date
    is_stored: bool = False
    """The archive has these bytes under this name already."""

    @property
    def path(self) -> str:
        return versioned(self.name or "", self.number)


class Archive:
    """What the choice needs to know of a destination."""

    def __init__(self, store: Store, all_differ: Callable[[str, int, str], bool] = lambda *_: False) -> None:
        """`all_differ` is the ledger's answer for a name, its newest version and a checksum."""
        self._store, self.all_differ = store, all_differ

    def find(self, path: str) -> Entry | None:
        return self._store.stat(path)

    def read(self, path: str) -> Iterator[bytes]:
        return self._store.read(path)

    def is_cut_copy(self, path: str, size: int, checksum: str) -> bool:
        """Tell whether these bytes are the start of the file at a path, and end within one of its lines."""
        found, around_cut = self.find(path), bytearray()
        if found is None or found.kind != "file" or not 0 < size < found.size:
            return False

        def start() -> Iterator[bytes]:
            left = size
            for chunk in self.read(path):
                yield chunk[: max(left, 0)]
                around_cut.extend(chunk[max(left - 1, 0) : left + 1])
                if (left := left - len(chunk)) < 0:
                    return

        return checksum_of(start(), checksum.partition(":")[0]) == checksum and not set(around_cut) & set(b"\r\n")

    def holds(self, path: str, size: int, checksum: str) -> bool:
        """Tell by reading it whether these bytes are at a path."""
        found = self.find(path)
        if found is None or found.kind != "file" or found.size != size:
            return False
        return checksum_of(self.read(path), checksum.partition(":")[0]) == checksum


def first_version(move: Move) -> Version:
    if move.name is None:
        return Version("deleted", None, 0, move.date, is_stored=True)
    return Version(_reject_outcome(move) if move.rejection else "delivered", move.name, 1, move.date)


def is_unchanged(move: Move, hash_with: Callable[[str], str]) -> bool:
    """Tell whether a source that was dealt with before still has the same bytes."""
    earlier = (move.past or NO_PAST).unremoved
    if earlier is None or earlier.size != move.entry.size or earlier.name is None:
        return False
    return hash_with(earlier.checksum.partition(":")[0]) == earlier.checksum


def find_repeat(move: Move, checksum: str, archive: Archive) -> Version | None:
    """A mirror sends a file again that we have taken. It keeps its date, and undoes no correction."""
    past = move.past or NO_PAST
    for sent in past.same_sending:
        version = Version("repeated", sent.name, sent.version, dt.date.fromisoformat(sent.date))
        if sent.gone == "moved":
            if sent.checksum == checksum:
                return version._replace(name=None, is_stored=True)
        elif archive.holds(sent.path, sent.size, checksum):
            return version._replace(is_stored=True)
        elif sent.checksum == checksum:
            if archive.find(sent.path):
                raise StampsyncError(f"it was delivered as {sent.path}, which has changed; move that, to restore it")
            never_left = past.unremoved and past.unremoved.id == sent.id and sent.version >= past.known_version
            return version._replace(outcome="delivered") if never_left else version
    if past.must_wait:
        raise NotReady(past.must_wait)
    return None


def choose_version(move: Move, checksum: str, archive: Archive, *, adds: bool, taken: int = 0) -> Version:
    """`taken` is a version whose name turned out to be in use."""
    first, past, entry = first_version(move), move.past or NO_PAST, move.entry
    newest = newest_version(move, archive, taken)
    if newest and past.conflict:
        raise StampsyncError(past.conflict)
    oldest = 1 if adds else min(newest, past.known_version + 1)
    if adds and newest > MANY_VERSIONS and archive.all_differ(move.name or "", newest, checksum):
        oldest = newest
    for number in range(newest, oldest - 1, -1) if newest else ():
        version = first._replace(number=number, is_stored=True)
        if number == newest or adds:
            outcome: Outcome = _reject_outcome(move) if move.rejection else "duplicate"
        elif (
            (found := archive.find(version.path))
            and found.modified_ns == entry.modified_ns
            and not (move.rejection or move.repair)
        ):
            outcome = "repeated"  # The ledger does not know this version, and the copy kept its mtime.
        else:
            continue
        if not past.is_superseded and archive.holds(version.path, entry.size, checksum):
            return version._replace(outcome=outcome)
    if (
        newest
        and not (move.rejection or move.repair)
        and archive.is_cut_copy(versioned(move.name or "", newest), entry.size, checksum)
    ):
        raise Rejected(
            "it is only the start of the current version, and ends in mid-line; its upload may have been dropped"
        )
    version = first._replace(number=max(newest, past.reserved_version) + 1)
    check_length(version.path)
    return version


def newest_version(move: Move, archive: Archive, taken: int = 0) -> int:
    """Find the highest version that is really there, or 0. The ledger only says where to start looking."""
    name, past = move.name or "", move.past or NO_PAST
    known = max(past.known_version, taken)
    newest = start = max(known, past.reserved_version)
    while archive.find(versioned(name, newest + 1)):
        newest += 1
    if newest > start:
        return newest
    return next((number for number in range(known, 0, -1) if archive.find(versioned(name, number))), 0)


def arrival_of(move: Move, version: Version, checksum: str, *, hidden: bool) -> Arrival:
    entry, repeated = move.entry, version.outcome == "repeated"
    reason = move.rejection
    if repeated:
        reason = RESTORED if not version.is_stored else None if version.name else "it was withdrawn before"
    return Arrival(
        version.outcome,
        version.date.isoformat(),
        move.path,
        version.name,
        version.number,
        entry.size,
        checksum,
        pack_fields(move.fields),
        move.identity,
        entry.changed_ns,
        int(hidden),
        move.repair.reason if move.repair else reason,
        move.repair.modified_ns if move.repair else storable_time(entry.modified_ns),
        move.date.isoformat() if repeated and move.date != version.date else None,
        move.past.grew_from if move.past else None,
        move.repair.row if move.repair else None,
    )


def _reject_outcome(move: Move) -> Outcome:
    return "withdrawn" if move.repair else "quarantined"
