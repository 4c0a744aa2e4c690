"""What is stuck: what the last pass left in the ledger, and what lies in the source now."""

import datetime as dt
import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Literal, get_args

from msgspec import Struct

from stampsync.catalog.locations import located
from stampsync.catalog.scan import Scan
from stampsync.config import Feed
from stampsync.engine.move.passes import check_reachable
from stampsync.engine.move.plan import instant_ns
from stampsync.engine.move.sidecars import STALE_AFTER_NS
from stampsync.plugin import Entry, counted, hideout_date, landed_path
from stampsync.query.context import Query
from stampsync.rules.dates import path_date
from stampsync.rules.patterns import Match
from stampsync.rules.selection import is_unfinished

Kind = Literal[
    "unreachable",
    "failed",
    "rejected",
    "parked",
    "unsent",
    "unmatched",
    "partial",
    "stale",
    "claimed",
    "waiting",
    "note",
]
KINDS: tuple[Kind, ...] = get_args(Kind)
"""Worst first."""
MOST_LISTED = 20_000


class Stuck(Struct, gc=False):
    kind: Kind
    subject: str
    reason: str
    since: float | None = None
    date: dt.date | None = None
    fields: dict[str, str] = {}
    nearest: str | None = None
    """For a file that matches no feed: the expected name that is most like it."""


class Listing:
    """The first files of a source. It may be read while `fill` is still at work, or stuck, on another thread."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self.scan = Scan(feed.source, enter=lambda folder: folder not in feed.selection.own_paths)
        self.entries: list[Entry] = []
        self.is_whole = False

    def fill(self) -> None:
        check_reachable(self._feed)
        for entry in islice(self.scan.all(), MOST_LISTED):
            self.entries.append(entry)
        self.is_whole = len(self.entries) < MOST_LISTED


class StuckFinder:
    def __init__(self, query: Query, feed: Feed, routes: Sequence[int], listing: Listing) -> None:
        self._query, self._feed, self._routes, self._now = query, feed, routes, query.now
        self._is_whole = listing.is_whole and not listing.scan.unreadable
        self._entries, self._unreadable = list(listing.entries), dict(listing.scan.unreadable)
        self._after = instant_ns(feed.modified_after, self._now, -math.inf)
        self._before = instant_ns(feed.modified_before, self._now, math.inf)
        self._last_year = feed.calendar.today(self._now).year + 1

    def __iter__(self) -> Iterator[Stuck]:
        feed, problems = self._feed, self._query.ledger.problems
        explained = set()
        present = {landed_path(entry.path) for entry in self._entries}
        for problem in problems.of(feed.name, "file"):
            if problem.subject in present or not self._is_whole:  # Someone may have taken it away since.
                explained.add(problem.subject)
                kind = next(kind for kind in KINDS if kind == problem.event)
                where = located(feed.source, problem.subject)
                yield Stuck(kind, where, problem.reason, problem.since, problem.date, problem.fields)
        for folder in self._unreadable.keys() - explained:
            yield Stuck(
                "failed", located(feed.source, folder), f"the folder cannot be read: {self._unreadable[folder]}"
            )
        yield from self._in_source([entry for entry in self._entries if entry.path not in explained], present)
        yield from self._after_delivery()

    def _in_source(self, entries: list[Entry], present: set[str]) -> Iterator[Stuck]:
        feed = self._feed
        unchanged = self._unchanged(entries) if feed.keep_source else set()
        sidecars = []
        for entry in entries:
            path = entry.path
            if path in unchanged or path in feed.selection.own_paths:
                continue
            if (landed := landed_path(path)) != path:
                reason = "a run has hidden it to move it; if that run was stopped, the next one goes on"
                yield self._stuck("claimed", entry, reason, feed.selection.match(landed))
            elif any(sidecar.matches(path) for sidecar in feed.sidecars):
                sidecars.append(entry)
            elif is_unfinished(path.rpartition("/")[2]):
                if self._is_old(entry):
                    yield self._stuck("partial", entry, "an unfinished upload, last written to over an hour ago")
            elif not self._after <= entry.modified_ns < self._before:
                continue
            elif match := feed.selection.match(path):
                yield self._stuck("waiting", entry, "it has landed, and no run has taken it yet", match)
            elif not self._is_accounted_for(path):
                yield self._stuck("unmatched", entry, "no feed matches it")
        if sidecars and self._is_whole:
            data = present.difference(entry.path for entry in sidecars)
            needed = {kind.path_for(path).casefold() for kind in feed.sidecars for path in data}
            for entry in sidecars:
                if entry.path.casefold() not in needed and self._is_old(entry):
                    yield self._stuck("stale", entry, "a marker or checksum file, over an hour old, with no file")

    def _after_delivery(self) -> Iterator[Stuck]:
        name, problems = self._feed.name, self._query.ledger.problems
        for problem in problems.of(name, "feed"):
            yield Stuck("failed", "the last pass", problem.reason, problem.since)
        for problem in problems.of(name, "step"):
            whole_date = problem.subject.endswith(f": {problem.date}")
            kind: Kind = "failed" if whole_date else "parked"
            yield Stuck(kind, f"step {problem.subject}", problem.reason, problem.since, problem.date)
        why = {problem.subject: problem.reason for problem in problems.of(name, "notify")}
        for notifier, count, since in self._query.history.unsent(name):
            yield Stuck(
                "unsent", f"{counted(count, 'notice')} for {notifier}", why.get(notifier, "not sent yet"), since
            )

    def _unchanged(self, entries: list[Entry]) -> set[str]:
        files, paths = self._query.ledger.files, [entry.path for entry in entries]
        kept = {row.source: row for route in self._routes for row in files.kept(route, paths)}
        return {entry.path for entry in entries if entry.path in kept and kept[entry.path].is_as(entry)}

    def _is_accounted_for(self, path: str) -> bool:
        """It is excluded on purpose, or is another feed's business."""
        feed = self._feed
        return any(pattern.match(path) for pattern in feed.selection.exclude) or any(
            rival.wants(path) or (rival.below and path.startswith(rival.below)) for rival in feed.rivals
        )

    def _is_old(self, entry: Entry) -> bool:
        return self._now * 1e9 - entry.modified_ns > STALE_AFTER_NS

    def _stuck(self, kind: Kind, entry: Entry, reason: str, match: Match | None = None) -> Stuck:
        claimed_for = hideout_date(entry.path.split("/")[-2]) if kind == "claimed" else None
        date = claimed_for or (match and match.date) or path_date(entry.path, self._last_year)
        if match and date is None:
            date = self._feed.calendar.today(self._now)
        moment = entry.modified_ns if kind in ("partial", "stale") else entry.changed_ns or entry.modified_ns
        since = min(max(moment / 1e9, 0), self._now)  # A sender can set any time at all.
        return Stuck(kind, located(self._feed.source, entry.path), reason, since, date, match.fields if match else {})
