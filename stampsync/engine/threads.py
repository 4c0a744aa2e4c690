"""Running several feeds side by side, for one reader of their events."""

import collections
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

from stampsync.engine.waits import Activity, Progress
from stampsync.local.lock import Stopped

Item = TypeVar("Item")
_MOST_UNREAD = 5000
_TICK = 0.05
GRACE = {True: 5.0, False: 3.0}
"""Seconds without progress after a stop, before a thread is left behind: one that is moving files, and any other."""


class FeedThreads(Generic[Item]):
    """Threads are added only while those that run are waiting: a thousand busy ones would slow each other down."""

    def __init__(self, stop: threading.Event) -> None:
        self._stop = stop
        self._changed = threading.Condition()
        self._unread: collections.deque[Item] = collections.deque()
        self._to_do: collections.deque[tuple[Iterable[Item], Progress]] = collections.deque()
        self._running: dict[threading.Thread, Progress] = {}
        self._error: BaseException | None = None
        self._stopped_at = 0.0
        self._activity = Activity()
        self.left_behind = False

    def start(self, events: Iterable[Item], progress: Progress) -> None:
        self._to_do.append((events, progress))

    def events(self, on_stall: Callable[[Progress], None]) -> Iterator[Item]:
        """Yield until all the work has ended or stalled. An error in one thread stops the rest, and is raised."""
        try:
            while self._running or self._unread or (self._to_do and not self._stop.is_set()):
                self._add_threads()
                yield from self._take()
                for progress in self._leave(lambda progress: progress.is_stalled and not self._unread):
                    on_stall(progress)
                self._leave_if_stopped()
        finally:
            if self._running:  # The reader has gone.
                self._stop.set()
            while self._running:
                self._take()
                self._leave_if_stopped()
        if self._error:
            raise self._error

    def _add_threads(self) -> None:
        is_waiting = self._activity.was_idle() or self._activity.since_start > _TICK
        with self._changed:
            for _ in range(max(len(self._running) * is_waiting, not self._running)):
                if self._to_do and not self._stop.is_set():
                    events, progress = self._next()
                    thread = threading.Thread(target=self._work, args=(events, progress), daemon=True)
                    self._running[thread] = progress
                    thread.start()

    def _next(self) -> tuple[Iterable[Item], Progress]:
        self._activity.note_start()
        return self._to_do.popleft()

    def _take(self) -> list[Item]:
        with self._changed:
            if self._running and len(self._unread) < _MOST_UNREAD:
                self._changed.wait(_TICK)  # A wake-up for each event would cost more than the event.
            events = [self._unread.popleft() for _ in range(len(self._unread))]
            self._changed.notify_all()
        return events

    def _leave_if_stopped(self) -> None:
        if self._stop.is_set():
            self._stopped_at = stopped_at = self._stopped_at or time.monotonic()
            self._leave(lambda progress: is_past_grace(progress, stopped_at))

    def _leave(self, is_hopeless: Callable[[Progress], bool]) -> list[Progress]:
        with self._changed:
            left = [thread for thread, progress in self._running.items() if is_hopeless(progress)]
            self.left_behind |= bool(left)
            return [self._running.pop(thread) for thread in left]

    def _work(self, events: Iterable[Item], progress: Progress) -> None:
        me = threading.current_thread()
        while True:
            try:
                self._hand_over(events, progress)
            except Stopped:
                pass
            except BaseException as error:
                self._error = self._error or error
                self._stop.set()
            with self._changed:
                if self._running.pop(me, None) is None or not self._to_do or self._stop.is_set():
                    self._changed.notify_all()
                    return
                events, progress = self._next()
                self._running[me] = progress

    def _hand_over(self, events: Iterable[Item], progress: Progress) -> None:
        for event in events:
            self._unread.append(event)  # A deque needs no lock, which would cost more than the event.
            if len(self._unread) >= _MOST_UNREAD:
                with self._changed, progress.watched(False):
                    while len(self._unread) >= _MOST_UNREAD and threading.current_thread() in self._running:
                        self._changed.notify_all()
                        self._changed.wait(_TICK)


def is_past_grace(progress: Progress, stopped_at: float) -> bool:
    return time.monotonic() > max(stopped_at, progress.last_beat) + GRACE[progress.is_working]
