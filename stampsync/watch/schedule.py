"""When to look at what."""

import math
import threading
import time
from collections.abc import Collection, Iterable, Mapping

_MOST_PATHS = 10_000
"""Past this, one full scan is cheaper than a look at each."""
_GRID = 0.25
"""Seconds. Files that settle at nearly the same time share a pass."""


class Backoff:
    def __init__(self, longest: float) -> None:
        self._longest, self._next = longest, 1.0

    def delay(self) -> float:
        delay, self._next = self._next, min(self._next * 2, self._longest)
        return delay

    def reset(self) -> None:
        self._next = 1.0


class Gathering:
    """Work that is done again for all of a date's files rests between turns, so that arrivals share one."""

    RESTS, LONGEST = 4, 5.0

    def __init__(self) -> None:
        self._last = 0.0

    def rest_after(self, seconds: float) -> float:
        """One long turn, as at the start, does not show that the next will be long."""
        usual, self._last = min(seconds, self._last), seconds
        return min(self.RESTS * usual, self.LONGEST)


class Schedule:
    """Any thread may add to it. The path "" stands for everything."""

    def __init__(self) -> None:
        self._due: dict[str, float] = {"": 0}
        self._held: set[str] = set()
        self._soonest = 0.0
        self._changed = threading.Condition()

    def look(self, path: str = "", seconds: float = 0) -> None:
        self._add(path, time.monotonic() + seconds)

    def look_again(self, delays: Mapping[str, float]) -> None:
        now = time.monotonic()
        for path, seconds in delays.items():
            self._add(path, math.ceil((now + seconds) / _GRID) * _GRID)

    def hold(self, paths: Collection[str], seconds: float) -> None:
        """Look after so many seconds and no sooner: putting a failed file back is itself an event."""
        with self._changed:
            self._held.update(paths)
            self._due.update(dict.fromkeys(paths, time.monotonic() + seconds))
            self._soonest = min(self._due.values(), default=math.inf)

    def take(self, patience: float) -> set[str]:
        """Wait until something is due, but no longer than `patience`, and give what is."""
        with self._changed:
            if (wait := min(self._soonest - time.monotonic(), patience)) > 0:
                self._changed.wait(wait)
            now = time.monotonic()
            if now < self._soonest:
                return set()
            due = {path for path, when in self._due.items() if when <= now}
            self._forget(list(self._due) if "" in due else due)
            return due

    def _add(self, path: str, when: float) -> None:
        with self._changed:
            if path in self._held:
                return
            if len(self._due) - len(self._held) > _MOST_PATHS and path not in self._due:
                path = ""
            if when < self._due.get(path, math.inf):
                self._due[path] = when
                if when < self._soonest:
                    self._soonest = when
                    self._changed.notify()

    def _forget(self, paths: Iterable[str]) -> None:
        for path in paths:
            del self._due[path]
            self._held.discard(path)
        self._soonest = min(self._due.values(), default=math.inf)
