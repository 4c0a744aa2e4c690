"""The one transfer sequence, for a batch of files between any two stores.

Each flush stands between two things that a power cut must not reorder:

    claim, check, copy, verify | intent | publish | record | unlink | record the removal
"""

import contextlib
import datetime as dt
import enum
import stat
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from msgspec.structs import replace

from stampsync.engine.move import formats, versions
from stampsync.engine.move.moves import RECORDED, Move, Result, Route, result_of
from stampsync.engine.move.safeguards import is_same_object, matching
from stampsync.engine.move.versions import Archive, Version
from stampsync.ledger.arrivals import Arrival, pack
from stampsync.plugin import (
    Absent,
    Claim,
    Destination,
    NameTaken,
    NotReady,
    Payload,
    Replies,
    Source,
    StampsyncError,
    Store,
    Unreachable,
    explain,
    new_hideout,
)

if TYPE_CHECKING:
    from stampsync.engine.move.checks import Checks

Reply = TypeVar("Reply")
_NAMING_ROUNDS = 8
LONG_FILE = 8 << 20
"""From this size on, a file reports progress, and can be interrupted."""


class Journal(Protocol):
    """The ledger, as one batch sees it. Each write is durable when it returns."""

    def intend(self, packed_arrivals: bytes) -> None: ...
    def record(self, packed_arrivals: bytes, still_intended: bytes | None) -> range: ...
    def removed(self, rows: Sequence[int]) -> None: ...
    def all_differ(self, name: str, newest: int, checksum: str) -> bool: ...
    def advanced(self, size: int) -> None:
        """Count progress through a long file, or raise to give it up."""


def transfer(
    route: Route, moves: Sequence[Move], journal: Journal, checks: "Checks | None" = None
) -> tuple[list[Result], StampsyncError | None]:
    """Give a result for each move, and the error if it is one that should stop the feed."""
    files = [_File(move) for move in moves]
    try:
        with route.source.as_source() as source, route.destination.as_destination(route.owner, len(moves)) as target:
            _Batch(route, files, source, target, journal, checks).run()
    except Exception as error:
        failed = Result("failed", explain(error))
        results = [failed if file.state < _State.RECORDED else file.result for file in files]
        return results, error if isinstance(error, StampsyncError) else Unreachable(explain(error))
    return [file.result for file in files], None


class _State(enum.IntEnum):
    WANTED = enum.auto()
    CLAIMED = enum.auto()
    STAGED = enum.auto()
    """Its copy is verified, and has no name yet."""
    STORED = enum.auto()
    """The archive has its bytes under their final name, or it is a reject to delete."""
    RECORDED = enum.auto()
    """The ledger has it, so its source may go."""
    ENDED = enum.auto()
    """It has gone or was given up, and `result` says why."""


class _File:
    """`claim` is set from CLAIMED on, `staged` while STAGED, `arrival` from STAGED on, and `row` once RECORDED."""

    __slots__ = ("arrival", "claim", "move", "result", "row", "staged", "state")
    claim: Claim
    staged: Any
    arrival: Arrival
    row: int

    def __init__(self, move: Move) -> None:
        self.move, self.state, self.result = move, _State.WANTED, RECORDED


class _Batch:
    """It alone changes its files' states."""

    def __init__(
        self,
        route: Route,
        files: list[_File],
        source: Source,
        target: Destination,
        journal: Journal,
        checks: "Checks | None",
    ) -> None:
        self._route, self._files, self._source, self._target, self._journal = route, files, source, target, journal
        self._archive, self._checks = Archive(route.destination, journal.all_differ), checks
        self._hideouts: dict[dt.date, str] = {}
        self._named: list[Arrival] = []
        self._in_doubt: list[Arrival] = []

    def run(self) -> None:
        try:
            wanted = [(file.move.entry, self._hideout(file.move)) for file in self._files]
            self._each(self._stage, self._files, self._source.claim_all(wanted))
            self._source.flush()  # A claim that a power cut took back would forget its date.
            self._target.flush()
            self._publish_all()
            self._target.flush()
            self._record()
        except BaseException as error:
            for file in self._files:
                if file.state < _State.RECORDED:
                    self._give_up(file, Result("failed", explain(error)))
            raise
        self._remove_all([file for file in self._in(_State.RECORDED) if self._may_go(file)])

    def _in(self, state: _State) -> list[_File]:
        return [file for file in self._files if file.state is state]

    def _each(
        self, action: Callable[[_File, Callable[[], Reply]], None], files: list[_File], replies: Replies[Reply]
    ) -> None:
        """Act on a store's reply for each file. One that fails goes back, and the rest go on."""
        with contextlib.closing(replies):
            for file, reply in zip(files, replies, strict=True):
                try:
                    action(file, reply)
                except Exception as error:
                    self._give_up(file, result_of(error))
                    if isinstance(error, Unreachable):
                        raise

    def _stage(self, file: _File, claimed: Callable[[], Claim]) -> None:
        move, algorithm = file.move, self._route.algorithm
        try:
            file.claim, file.state = claimed(), _State.CLAIMED
        except Absent:
            file.state, file.result = _State.ENDED, Result("gone")
            return
        version, checksum = versions.first_version(move), ""
        if move.past and self._was_dealt_with(file):
            return
        repeat = None
        if version.is_stored or (move.past and (move.past.same_sending or move.past.must_wait)):
            checksum = self._payload(file, algorithm).drain()
            version = (repeat := versions.find_repeat(move, checksum, self._archive)) or version
        if not version.is_stored:
            checksum = self._copy(file, version.path if repeat else self._likely_path(move, version), checksum)
            if move.past and not repeat:
                version = versions.choose_version(move, checksum, self._archive, adds=self._route.adds)
        self._settle_on(file, version, checksum)

    def _was_dealt_with(self, file: _File) -> bool:
        move, earlier = file.move, file.move.past and file.move.past.unremoved
        if not earlier or not versions.is_unchanged(move, lambda algorithm: self._payload(file, algorithm).drain()):
            return False
        if not self._keeps(move):
            if not self._archive.holds(earlier.path, earlier.size, earlier.checksum):
                return False
            self._rely_on(file, earlier.path)
        file.state, file.row = _State.STORED, earlier.id
        file.result = Result("unchanged" if self._keeps(move) else "finished")
        return True

    def _likely_path(self, move: Move, first: Version) -> str:
        """An upload in parts is tied to its name, and the first version's may be free while a later one exists."""
        if not move.past or move.entry.size < LONG_FILE:
            return first.path
        newest = max(versions.newest_version(move, self._archive), move.past.reserved_version)
        return first._replace(number=newest + 1).path

    def _copy(self, file: _File, path: str, known_checksum: str) -> str:
        payload = self._payload(file, self._route.algorithm, check_format=self._route.check_format)
        if self._checks and not (file.move.rejection or file.move.repair):
            with self._checks.passed(file.move, payload, lambda: self._journal.advanced(0)) as payload:
                file.staged, file.state = self._target.stage(path, payload), _State.STAGED
        else:
            staged = self._target.adopt(file.claim, payload)
            file.staged, file.state = self._target.stage(path, payload) if staged is None else staged, _State.STAGED
        if not payload.checksum:
            raise StampsyncError("the destination's backend did not take the whole file")
        if known_checksum and payload.checksum != known_checksum:
            raise NotReady("it changed while it was read")
        return payload.checksum

    def _settle_on(self, file: _File, version: Version, checksum: str) -> None:
        file.arrival = versions.arrival_of(file.move, version, checksum, hidden=bool(file.claim.hidden_at))
        if version.is_stored:
            if version.name:
                self._rely_on(file, version.path)
            self._discard(file)
            file.state = _State.STORED

    def _rely_on(self, file: _File, path: str) -> None:
        """Prepare to remove a source on the strength of a copy that was there already."""
        would_go = not file.claim.hidden_at and (file.move.repair or not self._keeps(file.move))
        if would_go and is_same_object(file.move.entry, self._route.destination, path):
            raise StampsyncError("it is its own copy: the source and the destination are one place")
        self._target.secure(path)  # Whoever put it there may never have flushed it.

    def _publish_all(self) -> None:
        """A name that turns out to be taken is chosen again, under a new intent."""
        for _ in range(_NAMING_ROUNDS):
            if not (unnamed := self._in(_State.STAGED)):
                return
            self._journal.intend(pack([*self._named, *self._in_doubt, *(file.arrival for file in unnamed)]))
            copies = [(file.staged, file.arrival.path) for file in unnamed]
            self._each(self._publish, unnamed, self._target.publish_all(copies))
        for file in self._in(_State.STAGED):
            self._give_up(file, Result("failed", f"another program keeps taking the names of {file.move.name}"))

    def _publish(self, file: _File, published: Callable[[], None]) -> None:
        arrival = file.arrival
        try:
            try:
                published()
            except NameTaken:
                if self._route.if_taken != "replace":
                    raise
                _replace(self._route.destination, self._target, file.staged, arrival.path)
        except NameTaken:
            if self._route.if_taken != "version":
                self._give_up(file, Result("taken", "the name is in use"))
                return
            if arrival.outcome == "repeated":
                raise NotReady("another run has just restored its copy") from None
            adds, taken = self._route.adds, arrival.version
            version = versions.choose_version(file.move, arrival.checksum, self._archive, adds=adds, taken=taken)
            self._settle_on(file, version, arrival.checksum)
        except Exception:  # It may have got its name all the same, so its intent stays open.
            self._in_doubt.append(arrival)
            raise
        else:
            self._named.append(arrival)
            file.state = _State.STORED

    def _record(self) -> None:
        stored = self._in(_State.STORED)
        new = [file for file in stored if file.result is RECORDED]
        rows = self._journal.record(
            pack([file.arrival for file in new]), pack(self._in_doubt) if self._in_doubt else None
        )
        for file, row in zip(new, rows, strict=True):
            file.row = row
        for file in stored:
            file.state = _State.RECORDED

    def _remove_all(self, files: list[_File]) -> None:
        if not files:
            return
        removed, outage = [], None
        with contextlib.closing(self._source.remove_all([file.claim for file in files])) as replies:
            for file, remove in zip(files, replies, strict=True):
                try:
                    if outage:  # Each further try would wait out the same timeout.
                        raise outage
                    remove()
                    removed.append(file.row)
                except NotReady as error:
                    self._release(file, Result(file.result.outcome, f"{error}, so it is a new arrival", "waiting"))
                except Exception as error:
                    reason = f"the source could not be removed: {explain(error)}"
                    file.result = Result(file.result.outcome, reason, "failed")
                    outage = error if isinstance(error, Unreachable) else None
        if removed:
            self._source.flush()  # A claim that came back after a later version would pass for the latest.
            self._journal.removed(removed)

    def _give_up(self, file: _File, result: Result) -> None:
        self._discard(file)
        move = file.move
        if move.past and move.past.unremoved and move.is_claimed and result.outcome != "waiting":
            file.result = replace(result, still_hidden=True)  # Put back, it would be delivered under another date.
        elif file.state is _State.WANTED:
            file.result = result
        else:
            self._release(file, result)
        file.state = _State.ENDED

    def _release(self, file: _File, result: Result) -> None:
        try:
            self._source.release(file.claim)
            file.result = result
        except Exception as error:
            reason = f"{result.reason}; it stays at {file.claim.hidden_at}, because {explain(error)}"
            file.result = replace(result, reason=reason, still_hidden=True)

    def _discard(self, file: _File) -> None:
        if file.state is _State.STAGED:
            with contextlib.suppress(Exception):  # The next sweep takes it.
                self._target.discard(file.staged)

    def _keeps(self, move: Move) -> bool:
        return bool(move.repair and move.repair.row) or (self._route.keep_source and not move.rejection)

    def _may_go(self, file: _File) -> bool:
        return not self._keeps(file.move) and not (file.move.lingers and file.claim.hidden_at)

    def _hideout(self, move: Move) -> str | None:
        if self._keeps(move):
            return None
        return self._hideouts.get(move.date) or self._hideouts.setdefault(move.date, new_hideout(move.date))

    def _payload(self, file: _File, algorithm: str, *, check_format: bool = False) -> Payload:
        entry, chunks = file.move.entry, self._source.read_claimed(file.claim)
        if entry.size >= LONG_FILE:
            chunks = self._reporting(chunks)
        if file.move.must_match:
            chunks = matching(chunks, file.move.must_match)
        if check_format and formats.can_check(entry.path) and not (file.move.rejection or file.move.repair):
            # The inner payload tells a connection that ends early from a file that does.
            chunks = formats.checked(entry.path, iter(Payload(chunks, entry.size, "xxh128")))
        mode = self._route.mode or (entry.mode and entry.mode & ~stat.S_IWOTH)
        return Payload(chunks, entry.size, algorithm, entry.modified_ns, mode)

    def _reporting(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._journal.advanced(len(chunk))
            yield chunk


def _replace(store: Store, target: Destination, staged: Any, path: str) -> None:
    """Where that cannot be done in one step, the name is free for a moment. It never shows a part."""
    if target.replace(staged, path):
        return
    if old := store.stat(path):
        with store.as_source() as source, contextlib.suppress(Absent):
            source.remove(source.claim(old, None))
    target.publish(staged, path)
