"""Finding arrivals in the ledger by name, date and run."""

import heapq
import os
import re
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter

from msgspec.structs import replace

from stampsync.catalog import Catalog, File
from stampsync.catalog.files import current_files
from stampsync.ledger.arrivals import Recorded
from stampsync.ledger.history import Search
from stampsync.ledger.repairs import Operation
from stampsync.plugin import ConfigError
from stampsync.query.context import Query
from stampsync.rules.dates import Dates, days
from stampsync.rules.patterns import MOST_WILDCARDS, glob_regex
from stampsync.rules.same_file import SameFile
from stampsync.rules.selection import Selection

_LONGEST_PATTERN = 4096


class NameFilter:
    """A word is looked for anywhere in a file's path. A glob, or a path, must match how the path ends."""

    def __init__(self, text: str) -> None:
        if len(text) > _LONGEST_PATTERN or len(re.findall(r"\*+", text)) > MOST_WILDCARDS:
            raise ConfigError(f"a pattern can have {_LONGEST_PATTERN:,} characters and {MOST_WILDCARDS} wildcards")
        self._text = re.sub(r"\*{3,}", "**", text.removeprefix("./") + "**" * text.endswith("/"))
        self._names_folders = "/" in text
        regex = f"(?:^|/){glob_regex(self._text)}\\Z" if re.search(r"[*?/]", text) else re.escape(text)
        self._search = re.compile(regex, re.IGNORECASE | re.DOTALL).search

    def matches(self, root: str, path: str) -> bool:
        return bool(path and self._search(f"{root}/{path}" if self._names_folders else path))

    def pieces(self, roots: Iterable[str]) -> list[str]:
        """List text that a matching path must hold below its root."""
        above = "/".join(roots).lower() if self._names_folders else ""
        return [piece for piece in re.split(r"[*?/]|[^ -~]", self._text) if piece.lower() not in above]


class LogSearch:
    def __init__(self, query: Query, pattern: str | None, dates: Dates | None, run: str | None) -> None:
        self._query, self._filter = query, NameFilter(pattern) if pattern else None
        found = query.run(run) if run is not None else None
        if run is not None and found is None:
            raise ConfigError(f"the ledger has no run '{run}'; a run that moved nothing is not recorded")
        roots = (root for route in query.routes for root in (route.source, route.destination))
        self._search = Search(
            [route.id for route in query.routes],
            (dates.first, dates.last) if dates else None,
            found.id if found else None,
            self._filter.pieces(roots) if self._filter else (),
        )

    def arrivals(self) -> Iterator[Recorded]:
        return filter(self._matches, self._query.history.arrivals(self._search))

    def with_operations(self) -> Iterator[Recorded | Operation]:
        """Yield arrivals, and what people did, oldest first."""
        feeds, run = {route.feed for route in self._query.routes}, self._search.run
        operations = [
            one
            for one in self._query.ledger.repairs.operations(self._search.dates)
            if one.feed in feeds
            and run in (None, one.run)
            and (not self._filter or self._filter.matches("", one.subject))
        ]
        return heapq.merge(self.arrivals(), operations, key=attrgetter("time"))

    def archived(self) -> Iterator[Recorded]:
        """Yield each file in the archives once, by name."""
        for routes in self._query.by_destination().values():
            search = replace(self._search, routes=routes, archived=True)
            yield from filter(self._matches, self._query.history.copies(search))

    def latest(self, *, with_checksums: bool) -> Iterator[Recorded]:
        """Yield the current version of each file, as the roster and the steps see them."""
        return self._query.watchdog.each(self._latest(with_checksums))

    def _latest(self, with_checksums: bool) -> Iterator[Recorded]:
        catalogs, run = self._query.configured_catalogs(), self._search.run
        others = {route.id: route for route in self._query.routes}
        seen: set[tuple[str, str]] = set()
        for catalog in catalogs:
            others = {route: one for route, one in others.items() if route not in catalog.routes}
            for row in self._chosen(self._held(catalog), run):
                if len(catalogs) > 1 and not row.id:  # Two one-off moves may share an archive.
                    if (place := (catalog.feed.destination.location, row.path)) in seen:
                        continue
                    seen.add(place)
                yield catalog.with_checksum(row) if with_checksums else row
        for feed in dict.fromkeys((route.feed, route.one_off and route.id) for route in others.values()):
            routes = [route.id for route in others.values() if (route.feed, route.one_off and route.id) == feed]
            yield from self._chosen(self._recorded(routes), run)

    def check_one_algorithm(self, rows: Callable[[], Iterable[Recorded]]) -> None:
        """A manifest cannot say which algorithm each line has, so its reader would report false damage."""
        recorded = self._query.history.algorithms(replace(self._search, archived=True))
        if len({*recorded, *(feed.checksum for feed in self._query.configured)}) > 1:
            used = {row.checksum.partition(":")[0] for row in rows()}
            if len(used) > 1:
                raise ConfigError(
                    f"these files have {' and '.join(sorted(used))} checksums, and a manifest takes one kind; "
                    "choose fewer with --feed or --date"
                )

    def _held(self, catalog: Catalog) -> Iterator[File]:
        def files() -> Iterator[File]:
            for day in catalog.days(days(*self._search.dates) if self._search.dates else catalog.dates()):
                day.require_readable()
                yield from day.held

        return iter({file.key: file for file in files()}.values()) if catalog.feed.layout.joins_dates else files()

    def _recorded(self, routes: list[int]) -> Iterator[File]:
        """Of a feed that has left the config, no patterns are known, and no options to reach a server with."""
        ledger, dates = self._query.ledger, self._search.dates
        for date in sorted(ledger.history.dates(routes)):
            if not dates or dates[0] <= date <= dates[1]:
                for file in current_files(ledger.files.archived(routes, date), SameFile(), Selection()):
                    place = self._query.all_routes[file.current.route].destination
                    if file.is_pruned:
                        continue
                    self._query.watchdog.beat(place)
                    if "://" in place or os.path.exists(f"{place}/{file.current.path}"):
                        yield file

    def _chosen(self, files: Iterable[File], run: int | None) -> Iterator[Recorded]:
        rows = (file.current for file in files)
        return (row for row in rows if self._matches(row) and (run is None or run in (row.run, row.removed_run)))

    def _matches(self, arrival: Recorded) -> bool:
        if self._filter is None:
            return True
        route, matches = self._query.all_routes[arrival.route], self._filter.matches
        return matches(route.source, arrival.source) or matches(route.destination, arrival.path)
