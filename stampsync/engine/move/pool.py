"""Gathers moves into batches, and runs several batches at once."""

import queue
import threading
import time
from collections.abc import Iterator
from typing import Self

from msgspec import Struct

from stampsync.engine.move.moves import Move, Result
from stampsync.engine.move.recorder import BatchJournal, Recorder
from stampsync.engine.move.transfer import LONG_FILE, transfer
from stampsync.engine.move.worker import Worker
from stampsync.local import LocalStore

_LONGEST_GATHERING = 1.0
_WORTH_A_PROCESS = 500
"""Files in a batch."""


class Batch(Struct):
    recorder: Recorder
    opened: float
    moves: list[Move] = []
    size: int = 0
    results: list[Result] = []
    error: BaseException | None = None


class Pool:
    """`send` and `finish` yield the batches that have ended meanwhile."""

    def __init__(self, recorder: Recorder, lock: int) -> None:
        stores = (recorder.route.source, recorder.route.destination)
        remote = [store.workers for store in stores if not store.local_path]
        self._size = recorder.run.config.workers or min(remote or [LocalStore.workers])
        self._most_files = min(store.batch_files for store in stores)
        self._most_bytes = min(store.batch_bytes for store in stores)
        self._may_spawn = self._size > 1 and all(type(store) is LocalStore for store in stores)
        self._recorder, self._lock = recorder, lock
        self._gathering: Batch | None = None
        self._busy_names: set[str | None] = set()
        self._running = 0
        self._threads: list[threading.Thread] = []
        self._to_do: queue.SimpleQueue[Batch | None] = queue.SimpleQueue()
        self._ended: queue.SimpleQueue[Batch] = queue.SimpleQueue()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for _thread in self._threads:
            self._to_do.put(None)
        for thread in self._threads:
            thread.join()

    def is_busy_with(self, name: str | None) -> bool:
        """Two arrivals for one name must go in turn, or the older could become the higher version."""
        return name is not None and name in self._busy_names

    def add(self, move: Move) -> bool:
        """Tell whether the batch is now ready to `send`."""
        batch = self._gathering = self._gathering or Batch(self._recorder, time.monotonic())
        batch.moves.append(move)
        batch.size += move.entry.size
        self._busy_names.add(move.name)
        full = len(batch.moves) >= self._most_files or batch.size >= self._most_bytes
        return full or time.monotonic() - batch.opened > _LONGEST_GATHERING

    def send(self) -> Iterator[Batch]:
        if batch := self._take():
            self._to_do.put(batch)
            if len(self._threads) < min(self._size, self._running):
                self._threads.append(threading.Thread(target=self._work, name="stampsync-batch"))
                self._threads[-1].start()
        while self._running > self._size or not self._ended.empty():
            yield self._collect()

    def finish(self) -> Iterator[Batch]:
        if not self._threads and (batch := self._take()):
            self._run(batch, None)  # One batch needs no thread.
        yield from self.send()
        while self._running:
            yield self._collect()

    def drop_unsent(self) -> None:
        self._gathering = None

    def _take(self) -> Batch | None:
        batch, self._gathering = self._gathering, None
        if batch:
            self._running += 1
            self._recorder.run.observer.planned(batch.size)
        return batch

    def _collect(self) -> Batch:
        batch = self._ended.get()
        self._running -= 1
        self._busy_names.difference_update([move.name for move in batch.moves])
        return batch

    def _work(self) -> None:
        worker = None
        try:
            while batch := self._to_do.get():
                if self._may_spawn and not worker and len(batch.moves) >= _WORTH_A_PROCESS:
                    try:
                        worker = Worker([self._lock])
                    except OSError:  # Out of processes or memory; the threads can do it all.
                        self._may_spawn = False
                self._run(batch, worker if batch.size < len(batch.moves) * LONG_FILE // 16 else None)
        finally:
            if worker:
                worker.close()

    def _run(self, batch: Batch, worker: Worker | None) -> None:
        recorder = self._recorder
        try:
            recorder.look_up_names(batch.moves)
            batch.results, batch.error = (worker.transfer if worker else transfer)(
                recorder.route, batch.moves, BatchJournal(recorder)
            )
        except BaseException as error:  # It is raised again on the main thread.
            batch.error = error
        recorder.run.observer.advanced(sum(size for move in batch.moves if (size := move.entry.size) < LONG_FILE))
        self._ended.put(batch)
