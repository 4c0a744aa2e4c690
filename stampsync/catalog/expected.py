"""Which files a feed expects for a period. Runs, `status` and `excuse` all ask here."""

import datetime as dt
from collections.abc import Collection, Iterable
from functools import lru_cache

from stampsync.catalog.files import File
from stampsync.config import Feed
from stampsync.ledger import Ledger
from stampsync.rules.roster import Key, Roster


class Expected:
    """A period is named by any of its dates. It only reads."""

    def __init__(self, ledger: Ledger, feed: Feed, now: float) -> None:
        self._rosters, self._feed, self._calendar, self._now = ledger.rosters, feed, feed.calendar, now
        self.problem = feed.roster_file.problem() if feed.roster_file else None
        """Why the roster file cannot be used."""
        if self.problem and feed.roster_file and (digest := ledger.rosters.latest_digest(feed.name)):
            feed.roster_file.fall_back_on(ledger.rosters.version(feed.name, digest))
        self.current = feed.roster or Roster.of_rows([], [], hourly=False)
        self._kept: dict[str, Roster] = {}

    def roster(self, date: dt.date) -> Roster:
        """An edit does not reach a period that was checked, past its deadline, before today."""
        calendar, name = self._calendar, self._feed.name
        digest = self._rosters.checked_with(name, calendar.first_day(date), calendar.instant(calendar.today(self._now)))
        if digest is None or digest == self.current.digest or not self._feed.roster:
            return self.current
        if digest not in self._kept:
            self._kept[digest] = self.current.keeping(self._rosters.version(name, digest))
        return self._kept[digest]

    def keys(self, date: dt.date) -> list[Key]:
        return self.roster(date).keys(*self._period(date))

    def count(self, date: dt.date) -> int:
        return _count(self.roster(date), *self._period(date))

    def excuses(self, date: dt.date) -> dict[Key, str]:
        roster, stored = self.roster(date), self._rosters.excuses(self._feed.name, self._calendar.first_day(date))
        return {roster.respelt(key): reason for key, reason in stored.items()}

    def reported(self, date: dt.date) -> dict[Key, Key]:
        """Map each file that stands reported as missing to its key as the ledger spells it."""
        roster, stored = self.roster(date), self._rosters.missing(self._feed.name, self._calendar.first_day(date))
        return {roster.respelt(key): key for key in stored}

    def came(self, date: dt.date, files: Iterable[File]) -> set[Key]:
        key = self.roster(date).key
        return {key(file.fields) for file in files if not file.is_lost}

    def absent(self, date: dt.date, files: Iterable[File]) -> list[Key]:
        """List the expected files that are neither among the period's `files` nor excused."""
        settled = self.came(date, files).union(self.excuses(date))
        return [key for key in self.keys(date) if key not in settled]

    def hours_before_it_began(self, date: dt.date, files: Iterable[File], began: dt.date | None) -> Collection[int]:
        """A feed begins with its first file or report; a first run checks the last deadline that has passed."""
        calendar = self._calendar
        if not self.current.is_hourly or (began and began < date):
            return ()
        known = [key[-1] for key in (*self.came(date, files), *self.reported(date), *self.excuses(date)) if key]
        last_deadline = calendar.last_deadline(self._now) or 0
        hours = [hour for hour in calendar.hours(date) if calendar.deadline(date, hour) >= last_deadline]
        return range(min([*hours, *(int(hour) for hour in known if hour.isdecimal())], default=0))

    def _period(self, date: dt.date) -> tuple[dt.date, dt.date, tuple[int, ...]]:
        return self._calendar.first_day(date), self._calendar.last_day(date), tuple(self._calendar.hours(date))


@lru_cache(maxsize=16)
def _count(roster: Roster, first: dt.date, last: dt.date, hours: tuple[int, ...]) -> int:
    return len(roster.keys(first, last, hours))
