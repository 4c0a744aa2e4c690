"""Which expected files have not come."""

import contextlib
import datetime as dt
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from itertools import groupby

from stampsync.catalog import Catalog, Day, File
from stampsync.catalog.expected import Expected
from stampsync.catalog.files import current_files, fields_of
from stampsync.catalog.identity import routes_of
from stampsync.config import Feed
from stampsync.engine.after.roster_history import Deadlines, make_steps_due, record_roster
from stampsync.engine.context import Run
from stampsync.engine.problems import ProblemLog
from stampsync.engine.waits import Progress
from stampsync.ledger import Ledger
from stampsync.plugin import Event, EventName
from stampsync.rules.dates import days
from stampsync.rules.roster import Key, Roster


def is_incomplete(ledger: Ledger, feed: Feed, date: dt.date, files: Sequence[File]) -> bool:
    """Tell whether a date's period lacks a file. `files` are that date's; the ledger answers for its other dates."""
    if feed.roster is None:
        return False
    expected = Expected(ledger, feed, time.time())
    if expected.problem:  # Nobody knows who is expected, so no period is complete.
        return True
    others = [other for other in feed.calendar.days_of(date) if other != date]
    routes, files = [route.id for route in routes_of(ledger, feed)] if others else [], list(files)
    for other in others:
        files += current_files(ledger.files.archived(routes, other), feed.same_file, feed.selection)
    # To count is far quicker than to look for each, and settles it until the last file comes.
    return len(files) + len(expected.excuses(date)) < expected.count(date) or bool(expected.absent(date, files))


def reasons_for_absence(catalog: Catalog, roster: Roster, day: Day) -> dict[Key, str]:
    """Say why a file that came for an expected one does not count."""
    reasons = {
        roster.key(fields_of(row, catalog.feed.selection)): f"{row.source} came, and is the file of {row.date} again"
        for row in catalog.repeats(day.date)
    }
    reasons |= {
        roster.key(fields_of(row, catalog.feed.selection)): f"{row.path} was withdrawn"
        for row in catalog.withdrawn(day.date)
    }
    lost = (file for file in day.files if file.is_lost)
    return reasons | {
        roster.key(one.fields): f"{one.current.path} was delivered, and has left the archive" for one in lost
    }


class RosterCheck:
    """A period is named by its first date. A roster file is read again when this is made, before files move."""

    def __init__(self, run: Run, feed: Feed, progress: Progress) -> None:
        if feed.roster_file:
            feed.roster_file.refresh()
        self._run, self._feed, self._progress = run, feed, progress
        self._catalog, self._calendar = run.catalog(feed), feed.calendar
        self._expected = Expected(run.ledger, feed, run.clock())
        self._rosters = cache(self._expected.roster)
        self._first_row = run.ledger.files.last_id() + 1
        self._strays: Sequence[str] = ()
        self._heard: set[dt.date] = set()
        self._reasons: dict[tuple[dt.date, Key], str] = {}
        self._asked = set(self._calendar.periods(days(run.dates.first, run.dates.last) if run.dates else ()))

    def hear(self, event: Event) -> None:
        """Note why a file of this pass does not count."""
        if event.date:
            self._heard.add(event.date)
            if event.reason and event.event not in ("duplicate", "unusual"):
                self._explain(event.date, event.fields or {}, event.event, event.source or "", event.reason)

    def late_arrivals(self) -> Iterator[Event]:
        """Announce the missing files that this pass has delivered. The rest waits for a full scan of the source."""
        yield from self._begin()
        run, feed = self._run, self._feed
        for date in () if self._expected.problem else sorted(run.ledger.follow_ups.due(feed.name, "roster")):
            rows = run.ledger.files.archived(self._catalog.routes, date, self._first_row)
            period = self._calendar.first_day(date)
            delivered = (row for row in rows if row.outcome != "adopted")
            came = self._expected.came(period, current_files(delivered, feed.same_file, feed.selection))
            if not run.ledger.rosters.missing_among(feed.name, period, came):
                continue
            with run.ledger.transaction():  # Or else two runs could both announce it.
                keys = sorted(run.ledger.rosters.missing_among(feed.name, period, came))
                run.ledger.rosters.update(feed.name, period, [], keys, run.clock())
                run.post(late := [self._event("late", period, key) for key in keys])
            yield from late

    def of_dates(self, dates: Iterable[dt.date]) -> Iterator[Event]:
        yield from self._begin()
        periods = self._calendar.periods(dates)
        self._asked.update(periods)
        yield from self._check_all(list(filter(self._calendar.expects_files, periods)), self._run.clock())

    def events(self, strays: Sequence[str]) -> Iterator[Event]:
        """`strays` are files in the source that are not the feed's, and may be near misses."""
        yield from self._begin()
        if self._expected.problem:  # Its deadlines stay unchecked, and are caught up on once it is mended.
            return
        self._strays = strays
        run, feed, ledger = self._run, self._feed, self._run.ledger
        now, touched = run.clock(), ledger.follow_ups.due(feed.name, "roster")
        deadlines = Deadlines(run, feed, now)
        unasked = () if run.dates else (*self._heard, *self._still_missing(now, deadlines))
        periods = self._periods({*touched, *deadlines.passed, *unasked}, now)
        if run.watching:
            changed = self._calendar.periods(touched)
            periods = [one for one in periods if one in deadlines.passed or self._has_news(one, now, changed)]
            for problem in ledger.problems.of(feed.name, "file") if periods else ():
                if problem.date:
                    self._explain(problem.date, problem.fields, problem.event, problem.subject, problem.reason)
        yield from self._check_all(periods, now)
        if not run.dry_run and (touched or deadlines.has_news):
            with ledger.transaction():
                for date, last_file in touched.items():
                    ledger.follow_ups.finish(feed.name, "roster", date, last_file)
                deadlines.save()

    def _begin(self) -> Iterator[Event]:
        """Report a roster file that is broken, or else record the roster."""
        run, feed, problem = self._run, self._feed, self._expected.problem
        problems = ProblemLog(run, feed.name, "roster")
        failure = run.event("failed", feed.name, reason=problem)
        is_news = problem and problems.report("", failure)
        problems.save()
        if not problem:
            record_roster(run, feed, self._expected)
        yield from [failure] if is_news else []

    def _explain(self, date: dt.date, fields: Mapping[str, str], event: str, source: str, reason: str) -> None:
        state = {"rejected": "was rejected", "waiting": "is waiting"}.get(event, event)
        place = self._calendar.first_day(date), self._expected.current.key(fields)
        self._reasons[place] = f"{source.rpartition('/')[2]} {state}: {reason}"

    def _periods(self, with_news: set[dt.date], now: float) -> list[dt.date]:
        run, calendar = self._run, self._calendar
        periods = calendar.periods({*(self._asked or [calendar.current_date(now)]), *with_news})
        days_off = [str(period) for period in periods if not calendar.expects_files(period)]
        if days_off and not run.watching:
            run.observer.note(f"{self._feed.name}: the roster was not checked for {', '.join(days_off)}: a day off")
        return list(filter(calendar.expects_files, periods))

    def _still_missing(self, now: float, deadlines: Deadlines) -> list[dt.date]:
        """Without these, a retry under `--strict` would succeed only because its deadlines had been reported."""
        if not self._run.is_strict:
            return []
        last = self._calendar.has_deadline and self._calendar.last_deadline(now)
        caught_up_since = not deadlines.passed and self._run.ledger.rosters.last_check_since(self._feed.name)
        since = min(last - 1 if last else now, caught_up_since or now)
        return list(filter(self._expected.reported, self._calendar.due_between(since, now)))

    def _overdue(self, period: dt.date, now: float) -> set[int | None]:
        return self._calendar.overdue(period, now, is_checked=not self._run.watching)

    def _recorded(self, period: dt.date) -> list[File]:
        return [file for date in self._calendar.days_of(period) for file in self._catalog.recorded(date)]

    def _absent(self, period: dt.date, files: Sequence[File], now: float) -> list[Key]:
        """Unless its date is asked for, an hour is passed over if it has not begun, or the feed had not."""
        absent, calendar = self._expected.absent(period, files), self._calendar
        if period in self._asked or calendar.every != "hour":
            return absent
        began = self._run.ledger.history.first_date(self._feed.name, self._catalog.routes)
        hours = {hour for hour in calendar.hours(period) if calendar.has_begun(period, hour, now)}
        hours.difference_update(self._expected.hours_before_it_began(period, files, began))
        return [key for key in absent if self._expected.current.hour(key) in hours]

    def _has_news(self, period: dt.date, now: float, touched: Collection[dt.date]) -> bool:
        """A watcher lists the archive only when it may have something to say, and not at each rescan."""
        reported, overdue = self._expected.reported(period), self._overdue(period, now)
        if reported and period in touched:
            return True
        absent = self._absent(period, self._recorded(period), now) if overdue else ()
        return any(key not in reported and self._expected.current.hour(key) in overdue for key in absent)

    def _check_all(self, periods: list[dt.date], now: float) -> Iterator[Event]:
        run, feed, calendar = self._run, self._feed, self._calendar
        last_row, checked = run.ledger.files.last_id(), []
        self._progress.beat(feed.destination.location)
        dates = () if self._expected.problem else [date for period in periods for date in calendar.days_of(period)]
        for period, found in groupby(self._catalog.days(dates), lambda day: calendar.first_day(day.date)):
            its_days = list(found)
            for day in its_days:
                day.require_readable()
            if len(its_days) > 1 and any(day.unrecorded for day in its_days):
                make_steps_due(run, feed, [period])
            its_days = [run.adopt(feed, day, self._progress) for day in its_days]
            yield from self._check(its_days, now, last_row)
            if self._overdue(period, now) and not run.ledger.rosters.checked_with(feed.name, period):
                checked.append(period)
        if checked and not run.dry_run:
            with run.ledger.transaction():
                run.ledger.rosters.mark_periods_checked(feed.name, checked, self._expected.current.digest, now)

    def _check(self, its_days: Sequence[Day], now: float, last_row: int) -> list[Event]:
        run, feed, expected, period = self._run, self._feed, self._expected, its_days[0].date
        files, roster = [file for day in its_days for file in day.files], expected.roster(period)
        absent, overdue = self._absent(period, files, now), self._overdue(period, now)
        if not absent and not expected.reported(period):
            return []
        reasons = {key: why for day in its_days for key, why in reasons_for_absence(self._catalog, roster, day).items()}
        plain = self._plain_reasons(its_days, overdue)

        def event(name: EventName, key: Key) -> Event:
            known = self._reasons.get((period, key)) or reasons.get(key)
            return self._event(name, period, key, known or self._with_near_miss(plain[roster.hour(key)], period, key))

        # One transaction, so that two runs cannot both announce the same change.
        with run.ledger.transaction() if not run.dry_run else contextlib.nullcontext():
            came = expected.came(period, files)
            if run.ledger.files.last_id() > last_row:  # Another run may have delivered some meanwhile.
                came |= expected.came(period, (one for one in self._recorded(period) if one.current.id > last_row))
            reported = expected.reported(period)
            absent = [key for key in absent if key not in came]
            settled = reported.keys() - absent
            arrived = settled & came
            late = (
                {key: self._event("late", period, key) for key in expected.keys(period) if key in arrived}
                if arrived
                else {}
            )
            states: dict[Key, EventName] = {
                key: "missing" if roster.hour(key) in overdue else "pending" for key in absent
            }
            events = {key: event(state, key) for key, state in states.items() if state == "missing" or not run.watching}
            news = {key: one for key, one in events.items() if one.event == "missing" and key not in reported}
            if not run.dry_run:
                adopted = expected.came(period, (file for file in files if file.current.outcome == "adopted"))
                run.ledger.rosters.update(feed.name, period, news, [reported[key] for key in settled], now)
                run.post([*(one for key, one in late.items() if key not in adopted), *news.values()])
        return [*late.values(), *(news if run.watching else events).values()]

    def _event(self, name: EventName, period: dt.date, key: Key, reason: str | None = None) -> Event:
        run, roster = self._run, self._rosters(period)
        fields, hour = roster.named(key), roster.hour(key)
        return Event(
            name, run.name, self._feed.name, period, fields=fields, reason=reason, dry_run=run.dry_run, hour=hour
        )

    def _with_near_miss(self, reason: str, period: dt.date, key: Key) -> str:
        return f"{reason}; {miss}" if self._strays and (miss := self._near_misses.get((period, key))) else reason

    @cached_property
    def _near_misses(self) -> dict[tuple[dt.date, Key], str]:
        from stampsync.rules.near_miss import near_misses

        today = self._calendar.today(self._run.clock())
        return near_misses(self._strays, self._feed.selection.include, self._expected.current, today, self._calendar)

    def _plain_reasons(self, its_days: Sequence[Day], overdue: Collection[int | None]) -> dict[int | None, str]:
        calendar, reasons = self._calendar, {}
        doubt = next((f"; {day.doubt}" for day in its_days if day.doubt), "")
        for hour, deadline in calendar.deadlines(its_days[0].date).items():
            by = f"by {calendar.local(deadline):%Y-%m-%d %H:%M}"
            nothing = f"nothing came {by}" if calendar.has_deadline else "nothing came"
            reasons[hour] = nothing + doubt if hour in overdue else f"due {by}"
        return reasons
