"""What `transfer` would do with each file, found out by reading only."""

import collections
from collections.abc import Iterator

from msgspec.structs import asdict, replace

from stampsync.engine.move import formats, versions
from stampsync.engine.move.moves import RECORDED, Move, Result, result_of
from stampsync.engine.move.naming import with_history
from stampsync.engine.move.pool import Batch
from stampsync.engine.move.recorder import Recorder
from stampsync.ledger.arrivals import Arrival, Recorded
from stampsync.plugin import Entry, StampsyncError, Store, Unreachable, checksum_of


class _ImaginedArchive(versions.Archive):
    """The destination with what this dry run would have put there."""

    def __init__(self, store: Store, source: Store) -> None:
        super().__init__(store)
        self._source = source
        self._added: dict[str, Entry] = {}

    def add(self, path: str, original: Entry) -> None:
        self._added[path] = original

    def find(self, path: str) -> Entry | None:
        return self._added.get(path) or super().find(path)

    def read(self, path: str) -> Iterator[bytes]:
        return self._source.read(self._added[path].path) if path in self._added else super().read(path)


class DryRun:
    """It stands in for a `Pool`."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._route = recorder, recorder.route
        self._archive = _ImaginedArchive(self._route.destination, self._route.source)
        self._ended: list[Batch] = []

    def is_busy_with(self, name: str | None) -> bool:
        return False

    def has(self, name: str) -> bool:
        return self._archive.find(name) is not None

    def add(self, move: Move) -> bool:
        try:
            (move,) = with_history(self._recorder.catalog, self._route.destination, [move])
            predicted = self._predict(move)
        except Unreachable:
            raise
        except (StampsyncError, OSError) as error:
            predicted = result_of(error)
        result, arrivals = (predicted, []) if isinstance(predicted, Result) else (RECORDED, [predicted])
        self._ended.append(Batch(self._recorder, [move], [result], arrivals))
        return True

    def send(self) -> Iterator[Batch]:
        ended, self._ended = self._ended, []
        return iter(ended)

    finish = send

    def drop_unsent(self) -> None: ...

    def _predict(self, move: Move) -> Result | Arrival:
        route, archive = self._route, self._archive

        def hash_with(algorithm: str) -> str:
            return checksum_of(route.source.read(move.entry.path), algorithm)

        if route.source.removes_what_is_read:  # Reading would take it from the sender's mailbox.
            return self._pretend(move, versions.first_version(move), "")
        if versions.is_unchanged(move, hash_with):
            return Result("unchanged" if route.keep_source and not move.rejection else "finished")
        if route.check_format and not move.rejection and formats.can_check(move.path):
            collections.deque(formats.checked(move.path, route.source.read(move.entry.path)), maxlen=0)
        version, checksum = versions.first_version(move), ""
        taken = int(version.name is not None and archive.find(version.name) is not None)
        if version.name and (move.past or taken):
            checksum = hash_with(route.algorithm)
            repeat = versions.find_repeat(move, checksum, archive)
            version = repeat or versions.choose_version(move, checksum, archive, adds=route.adds, taken=taken)
        return self._pretend(move, version, checksum)

    def _pretend(self, move: Move, version: versions.Version, checksum: str) -> Arrival:
        arrival = versions.arrival_of(move, version, checksum, hidden=False)
        if not version.is_stored:
            self._archive.add(version.path, move.entry)
        self._recorder.catalog.pretend(Recorded(**asdict(arrival), route=self._recorder.id))
        unrun = self._recorder.feed.contents.check_names
        if unrun and not (version.is_stored or arrival.reason):
            return replace(arrival, reason=f"if it passes the checks that a dry run does not run: {', '.join(unrun)}")
        return arrival
