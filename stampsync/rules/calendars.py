"""Periods, workdays and deadlines.

A period is known by its first date. An hourly feed's period here is the date, whose hours each have a deadline.
"""

import datetime as dt
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from typing import Literal

from msgspec import Struct

from stampsync.plugin import ConfigError
from stampsync.rules.dates import days

WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
DAY = dt.timedelta(days=1)
LONGEST_LOOK_BACK = 400
"""Days. After a longer pause, older rosters are checked only on request."""

Every = Literal["hour", "day", "week", "month"]
DueOn = int | Literal["first_workday", "last_workday"]
"""A number counts from 1, for Monday or the first of the month."""


class Calendar(Struct, frozen=True):
    zone: dt.tzinfo | None = None
    """None is the machine's."""
    due: dt.time | None = None
    due_after_days: int = 0
    workdays: Collection[int] = range(7)
    holidays: Sequence[Container[dt.date]] = ()
    workdays_only: bool = False
    every: Every = "day"
    due_on: DueOn | None = None
    due_after: float = 0
    """Seconds from the end of an hour."""
    date_offset: dt.timedelta = dt.timedelta()
    """From the date that a name or the clock says, to the file's own."""

    def local(self, moment: float) -> dt.datetime:
        return dt.datetime.fromtimestamp(int(moment), dt.UTC).astimezone(self.zone)

    def today(self, now: float) -> dt.date:
        return self.local(now).date()

    def current_date(self, now: float) -> dt.date:
        """Give the date of an undated file that comes now."""
        return self.today(now) + self.date_offset

    def instant(self, date: dt.date, time: dt.time = dt.time.min) -> float:
        """A time that the clocks skip comes as much later as they jump; one that they repeat comes the first time."""
        return dt.datetime.combine(date, time, self.zone).timestamp()

    def first_day(self, date: dt.date) -> dt.date:
        if self.every == "month":
            return date.replace(day=1)
        return date - date.weekday() * DAY if self.every == "week" else date

    def last_day(self, date: dt.date) -> dt.date:
        if self.every == "month":
            return (date.replace(day=28) + 4 * DAY).replace(day=1) - DAY
        return date + (6 - date.weekday()) * DAY if self.every == "week" else date

    def days_of(self, date: dt.date) -> list[dt.date]:
        """List the dates of the period that holds one."""
        return days(self.first_day(date), self.last_day(date))

    def periods(self, dates: Iterable[dt.date]) -> list[dt.date]:
        return sorted(set(map(self.first_day, dates)))

    def hours(self, date: dt.date) -> list[int]:
        """List the hours that have a file each, which leaves out one that the clocks skip."""
        if self.every != "hour":
            return []
        day = date - self.date_offset
        return [hour for hour in range(24) if self.local(self.instant(day, dt.time(hour, 59))).hour == hour]

    def has_begun(self, date: dt.date, hour: int, now: float) -> bool:
        return now >= self.instant(date - self.date_offset, dt.time(hour))

    def is_workday(self, date: dt.date) -> bool:
        return date.weekday() in self.workdays and not any(date in holidays for holidays in self.holidays)

    def expects_files(self, date: dt.date) -> bool:
        return not self.workdays_only or any(map(self.is_workday, self.days_of(date)))

    @property
    def has_deadline(self) -> bool:
        return self.due is not None or self.due_after_days > 0 or self.every != "day"

    def deadline(self, date: dt.date, hour: int = 23) -> float:
        """Give the one instant at which the files of a date's period, or of one of its hours, are due."""
        if self.every == "hour":
            end = dt.datetime.combine(date - self.date_offset, dt.time(hour), self.zone) + dt.timedelta(hours=1)
            return end.timestamp() + self.due_after
        day = self._due_day(date)
        for _ in range(self.due_after_days):
            day = self._next_workday(day)
        day = max(day, self.first_day(date) - self.date_offset)  # No file is due before the day that it is sent on.
        return self.instant(day + DAY) if self.due is None else self.instant(day, self.due)

    def deadlines(self, date: dt.date) -> dict[int | None, float]:
        """By hour, or under None for a feed that has no hours."""
        if self.every != "hour":
            return {None: self.deadline(date)}
        return {hour: self.deadline(date, hour) for hour in self.hours(date)}

    def overdue(self, date: dt.date, now: float, *, is_checked: bool) -> set[int | None]:
        """Give those of `deadlines` whose absent files are missing. With none set, `once` checking them is one."""
        if is_checked and not self.has_deadline and date <= self.current_date(now):
            return {None}
        return {hour for hour, deadline in self.deadlines(date).items() if now >= deadline}

    def due_between(self, after: float, until: float) -> list[dt.date]:
        """List the periods with a deadline that fell after one instant, up to another."""
        periods = []
        for period in self._latest_periods(until):
            if self.deadline(period) <= after:
                break
            if any(after < deadline <= until for deadline in self.deadlines(period).values()):
                periods.append(period)
        return periods[::-1]

    def last_deadline(self, now: float) -> float | None:
        """Give the latest that has passed, of a period that expects files."""
        for period in filter(self.expects_files, self._latest_periods(now)):
            if passed := [deadline for deadline in self.deadlines(period).values() if deadline <= now]:
                return max(passed)
        return None

    def next_deadline(self, now: float) -> float:
        period = self.last_day(next(self._latest_periods(now))) + DAY
        while self.deadline(period - DAY) > now:
            period = self.first_day(period - DAY)
        return min((one for one in self.deadlines(period).values() if one > now), default=self.deadline(period))

    def _latest_periods(self, now: float) -> Iterator[dt.date]:
        date = latest = max(self.today(now), self.current_date(now))
        while (latest - date).days < LONGEST_LOOK_BACK:
            yield self.first_day(date)
            date = self.first_day(date) - DAY

    def _due_day(self, date: dt.date) -> dt.date:
        if self.due_on is None:
            return self.last_day(date)
        dates = self.days_of(date)
        if isinstance(self.due_on, int):
            return dates[min(self.due_on, len(dates)) - 1]
        return next(filter(self.is_workday, dates if self.due_on == "first_workday" else dates[::-1]), dates[-1])

    def _next_workday(self, date: dt.date) -> dt.date:
        for ahead in range(1, 367):
            if self.is_workday(date + ahead * DAY):
                return date + ahead * DAY
        raise ConfigError(f"the calendar has no workday in the year after {date}")
