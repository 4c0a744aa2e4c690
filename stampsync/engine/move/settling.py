"""Whether a file has been left alone for long enough."""

import time
from collections.abc import Container

from stampsync.engine.move.notes import SourceNotes
from stampsync.plugin import Entry

SETTLE_SEEN, SETTLE_BLIND = 5.0, 60.0
"""Seconds, where a writer would be noticed, and where it would not."""


class Settling:
    """It outlives a pass, because a store without a trustworthy clock is judged by watching."""

    def __init__(self, settle: float | None, first_seen: SourceNotes) -> None:
        self._settle, self._first_seen = settle, first_seen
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
        version, now = f"{entry.identity}@{entry.changed_ns}", time.time()
        seen = float(self._first_seen.get(entry.path, version) or "inf")
        if seen > now:  # It is new, or was seen by a clock that ran ahead.
            self._first_seen.put(entry.path, version, str(seen := now))
        return period - (now - seen)
