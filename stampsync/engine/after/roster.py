"""Which expected files have not come."""

import contextlib
import datetime as dt
from collections.abc import Collection, Iterator, Mapping

from stampsync.catalog.archive_search import ArchiveSearch
from stampsync.config import Feed
from stampsync.engine.context import Run
from stampsync.ledger import Ledger
from stampsync.ledger.arrivals import unpack_fields
from stampsync.plugin import Event, EventName
from stampsync.rules.dates import days
from stampsync.rules.roster import Key, Roster


def absent_from_ledger(ledger: Ledger, feed: Feed, date: dt.date) -> list[Key]:
    assert feed.roster is not None
    came = {feed.roster.key(unpack_fields(fields)) for fields in ledger.files.fields_delivered(feed.name, date)}
    return [key for key in feed.roster if key not in came]


def is_complete(run: Run, feed: Feed, date: dt.date) -> bool:
    absent = absent_from_ledger(run.ledger, feed, date)
    if absent and run.ledger.rosters.missing(feed.name, date).intersection(absent):
        return False
    search = ArchiveSearch(run.ledger, feed)
    search.want(date, absent)
    return search.find().get(date, set()).issuperset(absent)


class RosterCheck:
    """`pretended` is what a dry run would have delivered; `excuses` has why a file that came does not count."""

    def __init__(self, run: Run, feed: Feed, roster: Roster) -> None:
        self._run, self._feed, self._roster = run, feed, roster
        self._pretended: dict[dt.date, set[Key]] = {}
        self._excuses: dict[tuple[dt.date, Key], str] = {}

    def hear(self, event: Event) -> None:
        if event.date and event.reason:
            self._excuse(event.date, event.fields or {}, event.event, event.source or "", event.reason)
        elif event.date and event.dry_run:
            self._pretended.setdefault(event.date, set()).add(self._roster.key(event.fields or {}))

    def late_arrivals(self) -> Iterator[Event]:
        """Check only dates that have a missing file already. This needs no full scan of the source."""
        ledger, name = self._run.ledger, self._feed.name
        for date in sorted(ledger.follow_ups.due(name, "roster")):
            if ledger.rosters.missing(name, date):
                yield from self._check(date, self._run.clock(), set(), only_late=True)

    def events(self) -> Iterator[Event]:
        run, feed, ledger = self._run, self._feed, self._run.ledger
        now, touched = run.clock(), ledger.follow_ups.due(feed.name, "roster")
        last_check = ledger.rosters.last_check(feed.name)
        passed = feed.calendar.due_between(last_check or now, now) if not run.dates else []
        dates = self._dates({*touched, *passed, *self._pretended}, now)
        # Only one date's absentees are held at a time; a year of a large roster would not fit.
        search, complete = ArchiveSearch(ledger, feed), set()
        for date in dates:
            if unconfirmed := self._unconfirmed(date, now):
                search.want(date, unconfirmed)
            elif not run.watching and not ledger.rosters.missing(feed.name, date):
                complete.add(date)
        archived = search.find()
        if archived and run.watching:
            for problem in ledger.problems.of(feed.name, "file"):
                if problem.date:
                    self._excuse(problem.date, problem.fields, problem.event, problem.subject, problem.reason)
        for date in dates:
            if date not in complete:
                yield from self._check(date, now, archived.get(date, set()))
        if not run.dry_run and (touched or passed or last_check is None):
            with ledger.transaction():
                for date, last_file in touched.items():
                    ledger.follow_ups.finish(feed.name, "roster", date, last_file)
                if passed or last_check is None:
                    ledger.rosters.mark_checked(feed.name, now)

    def _excuse(self, date: dt.date, fields: Mapping[str, str], event: str, source: str, reason: str) -> None:
        state = {"rejected": "was rejected", "waiting": "is waiting"}.get(event, event)
        self._excuses[date, self._roster.key(fields)] = f"{source.rpartition('/')[2]} {state}: {reason}"

    def _dates(self, with_news: set[dt.date], now: float) -> list[dt.date]:
        run, calendar = self._run, self._feed.calendar
        asked = days(run.dates.first, run.dates.last) if run.dates else [calendar.today(now)]
        dates = sorted({*asked, *with_news, *(date for date, _ in self._excuses if not run.dates)})
        days_off = [str(date) for date in dates if not calendar.expects_files(date)]
        if days_off and not run.watching:
            run.observer.note(f"{self._feed.name}: the roster was not checked for {', '.join(days_off)}: a day off")
        return [date for date in dates if calendar.expects_files(date)]

    def _is_overdue(self, date: dt.date, now: float) -> bool:
        calendar = self._feed.calendar
        if calendar.has_deadline or self._run.watching:
            return now >= calendar.deadline(date)
        return date <= calendar.today(now)

    def _unconfirmed(self, date: dt.date, now: float) -> Collection[Key]:
        """List what to look for in the archive. A watcher looks only once for each, when it falls due."""
        ledger, feed = self._run.ledger, self._feed
        if self._run.watching and not self._is_overdue(date, now):
            return ()
        absent = absent_from_ledger(ledger, feed, date)
        return () if self._run.watching and ledger.rosters.missing(feed.name, date).issuperset(absent) else absent

    def _check(self, date: dt.date, now: float, archived: set[Key], *, only_late: bool = False) -> list[Event]:
        run, feed, roster = self._run, self._feed, self._roster
        overdue, elsewhere = self._is_overdue(date, now), archived | self._pretended.get(date, set())
        deadline = f"{feed.calendar.local(feed.calendar.deadline(date)):%Y-%m-%d %H:%M}"
        plain_reason = f"due by {deadline}"
        if overdue:
            plain_reason = f"nothing came by {deadline}" if feed.calendar.has_deadline else "nothing came"

        def event(name: EventName, key: Key) -> Event:
            reason = None if name == "late" else self._excuses.get((date, key), plain_reason)
            return Event(name, run.name, feed.name, date, fields=roster.named(key), reason=reason, dry_run=run.dry_run)

        # One transaction, so that two runs cannot both announce the same change.
        with run.ledger.transaction() if not run.dry_run else contextlib.nullcontext():
            absent = [key for key in absent_from_ledger(run.ledger, feed, date) if key not in elsewhere]
            reported = run.ledger.rosters.missing(feed.name, date)
            absent = [key for key in absent if key in reported] if only_late else absent
            settled = reported.difference(absent)
            late = [event("late", key) for key in roster if key in settled] if settled else []
            events = {
                key: event("missing" if overdue else "pending", key) for key in absent if overdue or not run.watching
            }
            news = {key: one for key, one in events.items() if overdue and key not in reported}
            if not run.dry_run:
                run.ledger.rosters.update(feed.name, date, news, settled)
                run.post([*late, *news.values()])
        return [*late, *(news if run.watching else events).values()]
