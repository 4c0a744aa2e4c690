"""Whether a file has been left alone for long enough."""

import time
from collections.abc import Container

from stampsync.plugin import Entry

SETTLE_SEEN, SETTLE_BLIND = 5.0, 60.0
"""Seconds, where a writer would be noticed, and where it would not."""


class Settling:
    """It outlives a pass, because a store without a trustworthy clock is judged by watching."""

    def __init__(self, settle: float | None) -> None:
        self._settle = settle
        self._first_seen: dict[str, tuple[tuple[str, int | None], float]] = {}
        self._watched: set[str] = set()
        self.being_written: Container[str] = ()
        """Paths that a watcher saw written to, and not yet closed."""

    def follow(self, being_written: Container[str]) -> None:
        self.being_written = being_written

    def period(self, entry: Entry) -> float:
        if self._settle is not None:
            return self._settle
        return SETTLE_SEEN if entry.sees_writers else SETTLE_BLIND

    def remaining(self, entry: Entry) -> float:
        """Give the seconds that are still to wait. The mtime is never used: senders set it as they like."""
        if not (period := self.period(entry)):
            return 0
        if entry.changed_ns is not None and (age := time.time() - entry.changed_ns / 1e9) >= 0:
            return period - age
        self._watched.add(entry.path)
        version, seen = (entry.identity, entry.changed_ns), self._first_seen.get(entry.path)
        if seen is None or seen[0] != version:
            seen = self._first_seen[entry.path] = (version, time.monotonic())
        return period - (time.monotonic() - seen[1])

    def forget_absent(self) -> None:
        """Call it after each full pass."""
        self._first_seen = {path: self._first_seen[path] for path in self._watched}
        self._watched = set()
