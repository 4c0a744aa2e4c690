"""What is known of a date's files and of how each step stands with them, kept so that a turn does only the new work."""

import datetime as dt
import time
from collections.abc import Callable, Collection, Iterable, Sequence

from msgspec.structs import replace

from stampsync.catalog import File
from stampsync.catalog.files import place_of, rearrange
from stampsync.catalog.growing import FolderWatch, GrowingDay
from stampsync.catalog.recorded import DATES_KEPT
from stampsync.config.steps import FeedStep
from stampsync.engine.after.jobs import Jobs
from stampsync.ledger.follow_ups import StepResults
from stampsync.plugin import Delivered, StampsyncError

TRUSTED_FOR = 600.0
"""Seconds. No event tells of a write through a hard link, or of an edit to a database."""


class Standing:
    """One step's results for a date. Each is written to the ledger through this."""

    def __init__(self, ledger: StepResults, feed: str, step: FeedStep, date: dt.date, rows: Iterable[int]) -> None:
        self._ledger, self._names = ledger, (feed, step.key, date)
        self.results = ledger.of(*self._names)
        self.to_do = {row for row in rows if self.results.get(row, "new") is not None}
        """The rows of current files that are new or parked."""
        self.memo: dict[str, object] = {}
        self._parked = {row for row, reason in self.results.items() if reason is not None}

    @property
    def parked(self) -> dict[int, str]:
        """By row, why each current file is parked."""
        return {row: reason for row in sorted(self._parked & self.to_do) if (reason := self.results[row])}

    @property
    def is_as_in_ledger(self) -> bool:
        """Another run, or a repair, may have added results or taken some away."""
        return self._ledger.tally(*self._names) == (len(self.results), sum(self.results), sum(self._parked))

    def add(self, rows: Collection[int], parked: str | None) -> None:
        self._ledger.add(*self._names, rows, parked)
        self.results.update(dict.fromkeys(rows, parked))
        for some in (self.to_do, self._parked):
            some.difference_update(rows) if parked is None else some.update(rows)


class KnownDay:
    def __init__(self, growing: GrowingDay, jobs: Jobs) -> None:
        self._growing, self.day, self._began = growing, growing.day, time.monotonic()
        self.withdrawn = growing.withdrawn
        self.files: dict[int, Delivered] = {}
        """By row, each as if a step had done it."""
        self.rows: dict[str, int] = {}
        """By key."""
        self.standings: dict[str, Standing] = {}
        self._in_order: list[Delivered] = []
        self._times = {file.current.id: file.current.time for file in self.day.files}
        self._keys = {file.key for file in self.day.files}
        self._replaced_keys: set[str] = set()
        self._add([], self.day.unpruned, jobs)

    @property
    def can_grow(self) -> bool:
        return self._growing.is_watched

    @property
    def latest_delivery(self) -> float | None:
        return max(self._times.values(), default=None)

    def offer(self, new: Iterable[int], without: Iterable[int]) -> list[Delivered]:
        """List the files in order of key. The arguments are rows."""
        files = self._in_order.copy()
        for file in map(self.files.__getitem__, new):
            files[place_of(file, self._in_order)] = replace(file, new=True)
        for place in sorted((place_of(self.files[row], self._in_order) for row in without), reverse=True):
            del files[place]
        return files

    def grow(self, jobs: Jobs) -> bool:
        """Take in what was delivered since. After False it is of no further use."""
        if time.monotonic() - self._began > TRUSTED_FOR or (changes := self._growing.grow()) is None:
            return False
        # What the other files replace depends on which keys there are.
        if any(new.key in self._replaced_keys or new.is_pruned or (old and old.key != new.key) for old, new in changes):
            return False
        self.day, rows = self._growing.day, [old.current.id for old, _ in changes if old]
        for row in rows:
            del self._times[row]
        self._times |= {new.current.id: new.current.time for _, new in changes}
        self._keys.update(new.key for _, new in changes)
        self._add([self.files.pop(row) for row in rows if row in self.files], [new for _, new in changes], jobs)
        for standing in self.standings.values():
            standing.to_do.difference_update(rows)
            standing.to_do.update(row for _, new in changes if standing.results.get(row := new.current.id, "new"))
        return True

    def _add(self, gone: Sequence[Delivered], files: Sequence[File], jobs: Jobs) -> None:
        new = {
            file.current.id: jobs.describe(file, self.day.date, self._keys, self._growing.entry(file)) for file in files
        }
        self.files |= new
        self.rows |= {file.key: row for row, file in new.items()}
        self._replaced_keys.update(key for file in new.values() for key in file.replaces)
        rearrange(self._in_order, gone, new.values())


class KnownDays:
    """A watcher's, for one feed: the last few dates that its steps have had."""

    def __init__(self, open_watch: Callable[[], FolderWatch]) -> None:
        self._open_watch = open_watch
        self._watches: dict[dt.date, FolderWatch] = {}
        self._days: dict[dt.date, KnownDay] = {}

    def grown(self, date: dt.date, jobs: Jobs) -> KnownDay | None:
        known = self._days.pop(date, None)
        try:
            return known if known and known.grow(jobs) else None
        except (StampsyncError, OSError):  # The whole comparison that follows says what is wrong.
            return None

    def watch_anew(self, date: dt.date) -> FolderWatch:
        self._forget([date])
        self._forget(list(self._watches)[: 1 - DATES_KEPT])
        return self._watches.setdefault(date, self._open_watch())

    def keep(self, known: KnownDay) -> None:
        """Call it after a turn that ran to its end."""
        date = known.day.date
        if known.can_grow:
            self._days[date], self._watches[date] = known, self._watches.pop(date)
        else:
            self._forget([date])

    def close(self) -> None:
        self._forget(list(self._watches))

    def _forget(self, dates: Iterable[dt.date]) -> None:
        for date in dates:
            self._days.pop(date, None)
            if watch := self._watches.pop(date, None):
                watch.close()
