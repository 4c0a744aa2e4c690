"""Workdays and deadlines."""

import datetime as dt
from collections.abc import Collection, Container, Sequence

from msgspec import Struct

from stampsync.plugin import ConfigError

WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
DAY = dt.timedelta(days=1)
LONGEST_LOOK_BACK = 400
"""Days. After a longer pause, older rosters are checked only on request."""


class Calendar(Struct, frozen=True):
    zone: dt.tzinfo | None = None
    """None is the machine's."""
    due: dt.time | None = None
    due_after_days: int = 0
    workdays: Collection[int] = range(7)
    holidays: Sequence[Container[dt.date]] = ()
    workdays_only: bool = False

    def local(self, moment: float) -> dt.datetime:
        return dt.datetime.fromtimestamp(int(moment), dt.UTC).astimezone(self.zone)

    def today(self, now: float) -> dt.date:
        return self.local(now).date()

    def is_workday(self, date: dt.date) -> bool:
        return date.weekday() in self.workdays and not any(date in holidays for holidays in self.holidays)

    def expects_files(self, date: dt.date) -> bool:
        return not self.workdays_only or self.is_workday(date)

    @property
    def has_deadline(self) -> bool:
        return self.due is not None or self.due_after_days > 0

    def deadline(self, date: dt.date) -> float:
        """Give the one instant at which a date's files are due: `due`, or else the end of the day.

        A time that the clocks skip comes as much later as they jump; one that they repeat comes the first time.
        """
        for _ in range(self.due_after_days):
            date = self._next_workday(date)
        day, time = (date + DAY, dt.time()) if self.due is None else (date, self.due)
        return dt.datetime.combine(day, time, self.zone).timestamp()

    def is_overdue(self, date: dt.date, now: float, *, is_checked: bool) -> bool:
        """Tell whether an absent file is missing, and not pending. With no deadline set, `once` checking it is one."""
        return now >= self.deadline(date) or (is_checked and not self.has_deadline and date <= self.today(now))

    def due_between(self, after: float, until: float) -> list[dt.date]:
        """List the dates whose deadline fell after one instant, up to another."""
        dates = []
        for back in range(LONGEST_LOOK_BACK):
            date = self.today(until) - back * DAY
            if (deadline := self.deadline(date)) <= after:
                break
            if deadline <= until:
                dates.append(date)
        return dates[::-1]

    def next_deadline(self, now: float) -> float:
        date = self.today(now) + DAY
        while self.deadline(date - DAY) > now:
            date -= DAY
        return self.deadline(date)

    def _next_workday(self, date: dt.date) -> dt.date:
        for ahead in range(1, 367):
            if self.is_workday(date + ahead * DAY):
                return date + ahead * DAY
        raise ConfigError(f"the calendar has no workday in the year after {date}")
