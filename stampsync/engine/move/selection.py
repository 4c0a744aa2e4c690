"""Whether a file in the source is a feed's to take, and which date it has. A run and `status` both ask here."""

import datetime as dt
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Literal

from stampsync.catalog import Catalog
from stampsync.config.model import Moment
from stampsync.ledger import Ledger
from stampsync.ledger.files import Kept
from stampsync.local import LocalStore
from stampsync.plugin import Entry, hideout_date
from stampsync.rules.dates import path_date
from stampsync.rules.patterns import Match

Passed = Literal["sidecar", "outside the window", "unmatched"]


def instant_ns(moment: Moment | None, now: float, otherwise: float) -> float:
    if moment is None:
        return otherwise
    seconds = now - moment.total_seconds() if isinstance(moment, dt.timedelta) else moment.timestamp()
    return round(seconds * 1e6) * 1000


class Selector:
    """Each method takes an entry and the path that its sender used, which differs if it is claimed."""

    def __init__(self, ledger: Ledger, catalog: Catalog, now: float) -> None:
        self._files, self._feed, self._sidecars = ledger.files, catalog.feed, catalog.feed.sidecars
        self._now, self._roster, self._offset = now, self._feed.roster, self._feed.calendar.date_offset
        self._last_year = self._feed.calendar.today(now).year + 1
        self.current_date = self._feed.calendar.current_date(now)
        """That of an undated file."""
        self._after = instant_ns(self._feed.modified_after, now, -math.inf)
        self._before = instant_ns(self._feed.modified_before, now, math.inf)
        routes = catalog.routes_to(*self._feed.targets)
        self._routes_with_kept = routes if self._files.has_kept(routes) else []

    def match(self, entry: Entry, path: str) -> Match | Passed:
        if self._sidecars and any(sidecar.matches(path) for sidecar in self._sidecars):
            return "sidecar"
        if not self._after <= entry.modified_ns < self._before and path == entry.path:
            return "outside the window"
        match = self._feed.selection.match(path)
        if match and match.fields and self._roster:
            return Match(self._roster.respell(match.fields), match.date, match.spellings, match.time)
        return match or "unmatched"

    def lingers(self, entry: Entry) -> bool:
        """Tell whether a writer that cannot be seen may add to a file after it is delivered."""
        return not entry.sees_writers and self._may_linger

    def is_lingering(self, entry: Entry, path: str, row: Kept | None) -> bool:
        if row is None or path == entry.path:
            return False
        return self.lingers(entry) and abs(self._now - row.time) < self._feed.linger

    def grew_from(self, entry: Entry, path: str) -> int | None:
        """Give the version that a claimed file was delivered as, if it has changed since."""
        inode = entry.identity.partition(":")[0]
        rows = self._files.kept(self._routes_with_kept, [path]) if self.lingers(entry) else ()
        return max((row.version for row in rows if row.identity.startswith(f"{inode}:")), default=None)

    @cached_property
    def _may_linger(self) -> bool:
        """Only on a local disk is a writer sure to go on writing into a file that we have renamed."""
        feed, source = self._feed, self._feed.source
        wanted = feed.linger and not (feed.sidecars or feed.keep_source)
        return bool(wanted and isinstance(source, LocalStore) and source.is_on_own_disk())

    def own_date(self, path: str, match: Match | None) -> dt.date | None:
        told = (match and match.date) or path_date(path, self._last_year)
        return told and told + self._offset

    def claimed_date(self, entry: Entry, path: str) -> dt.date | None:
        """Give the date that an earlier run claimed it for."""
        return (hideout_date(entry.path.split("/")[-2]) or self.current_date) if path != entry.path else None

    def split_unchanged(self, entries: Sequence[Entry]) -> tuple[Sequence[Entry], Sequence[Entry]]:
        """Give the kept sources that are untouched since their delivery, and the rest."""
        if not (self._feed.keep_source and self._routes_with_kept):
            return (), entries
        changed = self._files.changed(self._routes_with_kept, entries)
        return [one for one in entries if one.path not in changed], [one for one in entries if one.path in changed]

    def unremoved(self, entries: Sequence[Entry], paths: Sequence[str]) -> list[Kept | None]:
        """For each, the ledger's row if this source was dealt with before."""
        if not self._routes_with_kept:
            return [None] * len(entries)
        rows = list(self._files.kept(self._routes_with_kept, paths))
        if self._feed.keep_source:
            by_path = {row.source: row for row in rows if row.outcome not in ("quarantined", "deleted")}
            return list(map(by_path.get, paths))
        by_version = {(row.source, row.identity): row for row in rows}
        found = [
            (by_version.get((path, entry.identity)), path == entry.path)
            for entry, path in zip(entries, paths, strict=True)
        ]
        # Inode numbers are used again: where a claimed file once was, this is another.
        return [None if row and row.hidden and is_visible else row for row, is_visible in found]
