"""How each expected file of a feed stands, date by date."""

import datetime as dt
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from typing import Literal, get_args

from msgspec import Struct

from stampsync import catalog
from stampsync.engine.after.roster import reasons_for_absence
from stampsync.ledger.arrivals import Recorded, unpack_fields
from stampsync.query.context import Query
from stampsync.query.stuck import Stuck
from stampsync.rules.roster import Key

State = Literal["missing", "rejected", "unknown", "late", "pending", "on_time", "excused", "day_off"]
STATES: tuple[State, ...] = get_args(State)
"""Worst first."""
GAPS: tuple[State, ...] = ("missing", "rejected", "unknown")


class Day(Struct):
    """The lists go with the feed's expected files, and are empty if it expects none."""

    date: dt.date
    deadline: float
    files: int
    size: int
    states: list[State]
    times: list[float | None]
    reasons: dict[int, str] = {}
    rejects: dict[int, str] = {}
    """Where the latest rejected file is, in the source or below the quarantine, unless it was deleted."""

    @property
    def counts(self) -> dict[State, int]:
        counts = Counter(self.states)
        return {state: counts[state] for state in STATES if counts[state]}


class ExpectedFiles:
    def __init__(self, query: Query, files: catalog.Catalog, days: Iterable[catalog.Day]) -> None:
        self._query, self._catalog, self._feed = query, files, files.feed
        self.keys: list[Key] = list(self._feed.roster or ())
        self._places = {key: place for place, key in enumerate(self.keys)}
        self.place_of = cache(lambda packed: self._place(unpack_fields(packed)))
        """Where the expected file with these stored fields is in each list, if it is expected."""
        self.days = {day.date: self._day(day) for day in days}

    def doubt(self, reason: str) -> None:
        """What could not be looked for is not called missing, unless a run has done so."""
        for day in self.days.values():
            reported = self._query.ledger.rosters.missing(self._feed.name, day.date) if "missing" in day.states else ()
            for place, state in enumerate(day.states):
                if state == "missing" and self.keys[place] not in reported:
                    day.states[place], day.reasons[place] = "unknown", reason

    def add_stuck(self, stuck: Collection[Stuck]) -> None:
        for one in stuck:
            if one.kind in ("rejected", "failed", "waiting", "claimed") and one.date in self.days:
                day, place = self.days[one.date], self._place(one.fields)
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

    def _excuses(self, date: dt.date) -> Mapping[Key, str]:
        """Give the expected files that need not come on this date, each with its reason."""
        return {}

    def _day(self, found: catalog.Day) -> Day:
        history, routes, date = self._query.history, self._catalog.routes, found.date
        files, size, rejects = history.volume(routes, date)
        files, size = files + len(found.unrecorded), size + sum(row.size for row in found.unrecorded)
        day = Day(
            date, self._feed.calendar.deadline(date), files, size, ["pending"] * len(self.keys), [None] * len(self.keys)
        )
        if self._feed.roster:
            self._mark_arrivals(day, found.held)
        if self._feed.roster and "pending" in day.states:
            self._mark_excused(day)
            self._mark_absent(day)
            for key, reason in reasons_for_absence(self._catalog, self._feed.roster, found).items():
                self._explain(day, self._places.get(key), reason)
        for reject in history.rejects(routes, date) if rejects and self.keys else ():
            self._reject(day, self.place_of(reject.fields), f"{reject.reason}; {reject.outcome}", reject.path)
        return day

    def _mark_arrivals(self, day: Day, files: Iterable[catalog.File]) -> None:
        calendar = self._feed.calendar
        late_after = day.deadline if calendar.has_deadline and calendar.expects_files(day.date) else float("inf")
        for file in files:
            if (place := self._place(file.fields)) is None or place in day.reasons:
                continue
            if any(row.outcome == "adopted" for row in file.versions):
                day.states[place], day.times[place] = "on_time", None
                day.reasons[place] = "it is in the archive, and the ledger does not know when it came"
            else:
                time = day.times[place] = min(day.times[place] or float("inf"), *map(self.came, file.versions))
                day.states[place] = "late" if time > late_after else "on_time"

    def _mark_excused(self, day: Day) -> None:
        for key, reason in self._excuses(day.date).items():
            if (place := self._places.get(key)) is not None and day.states[place] == "pending":
                day.states[place], day.reasons[place] = "excused", reason

    def _mark_absent(self, day: Day) -> None:
        calendar, reported = self._feed.calendar, self._query.ledger.rosters.missing(self._feed.name, day.date)
        overdue = {
            checked: calendar.is_overdue(day.date, self._query.now, is_checked=checked) for checked in (False, True)
        }
        is_day_off = not calendar.expects_files(day.date)
        for place, state in enumerate(day.states):
            if state == "pending":
                day.states[place] = (
                    "day_off" if is_day_off else "missing" if overdue[self.keys[place] in reported] else state
                )

    def _explain(self, day: Day, place: int | None, reason: str) -> None:
        if place is not None and day.states[place] in (*GAPS, "pending"):
            day.reasons[place] = reason

    def _reject(self, day: Day, place: int | None, reason: str, where: str) -> None:
        if place is not None and day.states[place] in (*GAPS, "pending"):
            day.states[place], day.reasons[place], day.rejects[place] = "rejected", reason, where

    def _place(self, fields: dict[str, str]) -> int | None:
        if (roster := self._feed.roster) is None:
            return None
        place = self._places.get(tuple(fields.values())) if list(fields) == roster.fields else None
        return self._places.get(roster.key(fields)) if place is None else place
