"""Did everything come? The answer for each feed, in a bounded time."""

import datetime as dt
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property

from stampsync.catalog import Catalog
from stampsync.catalog import Day as CatalogDay
from stampsync.catalog.locations import prefix_of
from stampsync.config import Feed
from stampsync.plugin import ConfigError, redact
from stampsync.query.context import Query
from stampsync.query.expected import GAPS, STATES, Day, ExpectedFiles, State, feed_began
from stampsync.query.stuck import KINDS, Listing, Stuck, StuckFinder
from stampsync.rules.calendars import DAY
from stampsync.rules.dates import Dates, days
from stampsync.rules.near_miss import near_misses
from stampsync.rules.roster import example_path
from stampsync.rules.selection import is_unfinished

USUAL_DAYS = {"hour": 14, "day": 14, "week": 56, "month": 184}
MOST_CELLS = 20_000_000
_MOST_GUESSES = 50
"""Unmatched files of a feed that get a nearest name, and absent files that are compared with each."""
_SERIOUS = ("unreachable", "failed", *GAPS, "parked", "behind", "unsent")
TROUBLES = (*_SERIOUS, "unmatched", "partial", "stale", "claimed", "queued", "waiting", "note")
"""The states and the kinds of stuck things that need attention, worst first."""


class BackgroundTask(threading.Thread):
    """Work that may never end, as on a dead mount. It is left behind when time is up."""

    def __init__(self, work: Callable[[], None]) -> None:
        super().__init__(daemon=True)
        self._work = work
        self.error: Exception | None = None
        self.start()

    def run(self) -> None:
        try:
            self._work()
        except Exception as error:
            self.error = error


class FeedStatus:
    """It looks at the source and the archive from when it is made, and has its answer after `conclude`."""

    def __init__(self, query: Query, catalog: Catalog, dates: Sequence[dt.date], *, are_named: bool) -> None:
        feed, self._are_named = catalog.feed, are_named
        if (feed.roster.size if feed.roster else 1) * len(feed.calendar.periods(dates)) > MOST_CELLS:
            raise ConfigError(f"feed '{feed.name}' expects over {MOST_CELLS:,} files on these dates; ask for fewer")
        self._query, self._catalog, self._dates, self.feed, self.routes = query, catalog, dates, feed, catalog.routes
        self.last_date = query.history.last_date(self.routes)
        self.stuck: list[Stuck] = []
        self._listing = Listing(feed, query.ledger)
        self._compared: list[CatalogDay] = []
        self.tasks = self._at_source, self._at_archive = (
            BackgroundTask(self._listing.fill),
            BackgroundTask(self._compare),
        )

    @cached_property
    def counts(self) -> dict[State, int]:
        each = [day.counts for day in self.days]
        return {state: total for state in STATES if (total := sum(counts.get(state, 0) for counts in each))}

    @property
    def has_gaps(self) -> bool:
        """Tell whether a due file is not in the archive, or a step has not taken one."""
        if self.counts.keys() & {"missing", "rejected"} or any(one.kind == "rejected" for one in self.stuck):
            return True
        return any(map(self.holds_up, self.stuck))

    def holds_up(self, one: Stuck) -> bool:
        """Tell whether this keeps the chosen dates from being done."""
        if one.kind == "unreachable" or one.reason == self.expected.problem:
            return True
        return one.subject.startswith("step ") and self.expected.day_of(one.date) is not None

    @cached_property
    def troubles(self) -> dict[str, int]:
        """Count what needs attention, worst first. A healthy feed has nothing."""
        stuck = Counter[str](one.kind for one in self.stuck if not self._is_under_way(one))
        # A rejected file that is still in the source is both stuck and a gap, and must not count twice.
        counts = stuck | Counter[str]({state: self.counts.get(state, 0) for state in GAPS})
        return {trouble: counts[trouble] for trouble in TROUBLES if counts[trouble]}

    @cached_property
    def latest_gap(self) -> Day | None:
        return next((day for day in reversed(self.days) if any(gap in day.states for gap in GAPS)), None)

    @property
    def urgency(self) -> tuple[bool, bool, dt.date, int, int]:
        """The worse feed has the greater. A gap of today outranks any number of last week's."""
        troubles = self.troubles
        dates = [one.date or dt.date.max for one in self.stuck if one.kind in _SERIOUS]
        latest = max([*dates, self.latest_gap.date if self.latest_gap else dt.date.min])
        worst = min(map(TROUBLES.index, troubles), default=len(TROUBLES))
        return "unreachable" in troubles, "failed" in troubles, latest, -worst, sum(troubles.values())

    def worst_first(self) -> list[int]:
        """Order the expected files by their gaps and then their delays, the latest dates first."""
        gaps, delays = [0] * len(self.labels), [0] * len(self.labels)
        for age, day in enumerate(self.days):
            for place, state in enumerate(day.states):
                if state not in ("on_time", "excused", "day_off"):
                    (delays if state in ("late", "pending") else gaps)[place] += 1 << age
        return sorted(range(len(self.labels)), key=lambda place: (-gaps[place], -delays[place]))

    def conclude(self, seconds: float) -> None:
        feed, listing, explain = self.feed, self._listing, self._query.explain
        too_slow = f"it gave no full answer in {seconds:g} s; --timeout allows more"
        days = list(self._compared)
        days += [
            CatalogDay(date, self._catalog.recorded(date), unreadable=too_slow) for date in self._dates[len(days) :]
        ]
        self.expected = ExpectedFiles(self._query, self._catalog, days, are_named=self._are_named)
        self.days: list[Day] = list(self.expected.days.values())
        self.labels = [" ".join(self.expected.roster.words(key)) or feed.name for key in self.expected.keys]
        if self.expected.problem:
            self.stuck.append(Stuck("failed", "the roster", self.expected.problem))
            self.expected.doubt("the roster cannot be used")
        if unreadable := next(filter(None, (day.unreadable for day in days)), None):
            self._unreachable(
                feed.destination.location, self._at_archive.error, redact(unreadable, self._query.config.secrets)
            )
        if self._at_source.error or (not listing.is_whole and not listing.entries):
            self._unreachable(feed.source.location, self._at_source.error, too_slow)
        elif not listing.is_whole:
            note = f"only its first {len(listing.entries):,} files were looked at; `once --dry-run` looks at all"
            self.stuck.append(Stuck("note", feed.source.location, note))
        told = explain(self._at_source.error) if self._at_source.error else None
        found = [one for one in StuckFinder(self._query, self._catalog, listing, days) if one.reason != told]
        self.expected.add_stuck(found)
        self._add_near_misses(found)
        self.stuck = sorted(self.stuck + found, key=lambda one: KINDS.index(one.kind))
        for one in [one for one in self.stuck if one.kind == "unmatched"][:_MOST_GUESSES]:
            one.nearest = self._nearest_name(one)

    def _add_near_misses(self, stuck: list[Stuck]) -> None:
        feed = self.feed
        paths = [entry.path for entry in list(self._listing.entries) if is_unfinished(entry.path)]
        paths += [one.subject.removeprefix(prefix_of(feed.source)) for one in stuck if one.kind == "unmatched"]
        if feed.roster and paths:
            today = feed.calendar.today(self._query.now)
            self.expected.add_near_misses(near_misses(paths, feed.selection.include, feed.roster, today, feed.calendar))

    def _is_under_way(self, one: Stuck) -> bool:
        """Between daily runs a file may well wait for hours. After a day, runs may have stopped."""
        return (
            one.kind in ("waiting", "claimed", "queued") and self._query.now - (one.since or 0) <= DAY.total_seconds()
        )

    def _compare(self) -> None:
        self._catalog.follow_moved_archives()
        for day in self._catalog.days(self._dates):
            self._compared.append(day)

    def _unreachable(self, location: str, error: Exception | None, otherwise: str) -> None:
        reason = self._query.explain(error) if error else otherwise
        self.stuck.append(Stuck("unreachable", location, reason.removeprefix(f"{location} is unreachable: ")))
        self.expected.doubt(f"{location} is unreachable")

    def _nearest_name(self, stray: Stuck) -> str | None:
        import difflib

        feed, keys = self.feed, self.expected.keys
        path = stray.subject.removeprefix(prefix_of(feed.source)).casefold()
        date = stray.date or feed.calendar.current_date(self._query.now)
        day, roster = self.expected.day_of(date), self.expected.roster
        named = [key for key in keys if all(value.casefold() in path for value in key)]
        absent = [keys[place] for place, came in enumerate(day.times) if came is None] if day else []
        names = {
            name.casefold(): name
            for key in (named or absent or keys or [()])[:_MOST_GUESSES]
            for pattern in feed.selection.include
            if (name := example_path(pattern, date - feed.calendar.date_offset, roster.captured(key)))
        }
        return next((names[name] for name in difflib.get_close_matches(path[-255:], names, n=1, cutoff=0)), None)


def gather(query: Query, dates: Dates | None, last_days: int | None, seconds: float) -> list[FeedStatus]:
    """With neither `dates` nor `last_days`, the days before a feed's history began are left out."""
    statuses = []
    for catalog in query.catalogs():
        calendar = catalog.feed.calendar
        today = calendar.today(query.now)
        first, last = today - ((last_days or USUAL_DAYS[calendar.every]) - 1) * DAY, today
        if dates:
            first, last = dates.first, dates.last
        elif not last_days:
            first = min(today, max(first, feed_began(query, catalog)))
        shown = days(calendar.first_day(first), calendar.last_day(last))
        statuses.append(FeedStatus(query, catalog, shown, are_named=dates is not None))
    tasks = [task for status in statuses for task in status.tasks]
    give_up = time.monotonic() + seconds
    for task in tasks:
        task.join(max(0, give_up - time.monotonic()))
    if any(task.is_alive() for task in tasks):
        query.leave_stores_open()
    for status in statuses:
        status.conclude(seconds)
    _tell_strays_once(statuses, [*query.config.configured.values()])
    return statuses


def _tell_strays_once(statuses: list[FeedStatus], feeds: Sequence[Feed]) -> None:
    """Where feeds share a folder, one's marker is not another's stray."""
    told: set[str] = set()
    for status in statuses:
        kept = []
        for one in status.stuck:
            if one.kind in ("unmatched", "partial"):
                if one.subject in told or any(_is_sidecar_of(feed, one) for feed in feeds if feed.sidecars):
                    continue
                told.add(one.subject)
            kept.append(one)
        status.stuck = kept


def _is_sidecar_of(feed: Feed, stray: Stuck) -> bool:
    path = stray.subject.removeprefix(prefix_of(feed.source))
    return path != stray.subject and any(sidecar.matches(path) for sidecar in feed.sidecars)
