"""A step's output on its way to a store, by the transfer that moves a feed's files."""

import contextlib
import datetime as dt
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn

from stampsync.catalog.locations import located
from stampsync.catalog.reachable import remember_mount, require_mounted
from stampsync.config import Feed
from stampsync.engine.context import Run
from stampsync.engine.move.moves import Move, Route
from stampsync.engine.move.transfer import transfer
from stampsync.ledger.arrivals import unpack
from stampsync.local.lock import short_id
from stampsync.plugin import Backend, Claim, Entry, NameTaken, NotReady, Sender, StampsyncError, Store


@contextlib.contextmanager
def open_sender(run: Run, feed: Feed, step: str, date: dt.date, store: Store) -> Iterator[Sender]:
    """Call it under the lock of the feed's steps, so that the sweeps meet nothing that is in use."""
    owner = short_id(f"{feed.destination.location} {feed.name} {step}")
    require_mounted(run.ledger, store)
    with contextlib.closing(store):
        store.sweep(owner)
        try:
            yield _Sender(run, feed, date, store, owner)
        finally:
            with contextlib.suppress(StampsyncError, OSError):  # The next sender sweeps again, and reports it.
                store.sweep(owner)


class _Sender(Sender):
    def __init__(self, run: Run, feed: Feed, date: dt.date, store: Store, owner: str) -> None:
        self._run, self._feed, self._date, self._store, self._owner = run, feed, date, store, owner

    def send(
        self,
        path: str,
        chunks: Iterator[bytes],
        size: int,
        *,
        replace: bool = False,
        mode: int | None = None,
        on_intent: Callable[[str | None], None] = lambda checksum: None,
    ) -> None:
        route = Route(
            *(_Stream(chunks), self._store, self._owner, self._feed.checksum, None),
            keep_source=True,
            adds=False,
            check_format=False,
            if_taken="replace" if replace else "wait",
        )
        move = Move(Entry(path, "file", size, time.time_ns(), mode=mode), path, self._date, {}, path)
        journal = _Journal(self._run, on_intent)
        (result,), outage = transfer(route, [move], journal)
        if outage:
            raise outage
        if result.outcome == "recorded":
            remember_mount(self._run.ledger, self._store)
            return
        # The store answered with a refusal. After an error, the file may have got its name all the same.
        if journal.has_intended and (result.outcome == "taken" or not self._store.stat(path)):
            on_intent(None)
        kind = NameTaken if result.outcome == "taken" else StampsyncError
        raise kind(f"{located(self._store, path)}: {result.reason}")

    def remove(self, entry: Entry) -> None:
        with self._store.as_source() as source:
            source.remove(source.claim(entry, None))
            source.flush()


class _Stream(Backend):
    """A source of one file, which is read once and kept."""

    location = "a step's output"

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks

    def read_claimed(self, claim: Claim) -> Iterator[bytes]:
        return self._chunks

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise StampsyncError("a step's output can only be read")

    list = stat = read = remove = stage = publish = discard = _refuse


class _Journal:
    """An output is no arrival, so the step keeps its own record of it."""

    def __init__(self, run: Run, on_intent: Callable[[str | None], None]) -> None:
        self._run, self._on_intent, self.has_intended = run, on_intent, False

    def intend(self, packed_arrivals: bytes) -> None:
        (arrival,) = unpack(packed_arrivals)
        self._on_intent(arrival.checksum)
        self.has_intended = True

    def record(self, packed_arrivals: bytes, still_intended: bytes | None) -> range:
        return range(len(unpack(packed_arrivals)))

    def removed(self, rows: Sequence[int]) -> None: ...

    def all_differ(self, name: str, newest: int, checksum: str) -> bool:
        return False

    def advanced(self, size: int) -> None:
        if self._run.stop.is_set():
            raise NotReady("the run was stopped")
