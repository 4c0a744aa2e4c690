"""Finding arrivals in the ledger by name, date and run."""

import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from stampsync.ledger.history import Recorded, Search
from stampsync.plugin import ConfigError
from stampsync.query.context import Query
from stampsync.rules.dates import Dates
from stampsync.rules.patterns import MOST_WILDCARDS, glob_regex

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

    def archived(self, *, only_latest: bool) -> Iterator[Recorded]:
        """Yield each file in the archives once, by name."""
        for routes in self._query.by_destination().values():
            search = replace(self._search, routes=routes, archived=True, current=only_latest)
            yield from filter(self._matches, self._query.history.copies(search))

    def check_one_algorithm(self, *, only_latest: bool) -> None:
        """A manifest cannot say which algorithm each line has, so its reader would report false damage."""
        if len(self._query.history.algorithms(replace(self._search, archived=True))) > 1:
            used = {arrival.checksum.partition(":")[0] for arrival in self.archived(only_latest=only_latest)}
            if len(used) > 1:
                raise ConfigError(
                    f"these files have {' and '.join(sorted(used))} checksums, and a manifest takes one kind; "
                    "choose fewer with --feed or --date"
                )

    def _matches(self, arrival: Recorded) -> bool:
        if self._filter is None:
            return True
        route, matches = self._query.all_routes[arrival.route], self._filter.matches
        return matches(route.source, arrival.source) or matches(route.destination, arrival.path)
