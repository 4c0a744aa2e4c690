"""The one transfer sequence, for a batch of files between any two stores.

Each flush stands between two things that a power cut must not reorder:

    claim, copy, verify | intent | publish | record | unlink | record the removal
"""

import contextlib
import datetime as dt
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

from stampsync.engine.move.moves import Move, Result, Route, arrival_for
from stampsync.ledger.arrivals import Arrival, Outcome, pack
from stampsync.plugin import (
    Absent,
    Claim,
    Destination,
    Entry,
    NameTaken,
    NotReady,
    Payload,
    Replies,
    Source,
    StampsyncError,
    Store,
    Unreachable,
    checksum_of,
    explain,
    new_hideout,
)
from stampsync.plugin.payload import hasher
from stampsync.rules.names import check_length, versioned

Reply = TypeVar("Reply")
_NAMING_ROUNDS = 8
LONG_FILE = 8 << 20
"""From this size on, a file reports progress, and can be interrupted."""


class Journal(Protocol):
    """The ledger, as one batch sees it. Each write is durable when it returns."""

    def intend(self, packed_arrivals: bytes) -> None: ...
    def record(self, packed_arrivals: bytes, still_intended: bytes | None) -> range: ...
    def removed(self, rows: Sequence[int]) -> None: ...
    def advanced(self, size: int) -> None:
        """Count progress through a long file, or raise to give it up."""


def transfer(route: Route, moves: Sequence[Move], journal: Journal) -> tuple[list[Result], StampsyncError | None]:
    """Give a result for each move, and the error if it is one that should stop the feed."""
    items = [_Item(move) for move in moves]
    try:
        with route.source.as_source() as source, route.destination.as_destination(route.owner, len(moves)) as target:
            _Batch(route, items, source, target, journal).run()
    except Exception as error:
        for item in items:
            if not item.recorded and item.result.outcome not in ("gone", "waiting", "failed"):
                item.result = Result("failed", explain(error), still_hidden=item.result.still_hidden)
        return [item.result for item in items], error if isinstance(error, StampsyncError) else Unreachable(
            explain(error)
        )
    return [item.result for item in items], None


def holds(store: Store, path: str, size: int, checksum: str) -> bool:
    """Tell by reading it whether a store has these bytes at a path."""
    found = store.stat(path)
    if found is None or found.kind != "file" or found.size != size:
        return False
    return checksum_of(store.read(path), checksum.partition(":")[0]) == checksum


def newest_version(store: Store, name: str, likely: int) -> int:
    """Find the highest version that is really there, or 0. The ledger only says where to start looking."""
    newest = likely
    while store.stat(versioned(name, newest + 1)):
        newest += 1
    while newest and not store.stat(versioned(name, newest)):
        newest -= 1
    return newest


class _Item:
    __slots__ = ("claim", "intended", "move", "recorded", "result", "row", "staged")
    claim: Claim

    def __init__(self, move: Move) -> None:
        self.move, self.result = move, Result()
        self.staged: Any = None
        self.intended: Arrival | None = None
        self.recorded = False
        self.row = 0

    def arrival(self, outcome: Outcome) -> Arrival:
        arrival, result = self.intended, self.result
        if arrival is None or arrival.outcome != outcome or arrival.version != result.version:
            hidden = bool(self.claim.hidden_at)
            arrival = self.intended = arrival_for(self.move, outcome, result.version, result.checksum, hidden)
        return arrival

    @property
    def published_as(self) -> Outcome:
        return "quarantined" if self.move.rejection else "delivered"


class _Batch:
    def __init__(self, route: Route, items: list[_Item], source: Source, target: Destination, journal: Journal) -> None:
        self._route, self._items, self._source, self._target, self._journal = route, items, source, target, journal
        self._hideouts: dict[dt.date, str] = {}
        self._in_doubt: list[Arrival] = []

    def run(self) -> None:
        try:
            self._claim_and_stage_all()
            self._source.flush()  # A claim that a power cut took back would forget its date.
            self._target.flush()
            self._publish_all()
            self._target.flush()
            self._record()
        except BaseException:
            for item in self._items:
                self._give_up(item)
            raise
        if not self._route.keep_source:
            self._remove_all()

    def _each(
        self, action: Callable[[_Item, Callable[[], Reply]], None], items: list[_Item], replies: Replies[Reply]
    ) -> None:
        """Act on a store's reply for each file. One that fails goes back, and the rest go on."""
        with contextlib.closing(replies):
            for item, reply in zip(items, replies, strict=True):
                try:
                    action(item, reply)
                except Exception as error:
                    self._fail(item, error)
                    if isinstance(error, Unreachable):
                        raise

    def _claim_and_stage_all(self) -> None:
        keep, moves = self._route.keep_source, (item.move for item in self._items)
        wanted = [(move.entry, None if keep else self._hideout(move.date)) for move in moves]
        self._each(self._stage, self._items, self._source.claim_all(wanted))

    def _stage(self, item: _Item, claimed: Callable[[], Claim]) -> None:
        move, result = item.move, item.result
        try:
            item.claim = claimed()
        except Absent:
            result.outcome = "gone"
            return
        if move.earlier and self._was_dealt_with(item, move.earlier.arrival):
            result.outcome, item.row = "unchanged" if self._route.keep_source else "finished", move.earlier.row
            return
        payload = self._payload(item, self._route.algorithm)
        if move.name is None:
            result.checksum, result.outcome = payload.drain(), "deleted"
            return
        item.staged = self._target.adopt(item.claim, payload)
        if item.staged is None:
            item.staged = self._target.stage(self._likely_name(move, move.name), payload)
        if not payload.checksum:
            raise StampsyncError("the destination's backend did not take the whole file")
        result.checksum, result.version = payload.checksum, 1
        if move.known_version:
            self._choose_version(item)

    def _likely_name(self, move: Move, name: str) -> str:
        """An upload in parts is tied to its name, and the first version's may be free while a later one exists."""
        if not move.known_version or move.entry.size < LONG_FILE:
            return name
        return versioned(name, newest_version(self._route.destination, name, move.known_version) + 1)

    def _was_dealt_with(self, item: _Item, earlier: Arrival) -> bool:
        if earlier.size != item.move.entry.size or earlier.name is None:
            return False
        if self._payload(item, earlier.checksum.partition(":")[0]).drain() != earlier.checksum:
            return False
        if self._route.keep_source:
            return True
        return self._secure_if_same(item, versioned(earlier.name, earlier.version), earlier.checksum)

    def _choose_version(self, item: _Item) -> None:
        move, result, name = item.move, item.result, item.move.name or ""
        if newest := newest_version(self._route.destination, name, max(move.known_version, result.version)):
            move.check_name_is_ours()
        if newest and self._secure_if_same(item, versioned(name, newest), result.checksum):
            self._discard(item)
            result.outcome, result.version = "quarantined" if move.rejection else "duplicate", newest
        else:
            result.version = newest + 1
            check_length(versioned(name, result.version))

    def _secure_if_same(self, item: _Item, path: str, checksum: str) -> bool:
        if same := holds(self._route.destination, path, item.move.entry.size, checksum):
            would_go = not (item.claim.hidden_at or self._route.keep_source)
            if would_go and _is_same_object(item.move.entry, self._route.destination, path):
                raise StampsyncError("it is its own copy: the source and the destination are one place")
            self._target.secure(path)  # Whoever put it there may never have flushed it.
        return same

    def _publish_all(self) -> None:
        """A name that turns out to be taken is chosen again, under a new intent."""
        unnamed = self._items
        for _ in range(_NAMING_ROUNDS):
            if not (unnamed := [item for item in unnamed if not item.result.outcome]):
                return
            intended = (item for item in self._items if item.result.outcome in ("", item.published_as))
            self._journal.intend(pack([item.arrival(item.published_as) for item in intended] + self._in_doubt))
            copies = [(item.staged, versioned(item.move.name or "", item.result.version)) for item in unnamed]
            self._each(self._publish, unnamed, self._target.publish_all(copies))
        for item in unnamed:
            if not item.result.outcome:
                self._fail(item, StampsyncError(f"another program keeps taking the names of {item.move.name}"))

    def _publish(self, item: _Item, published: Callable[[], None]) -> None:
        try:
            published()
        except NameTaken:
            self._choose_version(item)
        except Exception:  # It may have got its name all the same, so its intent stays open.
            self._in_doubt.append(item.arrival(item.published_as))
            raise
        else:
            item.staged, item.result.outcome = None, item.published_as

    def _record(self) -> None:
        new = [(item, outcome) for item in self._items if (outcome := _RECORDED.get(item.result.outcome))]
        arrivals = [item.arrival(outcome) for item, outcome in new]
        rows = self._journal.record(pack(arrivals), pack(self._in_doubt) if self._in_doubt else None)
        for (item, _), row in zip(new, rows, strict=True):
            item.row = row
        for item in self._items:
            item.recorded = bool(item.row)

    def _remove_all(self) -> None:
        items, removed, trouble = [item for item in self._items if item.recorded], [], None
        with contextlib.closing(self._source.remove_all([item.claim for item in items])) as replies:
            for item, remove in zip(items, replies, strict=True):
                try:
                    if trouble:  # Each further try would wait out the same timeout.
                        raise trouble
                    remove()
                    removed.append(item.row)
                except NotReady as error:
                    item.result.stays, item.result.reason = "waiting", f"{error}, so it is a new arrival"
                    self._release(item)
                except Exception as error:
                    item.result.stays, item.result.reason = (
                        "failed",
                        f"the source could not be removed: {explain(error)}",
                    )
                    trouble = error if isinstance(error, Unreachable) else None
        if removed:
            self._source.flush()  # A claim that came back after a later version would pass for the latest.
            self._journal.removed(removed)

    def _fail(self, item: _Item, error: Exception) -> None:
        item.result = Result("waiting" if isinstance(error, NotReady) else "failed", explain(error))
        self._give_up(item)

    def _give_up(self, item: _Item) -> None:
        self._discard(item)
        if item.move.earlier and item.move.path != item.move.entry.path and item.result.outcome != "waiting":
            item.result.still_hidden = True  # Put back, it would be delivered again under another date.
        elif hasattr(item, "claim"):
            self._release(item)

    def _release(self, item: _Item) -> None:
        try:
            self._source.release(item.claim)
        except Exception as error:
            item.result.still_hidden = True
            item.result.reason = f"{item.result.reason}; it stays at {item.claim.hidden_at}, because {explain(error)}"
        del item.claim

    def _discard(self, item: _Item) -> None:
        staged, item.staged = item.staged, None
        if staged is not None:
            with contextlib.suppress(Exception):  # The next sweep takes it.
                self._target.discard(staged)

    def _hideout(self, date: dt.date) -> str:
        return self._hideouts.get(date) or self._hideouts.setdefault(date, new_hideout(date))

    def _payload(self, item: _Item, algorithm: str) -> Payload:
        entry, chunks = item.move.entry, self._source.read_claimed(item.claim)
        if entry.size >= LONG_FILE:
            chunks = self._reporting(chunks)
        if item.move.must_match:
            chunks = _matching(chunks, item.move.must_match)
        return Payload(chunks, entry.size, algorithm, entry.modified_ns, self._route.mode or entry.mode)

    def _reporting(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._journal.advanced(len(chunk))
            yield chunk


_RECORDED: dict[str, Outcome] = {name: name for name in ("delivered", "duplicate", "quarantined", "deleted")}


def _is_same_object(entry: Entry, store: Store, path: str) -> bool:
    """Two URLs can lead to one place unnoticed, and a file would then be removed as a duplicate of itself."""
    if entry.changed_ns is None or not (path.endswith(entry.path) or entry.path.endswith(path)):
        return False
    found = store.stat(path)
    return found is not None and (found.identity, found.changed_ns) == (entry.identity, entry.changed_ns)


def _matching(chunks: Iterator[bytes], checksum: str) -> Iterator[bytes]:
    """The file matched its checksum file before the claim; this shows that the bytes being delivered do."""
    algorithm, _, digest = checksum.partition(":")
    state = hasher(algorithm)()
    for chunk in chunks:
        state.update(chunk)
        yield chunk
    if state.hexdigest() != digest:
        raise NotReady("it no longer matches its checksum file")
