"""How each expected file of a feed stands, date by date."""

import datetime as dt
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache
from typing import Literal, get_args

from msgspec import Struct

from stampsync.config import Feed
from stampsync.ledger.arrivals import unpack_fields
from stampsync.query.context import Query
from stampsync.query.stuck import Stuck
from stampsync.rules.roster import Key

State = Literal["missing", "rejected", "unknown", "late", "pending", "on_time", "day_off"]
STATES: tuple[State, ...] = get_args(State)
"""Worst first."""


class Day(Struct):
    """The lists go with the feed's expected files, and are empty if it expects none."""

    date: dt.date
    deadline: float
    files: int
    size: int
    states: list[State]
    times: list[float | None]
    reasons: dict[int, str] = {}

    @property
    def counts(self) -> dict[State, int]:
        counts = Counter(self.states)
        return {state: counts[state] for state in STATES if counts[state]}


class ExpectedFiles:
    """Made from the ledger; what the archive and the source show is added afterwards."""

    def __init__(self, query: Query, feed: Feed, routes: Sequence[int], dates: Sequence[dt.date]) -> None:
        self._query, self._feed, self._routes = query, feed, routes
        self.keys: list[Key] = list(feed.roster or ())
        self._places = {key: place for place, key in enumerate(self.keys)}
        self.place_of = cache(lambda packed: self._place(unpack_fields(packed)))
        """Where the expected file with these stored fields is in each list, if it is expected."""
        self.unconfirmed: dict[dt.date, list[int]] = {}
        """Files that the ledger lacks, and that no run has looked for in the archive."""
        self._first_known = query.history.first_date(feed.name, routes)
        self.days = {date: self._day(date) for date in dates}

    def add_archive(self, found: dict[dt.date, set[Key]]) -> None:
        for date, places in self.unconfirmed.items():
            for place in places:
                if self.keys[place] in found[date]:
                    self.days[date].states[place] = "on_time"
                    self.days[date].reasons[place] = "it is in the archive, and the ledger does not know when it came"

    def doubt(self, reason: str) -> None:
        """What could not be looked for is not called missing."""
        for date, places in self.unconfirmed.items():
            day = self.days[date]
            for place in places:
                if day.states[place] == "missing":
                    day.states[place], day.reasons[place] = "unknown", reason

    def add_stuck(self, stuck: Collection[Stuck]) -> None:
        for one in stuck:
            if one.kind in ("rejected", "failed", "waiting", "claimed") and one.date in self.days:
                self._excuse(self.days[one.date], self._place(one.fields), one.kind, one.reason)

    def _day(self, date: dt.date) -> Day:
        history, calendar = self._query.history, self._feed.calendar
        files, size, rejects = history.volume(self._routes, date)
        deadline, times = calendar.deadline(date), self._times(date)
        absent: State = "missing" if self._query.now >= deadline else "pending"
        absent = absent if calendar.expects_files(date) else "day_off"
        late_after = deadline if calendar.has_deadline and absent != "day_off" else float("inf")
        states: list[State] = [absent if time is None else "late" if time > late_after else "on_time" for time in times]
        day = Day(date, deadline, files, size, states, times)
        if absent != "day_off" and None in times:
            self._judge_absentees(day, is_overdue=absent == "missing")
        for reject in history.rejects(self._routes, date) if rejects and self.keys else ():
            self._excuse(day, self.place_of(reject.fields), "rejected", f"{reject.reason}; {reject.outcome}")
        return day

    def _times(self, date: dt.date) -> list[float | None]:
        """A file came when it landed, even if the run was later; but one with a marker, only when that let it go."""
        times: list[float | None] = [None] * len(self.keys)
        place_of, by_landing = self.place_of, not self._feed.sidecars
        for fields, time, changed_ns in self._query.history.archived_times(self._routes, date) if times else ():
            if (place := place_of(fields)) is not None:
                if by_landing and changed_ns and changed_ns < time * 1e9:
                    time = changed_ns / 1e9
                if (earlier := times[place]) is None or time < earlier:
                    times[place] = time
        return times

    def _judge_absentees(self, day: Day, *, is_overdue: bool) -> None:
        reported = self._query.ledger.rosters.missing(self._feed.name, day.date)
        ledger_was_there = self._first_known is not None and self._first_known < day.date
        for place in (place for place, time in enumerate(day.times) if time is None):
            if self.keys[place] in reported:
                if is_overdue or not self._feed.calendar.has_deadline:
                    day.states[place] = "missing"
            elif is_overdue or not ledger_was_there:
                self.unconfirmed.setdefault(day.date, []).append(place)

    def _excuse(self, day: Day, place: int | None, what: str, reason: str) -> None:
        if place is not None and day.states[place] in ("missing", "pending", "unknown", "rejected"):
            if what == "rejected":
                day.states[place] = "rejected"
            day.reasons[place] = reason

    def _place(self, fields: dict[str, str]) -> int | None:
        if (roster := self._feed.roster) is None:
            return None
        place = self._places.get(tuple(fields.values())) if list(fields) == roster.fields else None
        return self._places.get(roster.key(fields)) if place is None else place
