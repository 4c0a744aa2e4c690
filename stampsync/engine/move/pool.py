"""Gathers moves into batches, and runs several batches at once."""

import contextlib
import queue
import threading
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Self

from msgspec import Struct

from stampsync.engine.move.moves import Move, Result
from stampsync.engine.move.naming import with_history
from stampsync.engine.move.recorder import BatchJournal, Recorder
from stampsync.engine.move.transfer import LONG_FILE, transfer
from stampsync.engine.move.workers import Workers
from stampsync.ledger.arrivals import Arrival
from stampsync.local import LocalStore

if TYPE_CHECKING:
    from stampsync.engine.move.checks import Checks

_LONGEST_GATHERING = 1.0
_MOST_CHECKED = 32
_WORTH_A_PROCESS = 500
"""Files in a batch."""


class Batch(Struct, frozen=True):
    """One that has ended. If it never began, it has no results."""

    recorder: Recorder
    moves: Sequence[Move]
    results: Sequence[Result] = ()
    recorded: Sequence[Arrival] = ()
    error: BaseException | None = None


class Pool:
    """`send` and `finish` yield the batches that have ended meanwhile."""

    def __init__(self, recorder: Recorder, locks: Sequence[int], checks: "Checks | None" = None) -> None:
        stores = (recorder.route.source, recorder.route.destination)
        remote = [store.workers for store in stores if not store.local_path]
        self._size = recorder.run.config.workers or min(remote or [LocalStore.workers])
        self._most_files = min(store.batch_files for store in stores)
        self._most_bytes = min(store.batch_bytes for store in stores)
        self._may_spawn = not checks and self._size > 1 and all(type(store) is LocalStore for store in stores)
        self._recorder, self._locks, self._checks = recorder, locks, checks
        self._batches = 0
        self._gathered: list[Move] = []
        self._gathered_size, self._gathering_since = 0, 0.0
        self._busy_names: set[str | None] = set()
        self._running = 0
        self._workers: Workers | None = None
        self._threads: list[threading.Thread] = []
        self._to_do: queue.SimpleQueue[list[Move] | None] = queue.SimpleQueue()
        self._ended: queue.SimpleQueue[Batch] = queue.SimpleQueue()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for _thread in self._threads:
            self._to_do.put(None)
        for thread in self._threads:
            thread.join()
        if self._workers:
            self._workers.close()

    def is_busy_with(self, name: str | None) -> bool:
        """Two arrivals for one name must go in turn, or the older could become the higher version."""
        return name is not None and name in self._busy_names

    def has(self, name: str) -> bool:
        """Tell whether the destination has a name, or is about to."""
        return name in self._busy_names or self._recorder.route.destination.stat(name) is not None

    def add(self, move: Move) -> bool:
        """Tell whether the batch is now ready to `send`."""
        if not self._gathered:
            self._gathering_since = time.monotonic()
        self._gathered.append(move)
        self._gathered_size += move.entry.size
        self._busy_names.add(move.name)
        full = len(self._gathered) >= self._batch_files or self._gathered_size >= self._most_bytes
        return full or time.monotonic() - self._gathering_since > _LONGEST_GATHERING

    def send(self) -> Iterator[Batch]:
        if moves := self._take():
            # A lone batch would be done before the processes had started.
            if self._may_spawn and len(moves) >= _WORTH_A_PROCESS and self._batches > 1:
                self._may_spawn = False
                with contextlib.suppress(OSError):  # Out of processes or memory; the threads can do it all.
                    self._workers = Workers(self._size, self._locks)
            self._to_do.put(moves)
            if len(self._threads) < min(self._size, self._running):
                self._threads.append(threading.Thread(target=self._work, name="stampsync-batch", daemon=True))
                self._threads[-1].start()
        while self._running > self._size or not self._ended.empty():
            yield self._collect()

    def finish(self) -> Iterator[Batch]:
        if not self._threads and (moves := self._take()):
            self._ended.put(self._transfer(moves))  # One batch needs no thread.
        yield from self.send()
        while self._running:
            yield self._collect()

    def drop_unsent(self) -> None:
        self._gathered, self._gathered_size = [], 0

    @property
    def _batch_files(self) -> int:
        """A batch's files are checked in turn, so the first few go alone, and side by side."""
        if not self._checks:
            return self._most_files
        return min(self._most_files, _MOST_CHECKED, 1 + self._batches // (4 * self._size))

    def _take(self) -> list[Move]:
        if moves := self._gathered:
            self._running, self._batches = self._running + 1, self._batches + 1
            self._recorder.run.observer.planned(self._gathered_size)
        self.drop_unsent()
        return moves

    def _collect(self) -> Batch:
        batch = self._ended.get()
        self._running -= 1
        self._busy_names.difference_update([move.name for move in batch.moves])
        return batch

    def _work(self) -> None:
        while moves := self._to_do.get():
            self._ended.put(self._transfer(moves))

    def _transfer(self, moves: Sequence[Move]) -> Batch:
        recorder, journal = self._recorder, BatchJournal(self._recorder)
        try:
            recorder.begin_batch(moves)
            moves = with_history(recorder.catalog, recorder.route.destination, moves)
            if self._workers and sum(move.entry.size for move in moves) < len(moves) * LONG_FILE // 16:
                results, error = self._workers.transfer(recorder.route, moves, journal)
            else:
                results, error = transfer(recorder.route, moves, journal, self._checks)
            return Batch(recorder, moves, results, journal.recorded, error)
        except BaseException as error:  # It is raised again on the feed's own thread.
            return Batch(recorder, moves, error=error)
        finally:
            recorder.run.observer.advanced(sum(size for move in moves if (size := move.entry.size) < LONG_FILE))
