"""What is stuck: what the last pass left in the ledger, and what lies in the source now."""

import datetime as dt
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Literal, get_args

from msgspec import Struct

from stampsync.catalog import Catalog, Day
from stampsync.catalog.locations import located
from stampsync.catalog.reachable import require_reachable
from stampsync.catalog.scan import Scan
from stampsync.config import Feed
from stampsync.engine.after.steps import is_held_back, untaken
from stampsync.engine.move.selection import Selector
from stampsync.engine.move.sidecars import STALE_AFTER_NS
from stampsync.ledger import Ledger
from stampsync.plugin import Entry, counted, landed_path
from stampsync.query.context import Query
from stampsync.rules.patterns import Match
from stampsync.rules.selection import is_unfinished, why_left_alone

Kind = Literal[
    "unreachable",
    "failed",
    "rejected",
    "parked",
    "behind",
    "unsent",
    "unmatched",
    "partial",
    "stale",
    "claimed",
    "queued",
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

    def __init__(self, feed: Feed, ledger: Ledger) -> None:
        self._feed, self._ledger = feed, ledger
        self.scan = Scan(feed.source, feed.selection.enters)
        self.entries: list[Entry] = []
        self.is_whole = False

    def fill(self) -> None:
        require_reachable(self._feed, self._ledger)
        for entry in islice(self.scan.all(), MOST_LISTED):
            self.entries.append(entry)
        self.is_whole = len(self.entries) < MOST_LISTED


class StuckFinder:
    def __init__(self, query: Query, catalog: Catalog, listing: Listing, days: Sequence[Day]) -> None:
        self._query, self._feed, self._days, self._now = query, catalog.feed, days, query.now
        self._catalog, self._selector = catalog, Selector(query.ledger, catalog, query.now)
        self._is_whole = listing.is_whole and not listing.scan.unreadable
        self._entries, self._unreadable = list(listing.entries), dict(listing.scan.unreadable)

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
        for folder in filter(feed.selection.may_have_files_in, self._unreadable.keys() - explained):
            yield Stuck(
                "failed", located(feed.source, folder), f"the folder cannot be read: {self._unreadable[folder]}"
            )
        yield from self._in_source([entry for entry in self._entries if entry.path not in explained], present)
        yield from self._after_delivery()

    def _in_source(self, entries: Sequence[Entry], present: set[str]) -> Iterator[Stuck]:
        feed, (_, entries) = self._feed, self._selector.split_unchanged(entries)
        paths = [landed_path(entry.path) for entry in entries]
        sidecars = []
        for entry, path, row in zip(entries, paths, self._selector.unremoved(entries, paths), strict=True):
            if path in feed.selection.own_paths or self._selector.is_lingering(entry, path, row):
                continue
            match = self._selector.match(entry, path)
            if path != entry.path:
                reason = "a run has hidden it to move it; if that run was stopped, the next one goes on"
                yield self._stuck("claimed", entry, reason, None if isinstance(match, str) else match)
            elif not isinstance(match, str):
                yield self._stuck("waiting", entry, "it has landed, and no run has taken it yet", match)
            elif match == "sidecar":
                sidecars.append(entry)
            elif is_unfinished(path.rpartition("/")[2]):
                if self._is_old(entry):
                    yield self._stuck("partial", entry, "an unfinished upload, last written to over an hour ago")
            elif match == "unmatched" and not self._is_accounted_for(path):
                yield self._stuck("unmatched", entry, "no feed matches it")
        if sidecars and self._is_whole:
            data = present.difference(entry.path for entry in sidecars)
            needed = {one.casefold() for kind in feed.sidecars for path in data for one in kind.paths_for(path)}
            for entry in sidecars:
                if entry.path.casefold() not in needed and self._is_old(entry):
                    yield self._stuck("stale", entry, "a marker or checksum file, over an hour old, with no file")

    def _after_delivery(self) -> Iterator[Stuck]:
        name, problems = self._feed.name, self._query.ledger.problems
        for problem in problems.of(name, "feed"):
            yield Stuck("failed", "the last pass", problem.reason, problem.since)
        for row in self._query.ledger.repairs.removals(self._catalog.routes):
            where = self._catalog.routes[row.route].located(row.path)
            reason = "a repair has yet to remove this copy; each run tries, and says why it cannot"
            yield Stuck("failed", where, reason, date=dt.date.fromisoformat(row.date))
        for problem in problems.of(name, "step"):
            whole_date = problem.subject.endswith(f": {problem.date}")
            kind: Kind = "queued" if problem.event == "waiting" else "failed" if whole_date else "parked"
            yield Stuck(kind, f"step {problem.subject}", problem.reason, problem.since, problem.date)
        yield from self._steps_behind({problem.date for problem in problems.of(name, "step")})
        why = {problem.subject: problem.reason for problem in problems.of(name, "notify")}
        for notifier, count, since in self._query.history.unsent(name):
            yield Stuck(
                "unsent", f"{counted(count, 'notice')} for {notifier}", why.get(notifier, "not sent yet"), since
            )

    def _steps_behind(self, reported: set[dt.date | None]) -> Iterator[Stuck]:
        """A run may have been killed before its steps, or a step may be new."""
        ledger, feed = self._query.ledger, self._feed
        for step in feed.steps:
            days = (
                day
                for day in self._days
                if day.date not in reported and not is_held_back(ledger, self._catalog, step, day)
            )
            if dates := [day.date for day in days if untaken(ledger, self._catalog, step, day)]:
                reason = f"it has not taken all files of {dates[0]}{f' to {dates[-1]}' * (len(dates) > 1)}"
                yield Stuck("behind", f"step {step.name}", reason, date=dates[-1])

    def _is_accounted_for(self, path: str) -> bool:
        """It is litter, is excluded on purpose, or is another feed's business."""
        feed = self._feed
        if why_left_alone(path.rpartition("/")[2]):
            return True
        return any(pattern.match(path) for pattern in feed.selection.exclude) or any(
            rival.wants(path) or (rival.below and path.startswith(rival.below)) for rival in feed.rivals
        )

    def _is_old(self, entry: Entry) -> bool:
        return self._now * 1e9 - entry.modified_ns > STALE_AFTER_NS

    def _stuck(self, kind: Kind, entry: Entry, reason: str, match: Match | None = None) -> Stuck:
        path, selector = landed_path(entry.path), self._selector
        date = (
            selector.claimed_date(entry, path)
            or selector.own_date(path, match)
            or (selector.current_date if match else None)
        )
        moment = entry.modified_ns if kind in ("partial", "stale") else entry.changed_ns or entry.modified_ns
        since = min(max(moment / 1e9, 0), self._now)  # A sender can set any time at all.
        return Stuck(kind, located(self._feed.source, entry.path), reason, since, date, match.fields if match else {})
