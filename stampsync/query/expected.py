"""How each expected file of a feed stands, period by period."""

import datetime as dt
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from itertools import chain, groupby
from typing import Literal, get_args

from msgspec import Struct

from stampsync import catalog
from stampsync.catalog.expected import Expected
from stampsync.engine.after.roster import reasons_for_absence
from stampsync.ledger.arrivals import Recorded, unpack_fields
from stampsync.query.context import Query
from stampsync.query.stuck import Stuck
from stampsync.rules.roster import Key, Roster

State = Literal["missing", "rejected", "unknown", "late", "pending", "on_time", "excused", "day_off"]
STATES: tuple[State, ...] = get_args(State)
"""Worst first."""
GAPS: tuple[State, ...] = ("missing", "rejected", "unknown")


class Day(Struct):
    """A period, under its first date. The lists go with the feed's expected files, and are empty if it expects none."""

    date: dt.date
    deadline: float
    files: int
    size: int
    states: list[State]
    times: list[float | None]
    reasons: dict[int, str] = {}
    rejects: dict[int, str] = {}
    """Where the latest rejected file is, in the source or below the quarantine, unless it was deleted."""
    deadlines: dict[int, float] = {}
    """Those of an hourly feed's files."""

    def deadline_of(self, place: int) -> float:
        return self.deadlines.get(place, self.deadline)

    @property
    def counts(self) -> dict[State, int]:
        counts = Counter(self.states)
        return {state: counts[state] for state in STATES if counts[state]}


class ExpectedFiles:
    def __init__(self, query: Query, files: catalog.Catalog, days: Iterable[catalog.Day], *, are_named: bool) -> None:
        """`days` are those of whole periods. Unless they `are_named` with --date, none is due before the feed began."""
        self._query, self._catalog, self._feed, self._are_named = query, files, files.feed, are_named
        self._calendar = calendar = files.feed.calendar
        self._expected = expected = Expected(query.ledger, self._feed, query.now)
        periods = {first: list(some) for first, some in groupby(days, lambda day: calendar.first_day(day.date))}
        due = {period: expected.keys(period) for period in periods}
        self.roster, self.problem = expected.current, expected.problem
        self.keys: list[Key] = list(dict.fromkeys(chain.from_iterable(reversed(due.values()))))
        if self.roster.is_hourly:
            self.keys.sort()
        self._places = {key: place for place, key in enumerate(self.keys)}
        self.place_of = cache(lambda packed: self._place(unpack_fields(packed), self.roster))
        """Where the expected file with these stored fields is in each list, if it is expected."""
        found = [day.date for some in periods.values() for day in some if day.files]
        self._began = min(feed_began(query, files), min(found, default=dt.date.max))
        self.days = {period: self._day(some, due[period]) for period, some in periods.items()}

    def day_of(self, date: dt.date | None) -> Day | None:
        return self.days.get(self._calendar.first_day(date)) if date else None

    def doubt(self, reason: str) -> None:
        """What could not be looked for is not called missing, unless a run has done so."""
        for day in self.days.values():
            reported = self._expected.reported(day.date) if "missing" in day.states else ()
            for place, state in enumerate(day.states):
                if state == "missing" and self.keys[place] not in reported:
                    day.states[place], day.reasons[place] = "unknown", reason

    def add_stuck(self, stuck: Collection[Stuck]) -> None:
        for one in stuck:
            if one.kind in ("rejected", "failed", "waiting", "claimed") and (day := self.day_of(one.date)):
                place = self._place(one.fields, self.roster)
                if one.kind == "rejected":
                    self._reject(day, place, one.reason, one.subject)
                else:
                    self._explain(day, place, one.reason)

    def add_near_misses(self, reasons: Mapping[tuple[dt.date, Key], str]) -> None:
        """What is known of a file counts for more than a guess."""
        for (date, key), reason in reasons.items():
            if (day := self.days.get(date)) and (place := self._places.get(key)) not in day.reasons:
                self._explain(day, place, reason)

    def came(self, row: Recorded) -> float:
        """A file came when it landed, even if the run was later; but one with a marker, only when that let it go."""
        by_landing = row.changed_ns and not (self._feed.marker or self._feed.checksum_file)
        return min(row.time, (row.changed_ns or 0) / 1e9) if by_landing else row.time

    def _day(self, found: Sequence[catalog.Day], due: Sequence[Key]) -> Day:
        history, routes, period = self._query.history, self._catalog.routes, found[0].date
        volumes = [history.volume(routes, one.date) for one in found]
        unrecorded = [row.size for one in found for row in one.unrecorded]
        files, size = sum(one[0] for one in volumes) + len(unrecorded), sum(one[1] for one in volumes) + sum(unrecorded)
        day = Day(period, self._calendar.deadline(period), files, size, [], [None] * len(self.keys))
        if not self.keys:
            return day
        roster, arrived = self._expected.roster(period), [file for one in found for file in one.arrived]
        self._mark_due(day, due)
        self._mark_arrivals(day, arrived, roster)
        if "pending" in day.states:
            self._mark_excused(day)
            self._mark_absent(day, arrived)
            for one in found:
                for key, reason in reasons_for_absence(self._catalog, roster, one).items():
                    self._explain(day, self._places.get(key), reason)
        for one, (_, _, rejects) in zip(found, volumes, strict=True):
            for reject in history.rejects(routes, one.date) if rejects else ():
                self._reject(day, self.place_of(reject.fields), f"{reject.reason}; {reject.outcome}", reject.path)
        return day

    def _mark_due(self, day: Day, due: Sequence[Key]) -> None:
        on_roster = set(due)
        day.states = ["pending" if key in on_roster else "day_off" for key in self.keys]
        if self.roster.is_hourly:
            by_hour = self._calendar.deadlines(day.date)
            day.deadlines = {at: by_hour[self.roster.hour(key)] for at, key in enumerate(self.keys) if key in on_roster}

    def _mark_arrivals(self, day: Day, files: Iterable[catalog.File], roster: Roster) -> None:
        may_be_late = self._calendar.has_deadline and self._calendar.expects_files(day.date)
        for file in files:
            if (place := self._place(file.fields, roster)) is None or place in day.reasons:
                continue
            if any(row.outcome == "adopted" for row in file.versions):
                day.states[place], day.times[place] = "on_time", None
                day.reasons[place] = "it is in the archive, and the ledger does not know when it came"
            elif day.states[place] != "day_off":
                time = day.times[place] = min(day.times[place] or float("inf"), *map(self.came, file.versions))
                day.states[place] = "late" if may_be_late and time > day.deadline_of(place) else "on_time"

    def _mark_excused(self, day: Day) -> None:
        for key, reason in self._expected.excuses(day.date).items():
            if (place := self._places.get(key)) is not None and day.states[place] == "pending":
                day.states[place], day.reasons[place] = "excused", reason

    def _mark_absent(self, day: Day, arrived: Sequence[catalog.File]) -> None:
        calendar, reported = self._calendar, self._expected.reported(day.date)
        overdue = {
            checked: calendar.overdue(day.date, self._query.now, is_checked=checked) for checked in (False, True)
        }
        is_before = not self._are_named and calendar.last_day(day.date) < self._began
        is_day_off = is_before or not calendar.expects_files(day.date)
        early = () if self._are_named else self._expected.hours_before_it_began(day.date, arrived, self._began)
        for place, key in enumerate(self.keys):
            if day.states[place] != "pending":
                continue
            if (hour := self.roster.hour(key)) in early or is_day_off:
                day.states[place] = "day_off"
            elif hour in overdue[key in reported]:
                day.states[place] = "missing"

    def _explain(self, day: Day, place: int | None, reason: str) -> None:
        if place is not None and day.states[place] in (*GAPS, "pending"):
            day.reasons[place] = reason

    def _reject(self, day: Day, place: int | None, reason: str, where: str) -> None:
        if place is not None and day.states[place] in (*GAPS, "pending"):
            day.states[place], day.reasons[place], day.rejects[place] = "rejected", reason, where

    def _place(self, fields: dict[str, str], roster: Roster) -> int | None:
        is_key = not roster.is_hourly and list(fields) == roster.fields
        place = self._places.get(tuple(fields.values())) if is_key else None
        return self._places.get(roster.key(fields)) if place is None else place


def feed_began(query: Query, files: catalog.Catalog) -> dt.date:
    """Give the first date that a file came for or was missed on, or else the one that is open now."""
    feed = files.feed
    return min(query.history.first_date(feed.name, files.routes) or dt.date.max, feed.calendar.current_date(query.now))
