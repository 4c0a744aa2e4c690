"""Bounds on waiting: noticing work that has stalled, and letting other feeds past it."""

import contextlib
import math
import resource
import threading
import time
from collections.abc import Iterator

from msgspec import Struct

from stampsync.local.lock import Stopped
from stampsync.plugin import StampsyncError

_USUAL_AT_ONCE, _MOST_AT_ONCE, _DESCRIPTORS_EACH = 4, 64, 96
_TICK, _LONGEST_STANDSTILL = 0.2, 5.0


class Progress:
    """A call that is stuck in the kernel cannot be interrupted, but another thread can see that it is not returning."""

    def __init__(self, patience: float) -> None:
        self._patience, self._deadline = patience, math.inf
        self.waiting_for = ""
        self.last_beat = time.monotonic()

    @property
    def is_stalled(self) -> bool:
        return time.monotonic() > self._deadline

    @property
    def is_working(self) -> bool:
        return self._deadline < math.inf

    @property
    def complaint(self) -> str:
        return f"{self.waiting_for} gave no answer for {self._patience:g} s; `patience` allows more"

    def beat(self, waiting_for: str = "", extra_seconds: float = 0) -> None:
        """Say that work goes on. `extra_seconds` is for a long read or flush that cannot say so meanwhile."""
        self.last_beat, self.waiting_for = time.monotonic(), waiting_for or self.waiting_for
        if self.is_working:
            self._deadline = max(self._deadline, self.last_beat + self._patience + extra_seconds)

    @contextlib.contextmanager
    def watched(self, is_watched: bool = True) -> Iterator[None]:
        """Without `is_watched`, the wait inside has a bound of its own."""
        was_watched = self.is_working
        self._watch(is_watched)
        try:
            yield
        finally:
            self._watch(was_watched)

    def _watch(self, is_watched: bool) -> None:
        self.last_beat = time.monotonic()
        self._deadline = self.last_beat + self._patience if is_watched else math.inf


class Activity:
    """Tells from the process's CPU time whether the feeds that are at work are only waiting."""

    def __init__(self) -> None:
        self._looked, self._used = time.monotonic(), time.process_time()
        self._last_start = self._looked

    @property
    def since_look(self) -> float:
        return time.monotonic() - self._looked

    @property
    def since_start(self) -> float:
        return time.monotonic() - self._last_start

    def note_start(self) -> None:
        """Say that a feed has had its turn to begin."""
        self._last_start = time.monotonic()

    def was_idle(self) -> bool:
        """Of the time since it was last asked."""
        seconds, used = self.since_look, self._used
        self._looked, self._used = time.monotonic(), time.process_time()
        return self._used - used < seconds / 2


class _Visitor(Struct, eq=False):
    place: str
    progress: Progress
    admitted: threading.Event

    def overlaps(self, other: "_Visitor") -> bool:
        return bool(self.place) and (self.place.startswith(other.place) or other.place.startswith(self.place))


class Gate:
    """Lets a few feeds work at once, to bound memory and descriptors, and more while those are only waiting."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inside: list[_Visitor] = []
        self._outside: list[_Visitor] = []
        self._room = _USUAL_AT_ONCE
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._most = max(_USUAL_AT_ONCE, min(_MOST_AT_ONCE, descriptors // _DESCRIPTORS_EACH))
        self._activity = Activity()

    @contextlib.contextmanager
    def enter(self, stop: threading.Event, progress: Progress, source: str = "") -> Iterator[None]:
        """Feeds whose sources are nested go in turn."""
        visitor = _Visitor(source and f"{source.rstrip('/')}/", progress, threading.Event())
        try:
            with self._lock:
                self._outside.append(visitor)
                self._admit()
            with progress.watched(False):
                while not visitor.admitted.wait(_TICK):
                    if stop.is_set():
                        raise Stopped("the run was stopped")
                    self._look_around(visitor)
            yield
        finally:
            with self._lock:
                (self._inside if visitor.admitted.is_set() else self._outside).remove(visitor)
                self._admit()

    def _admit(self) -> None:
        room = self._room - sum(not one.progress.is_stalled for one in self._inside)
        free = (one for one in list(self._outside) if not any(map(one.overlaps, self._inside)))
        while room > 0 and (visitor := next(free, None)):
            self._outside.remove(visitor)
            self._inside.append(visitor)
            visitor.admitted.set()
            self._activity.note_start()
            room -= 1

    def _look_around(self, visitor: _Visitor) -> None:
        with self._lock:
            for other in self._inside:
                if other.progress.is_stalled and other.overlaps(visitor):
                    raise StampsyncError(f"another feed has its source, and {other.progress.complaint}")
            if self._activity.since_look >= _TICK:
                is_idle, is_stuck = self._activity.was_idle(), self._activity.since_start > _LONGEST_STANDSTILL
                room = 2 * self._room if is_idle else len(self._inside) + 1 if is_stuck else self._room // 2
                self._room = max(_USUAL_AT_ONCE, min(room, self._most))
                self._admit()
