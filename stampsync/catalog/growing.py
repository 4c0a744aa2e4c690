"""A date's files as they grow: a watched archive need not be listed again for each delivery."""

from collections.abc import Iterable, Mapping
from typing import Protocol

from msgspec.structs import replace

from stampsync.catalog.day import Day
from stampsync.catalog.feed import Catalog
from stampsync.catalog.files import Change, File
from stampsync.plugin import Entry


class FolderWatch(Protocol):
    """Tells what has changed in some of an archive's folders."""

    def add(self, folder: str) -> None: ...

    def covers(self, folder: str) -> bool: ...

    def take(self) -> set[str] | None:
        """Give the paths that have changed since it was last asked, or None if it cannot tell."""

    def close(self) -> None: ...


class GrowingDay:
    def __init__(self, catalog: Catalog, day: Day, watch: FolderWatch | None) -> None:
        """It has the ledger as that is now. `watch` has had each folder since before that was listed for `day`."""
        self._catalog, self._store, self.date = catalog, catalog.feed.destination, day.date
        self._compared = replace(day, files=[], unrecorded=[])
        still_good = day.recorded if day.recorded and day.recorded.catch_up() is not None else None
        self._recorded = still_good or catalog.recorded_day(day.date)
        self.withdrawn = [row for row in self._recorded.rows if row.gone == "moved"]
        """From the same rows as the files. A step would never undo one that it was offered as both."""
        self._lost = {file.current.id for file in day.files if file.is_lost}
        self._here = set(catalog.routes_to(self._store))
        self._entries: dict[str, Entry | None] = {}
        self._under_way: set[str] = set()
        self._watch = None if day.unreadable or day.doubt else watch
        if self._watch and not self._look_at(self._recorded.files.in_order, day.listed, self._watch):
            self._watch = None

    @property
    def is_watched(self) -> bool:
        return self._watch is not None

    @property
    def day(self) -> Day:
        return self._compared.having(self._recorded.files.in_order, self._lost)

    def entry(self, file: File) -> Entry | None:
        """Tell how its copy was found in the archive."""
        path = file.current.path
        return self._entries.get(path) or self._compared.listed.get(path) if file.current.route in self._here else None

    def grow(self) -> list[Change] | None:
        """Give None if more may have happened than deliveries. It is then of no further use."""
        if self._watch is None:
            return None
        self._catalog.require_mounted()
        # A file has its name before it has its row, so the watch has then heard of each of these.
        if (changes := self._recorded.catch_up()) is None or (paths := self._watch.take()) is None:
            return None
        found = self._find(paths | self._under_way, self._watch)
        if found is None or any(self._entries.get(path, entry) != entry for path, entry in found.items()):
            return None
        if not self._look_at((new for _, new in changes), found, self._watch):
            return None
        others = {path: one for path, one in found.items() if one and one.kind == "file" and path not in self._entries}
        self._under_way = others.keys() & self._catalog.intended() if others else set()
        unknown = [entry for path, entry in others.items() if path not in self._under_way]
        return None if unknown and any(self._catalog.unrecorded(unknown, [self.date])) else changes

    def _find(self, paths: set[str], watch: FolderWatch) -> dict[str, Entry | None] | None:
        found = {path: self._store.stat(path) for path in paths}
        if folders := [path for path, one in found.items() if one and one.kind == "folder" and not watch.covers(path)]:
            walk = self._catalog.walk(watch.add)
            found |= {entry.path: entry for entry in walk.of_dates([self.date], folders)}
            if walk.unreadable:
                return None
        return found

    def _look_at(self, files: Iterable[File], found: Mapping[str, Entry | None], watch: FolderWatch) -> bool:
        """Tell whether each is as the ledger says, in a place that is watched."""
        for row in (file.current for file in files if not file.is_pruned):
            if row.route not in self._here or not watch.covers((path := row.path).rpartition("/")[0]):
                return False
            entry = self._entries[path] = found.get(path) or self._store.stat(path)
            if (entry is None) != (row.id in self._lost):
                return False
        return True
