"""Which expected files have not come."""

import contextlib
import datetime as dt
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from stampsync.catalog import Catalog, Day, File
from stampsync.catalog.files import fields_of
from stampsync.config import Feed
from stampsync.engine.context import Run
from stampsync.engine.waits import Progress
from stampsync.plugin import Event, EventName
from stampsync.rules.dates import days
from stampsync.rules.roster import Key, Roster

_CLOCK_SLACK, _WRONG_BY_YEARS = 300, 10 * 365 * 86_400


def absent_keys(roster: Roster, files: Iterable[File]) -> list[Key]:
    came = {roster.key(file.fields) for file in files if not file.is_lost}
    return [key for key in roster if key not in came]


def reasons_for_absence(catalog: Catalog, roster: Roster, day: Day) -> dict[Key, str]:
    """Say why a file that came for an expected one does not count."""
    reasons = {
        roster.key(fields_of(row, catalog.feed.selection)): f"{row.source} came, and is the file of {row.date} again"
        for row in catalog.repeats(day.date)
    }
    lost = (file for file in day.files if file.is_lost)
    return reasons | {
        roster.key(one.fields): f"{one.current.path} was delivered, and has left the archive" for one in lost
    }


class RosterCheck:
    def __init__(self, run: Run, feed: Feed, roster: Roster, progress: Progress) -> None:
        self._progress = progress
        self._strays: Sequence[str] = ()
        self._run, self._feed, self._roster, self._catalog = run, feed, roster, run.catalog(feed)
        self._heard: set[dt.date] = set()
        self._reasons: dict[tuple[dt.date, Key], str] = {}

    def hear(self, event: Event) -> None:
        """Note why a file of this pass does not count."""
        if event.date:
            self._heard.add(event.date)
            if event.reason and event.event != "duplicate":
                self._explain(event.date, event.fields or {}, event.event, event.source or "", event.reason)

    def late_arrivals(self) -> Iterator[Event]:
        """Check only dates that have a missing file already. This needs no full scan of the source."""
        ledger, name = self._run.ledger, self._feed.name
        dates = [date for date in sorted(ledger.follow_ups.due(name, "roster")) if ledger.rosters.missing(name, date)]
        yield from self._check_all(dates, self._run.clock(), only_late=True)

    def events(self, strays: Sequence[str]) -> Iterator[Event]:
        """`strays` are files in the source that are not the feed's, and may be near misses."""
        self._strays = strays
        run, feed, ledger = self._run, self._feed, self._run.ledger
        now, touched = run.clock(), ledger.follow_ups.due(feed.name, "roster")
        last_check = ledger.rosters.last_check(feed.name)
        reported_early = self._forget_the_future(now)
        since = now if last_check is None else last_check if last_check <= now + _CLOCK_SLACK else now - 86_400
        passed = sorted({*feed.calendar.due_between(since, now), *reported_early}) if not run.dates else []
        dates = self._dates({*touched, *passed, *(() if run.dates else self._heard)}, now)
        if run.watching:
            dates = [date for date in dates if date in passed or self._has_news(date, now, touched)]
            for problem in ledger.problems.of(feed.name, "file") if dates else ():
                if problem.date:
                    self._explain(problem.date, problem.fields, problem.event, problem.subject, problem.reason)
        yield from self._check_all(dates, now)
        if not run.dry_run and (touched or passed or since != last_check):
            with ledger.transaction():
                for date, last_file in touched.items():
                    ledger.follow_ups.finish(feed.name, "roster", date, last_file)
                if passed or last_check is None or (since != last_check and not run.dates):
                    ledger.rosters.mark_checked(feed.name, now)

    def _forget_the_future(self, now: float) -> list[dt.date]:
        """What a run with a fast clock reported would silence the real reports. Give the dates that are due now."""
        ledger, calendar = self._run.ledger, self._feed.calendar
        if now < (ledger.history.began() or 0) - _WRONG_BY_YEARS:  # It is this clock that is wrong.
            return []
        dates = ledger.rosters.forget_reports_after(
            self._feed.name, now + _CLOCK_SLACK, calendar.today(now + _CLOCK_SLACK)
        )
        return [date for date in dates if calendar.deadline(date) <= now]

    def _explain(self, date: dt.date, fields: Mapping[str, str], event: str, source: str, reason: str) -> None:
        state = {"rejected": "was rejected", "waiting": "is waiting"}.get(event, event)
        self._reasons[date, self._roster.key(fields)] = f"{source.rpartition('/')[2]} {state}: {reason}"

    def _dates(self, with_news: set[dt.date], now: float) -> list[dt.date]:
        run, calendar = self._run, self._feed.calendar
        asked = days(run.dates.first, run.dates.last) if run.dates else [calendar.today(now)]
        dates = sorted({*asked, *with_news})
        days_off = [str(date) for date in dates if not calendar.expects_files(date)]
        if days_off and not run.watching:
            run.observer.note(f"{self._feed.name}: the roster was not checked for {', '.join(days_off)}: a day off")
        return [date for date in dates if calendar.expects_files(date)]

    def _is_overdue(self, date: dt.date, now: float) -> bool:
        return self._feed.calendar.is_overdue(date, now, is_checked=not self._run.watching)

    def _has_news(self, date: dt.date, now: float, touched: Collection[dt.date]) -> bool:
        """A watcher lists the archive only when it may have something to say, and not at each rescan."""
        reported = self._run.ledger.rosters.missing(self._feed.name, date)
        if reported and date in touched:
            return True
        return self._is_overdue(date, now) and not reported.issuperset(
            absent_keys(self._roster, self._catalog.recorded(date))
        )

    def _check_all(self, dates: list[dt.date], now: float, *, only_late: bool = False) -> Iterator[Event]:
        last_row = self._run.ledger.files.last_id()
        self._progress.beat(self._feed.destination.location)
        for day in self._catalog.days(dates):
            day.require_readable()
            yield from self._check(self._run.adopt(self._feed, day, self._progress), now, last_row, only_late=only_late)

    def _check(self, day: Day, now: float, last_row: int, *, only_late: bool) -> list[Event]:
        run, feed, roster, date = self._run, self._feed, self._roster, day.date
        absent, overdue = absent_keys(roster, day.files), self._is_overdue(date, now)
        if not absent and not run.ledger.rosters.missing(feed.name, date):
            return []
        reasons, plain_reason = reasons_for_absence(self._catalog, roster, day), self._plain_reason(day, overdue)

        def event(name: EventName, key: Key) -> Event:
            reason = None if name == "late" else self._reasons.get((date, key)) or reasons.get(key, plain_reason)
            return Event(name, run.name, feed.name, date, fields=roster.named(key), reason=reason, dry_run=run.dry_run)

        # One transaction, so that two runs cannot both announce the same change.
        with run.ledger.transaction() if not run.dry_run else contextlib.nullcontext():
            if run.ledger.files.last_id() > last_row:  # Another run may have delivered some meanwhile.
                since = {roster.key(one.fields) for one in self._catalog.recorded(date) if one.current.id > last_row}
                absent = [key for key in absent if key not in since]
            reported = run.ledger.rosters.missing(feed.name, date)
            absent = [key for key in absent if key in reported] if only_late else absent
            settled = reported.difference(absent)
            late = {key: event("late", key) for key in roster if key in settled} if settled else {}
            events = {
                key: event("missing" if overdue else "pending", key) for key in absent if overdue or not run.watching
            }
            news = {key: one for key, one in events.items() if overdue and key not in reported}
            if not run.dry_run:
                adopted = {roster.key(file.fields) for file in day.files if file.current.outcome == "adopted"}
                run.ledger.rosters.update(feed.name, date, news, settled, now)
                run.post([*(one for key, one in late.items() if key not in adopted), *news.values()])
        return [*late.values(), *(news if run.watching else events).values()]

    def _plain_reason(self, day: Day, overdue: bool) -> str:
        calendar = self._feed.calendar
        deadline = f"{calendar.local(calendar.deadline(day.date)):%Y-%m-%d %H:%M}"
        if not overdue:
            return f"due by {deadline}"
        reason = f"nothing came by {deadline}" if calendar.has_deadline else "nothing came"
        return f"{reason}; {day.doubt}" if day.doubt else reason
