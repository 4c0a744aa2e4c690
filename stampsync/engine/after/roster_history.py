"""What a feed's roster checks remember: which roster each period had, and how far deadlines have been checked."""

import datetime as dt
from collections.abc import Collection

from stampsync.catalog.expected import Expected
from stampsync.config import Feed
from stampsync.engine.context import Run
from stampsync.rules.calendars import DAY

_CLOCK_SLACK, _FAR_BEHIND, _WRONG_BY_YEARS = 300, 7 * 86_400, 10 * 365 * 86_400


def make_steps_due(run: Run, feed: Feed, periods: Collection[dt.date]) -> None:
    """A step that waits for a whole period has files on any of its dates."""
    if periods and not run.dry_run and any(step.when_complete for step in feed.steps):
        dates = {str(date) for period in periods for date in feed.calendar.days_of(period)}
        run.ledger.follow_ups.add(feed.name, "steps", dates, -run.ledger_id())


def record_roster(run: Run, feed: Feed, expected: Expected) -> None:
    """Keep a roster that is new or was edited, and leave due what the edit calls for."""
    rosters, calendar, name, roster = run.ledger.rosters, feed.calendar, feed.name, expected.current
    if run.dry_run or rosters.latest_digest(name) == roster.digest:
        return
    today, routes = calendar.today(run.clock()), run.catalog(feed).routes
    with run.ledger.transaction():
        is_first = rosters.latest_digest(name) is None
        rosters.add_version(name, roster)
        if is_first:
            if last_check := rosters.last_check(name):  # By a release that kept no rosters.
                periods = calendar.periods(run.ledger.history.dates(routes) | rosters.dates_with_missing(name))
                checked = [period for period in periods if calendar.deadline(period) <= last_check]
                rosters.mark_periods_checked(name, checked, roster.digest, min(last_check, calendar.instant(today) - 1))
            return
        reopened = rosters.recheck_since(name, calendar.instant(today), roster.digest)
        run.ledger.follow_ups.add(name, "roster", map(str, reopened), -run.ledger_id())
        changed = set(calendar.periods(calendar.current_date(run.clock()) - back * DAY for back in range(14)))
        for period in rosters.dates_with_missing(name):
            reported = expected.reported(period)
            if dropped := reported.keys() - expected.keys(period):
                rosters.update(name, period, [], [reported[key] for key in dropped], run.clock())
                changed.add(period)
        make_steps_due(run, feed, changed)


class Deadlines:
    """The deadlines that have passed since the last check, even if this clock or an earlier one is wrong."""

    def __init__(self, run: Run, feed: Feed, now: float) -> None:
        self._run, self._feed, self._rosters, self._now = run, feed, run.ledger.rosters, now
        self._last_check, self._setback = self._rosters.last_check(feed.name), self._rosters.setback(feed.name)
        self._is_wrong = now < (run.ledger.history.began() or 0) - _WRONG_BY_YEARS
        self._went_back = self._last_check is not None and self._last_check > now + _CLOCK_SLACK
        self._has_caught_up = self._setback is not None and now + _CLOCK_SLACK >= self._setback
        reported_early = () if self._is_wrong else self._forget_the_future()
        due = () if run.dates or self._is_wrong else feed.calendar.due_between(self._since(), now)
        self.passed = sorted({*due, *(() if run.dates else reported_early)})

    @property
    def has_news(self) -> bool:
        is_overdue = self._went_back and not self._run.dates
        return not self._is_wrong and bool(self.passed or self._last_check is None or is_overdue)

    def save(self) -> None:
        if not self.has_news:
            return
        if self._went_back or self._has_caught_up:
            self._rosters.mark_setback(self._feed.name, self._last_check if self._went_back else None)
        self._rosters.mark_checked(self._feed.name, self._now, self._since())

    def _since(self) -> float:
        calendar, now = self._feed.calendar, self._now
        if self._last_check is None:
            return ((calendar.has_deadline and calendar.last_deadline(now)) or now + 1) - 1
        if self._went_back:
            return now - 86_400
        if self._has_caught_up and self._setback and self._setback - self._last_check > _FAR_BEHIND:
            return self._setback  # The last run's clock was behind, and the time between has been checked.
        return self._last_check

    def _forget_the_future(self) -> list[dt.date]:
        """What a run with a fast clock reported would silence the real reports. Give the periods that are due now."""
        calendar, limit = self._feed.calendar, self._now + _CLOCK_SLACK
        latest = max(calendar.today(limit), calendar.current_date(limit))
        dates = self._rosters.forget_reports_after(self._feed.name, limit, latest)
        return [date for date in dates if calendar.overdue(date, self._now, is_checked=False)]
