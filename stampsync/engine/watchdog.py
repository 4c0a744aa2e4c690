"""`patience` for the commands that do one thing at a time."""

import threading
from collections.abc import Callable, Iterable, Iterator
from typing import NoReturn

from stampsync.engine.threads import FeedThreads, Item
from stampsync.engine.waits import Progress
from stampsync.local.lock import Stopped
from stampsync.plugin import Unreachable


class Stalled(Unreachable):
    """A thread is still in a call that has not returned, and Python's own exit may wait for it."""


class Watchdog:
    """Does work on another thread, which is left behind if it stalls. After an error it is of no further use."""

    def __init__(self, patience: float, stop: threading.Event | None = None) -> None:
        self.progress, self.stop = Progress(patience), stop or threading.Event()
        self.has_stuck_threads = False

    def beat(self, place: str = "") -> None:
        """The work calls this before it asks a place."""
        if self.stop.is_set():
            raise Stopped("it was stopped")
        self.progress.beat(place)

    def each(self, items: Iterable[Item]) -> Iterator[Item]:
        def watched() -> Iterator[Item]:
            with self.progress.watched():
                for item in items:
                    self.progress.beat()
                    yield item

        def give_up(progress: Progress) -> NoReturn:
            self.stop.set()  # Or else the work would go on unseen, once it comes free.
            raise Stalled(progress.complaint)

        threads = FeedThreads[Item](self.stop)
        threads.start(watched(), self.progress)
        try:
            yield from threads.events(give_up)
        finally:
            self.has_stuck_threads |= threads.left_behind
        if threads.left_behind:
            raise Stalled(f"it was stopped while it waited for {self.progress.waiting_for}")

    def call(self, work: Callable[[], Item]) -> Item:
        for result in list(self.each(one() for one in [work])):
            return result
        raise Stopped("it was stopped")
