"""Which of the archive's unrecorded files a feed could have delivered."""

import datetime as dt
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from stampsync.catalog.locations import located
from stampsync.config import Config, Feed
from stampsync.config.places import splits
from stampsync.ledger.arrivals import Recorded, pack_fields, storable_time
from stampsync.plugin import Absent, Entry, checksum_of
from stampsync.plugin.templates import template_parts
from stampsync.rules.names import split_version
from stampsync.rules.tracing import Origin, Tracer


class Doubt(Struct, frozen=True):
    """A file that may be one of a date's."""

    date: dt.date | None
    """None if it may be of any."""
    reason: str


class Adoption:
    def __init__(self, config: Config, feed: Feed, route: int, clock: Callable[[], float]) -> None:
        self._feed, self._route, self._clock = feed, route, clock
        self._last_year = feed.calendar.today(clock()).year + 1
        sharing = config.by_destination.get(feed.destination.location, ())
        self._neighbours = [other for other in sharing if other.name != feed.name]
        self._roster, self._tracer = feed.roster, self._tracer_for(feed)

    def trace(self, entry: Entry, dates: Collection[dt.date] | None = None) -> Recorded | Doubt | None:
        """Give the row that a file would have, less its checksum. `dates` limits it to those."""
        if self._roster is not self._feed.roster:  # Its file was edited.
            self._roster, self._tracer = self._feed.roster, self._tracer_for(self._feed)
        readings = (
            (name, version, self._origins(name, dates or ())) for name, version in self._readings(entry, dates or ())
        )
        name, version, origins = next((reading for reading in readings if reading[2]), ("", 0, []))
        if not origins or not self._is_data(entry, origin := origins[0]):
            return None
        if len(origins) > 1:
            return self._doubt(entry, None, "its name does not tell its date")
        if dates is not None and origin.date not in dates:
            return None
        if untold := sorted(self._fields_in_use.difference(origin.fields)):
            return self._doubt(entry, origin.date, f"its name does not tell its {{{untold[0]}}}")
        for other, tracer in self._neighbours_tracers:
            if tracer.origin(name) or tracer.origin(entry.path):
                return self._doubt(entry, origin.date, f"feed '{other}' could have delivered it too")
        fields = self._feed.roster.respell(origin.fields) if self._feed.roster else origin.fields
        time = min((entry.changed_ns or entry.modified_ns) / 1e9, self._clock())
        return Recorded(
            *("adopted", str(origin.date), origin.source, name, version, entry.size, "", pack_fields(fields)),
            *("", None, 0, None, storable_time(entry.modified_ns)),
            route=self._route,
            time=max(time, 0),
            removed_time=time,
        )

    def hashed(
        self, rows: Sequence[Recorded], on_read: Callable[[int], None] = lambda size: None
    ) -> Iterator[Recorded]:
        """Leave out those that have gone meanwhile."""
        from concurrent.futures import ThreadPoolExecutor

        store, algorithm = self._feed.destination, self._feed.checksum

        def counted(path: str) -> Iterator[bytes]:
            for chunk in store.read(path):
                on_read(len(chunk))
                yield chunk

        def read(row: Recorded) -> Recorded | None:
            try:
                return replace(row, checksum=checksum_of(counted(row.path), algorithm))
            except Absent:
                return None

        with ThreadPoolExecutor(store.workers) as threads:
            yield from filter(None, threads.map(read, rows))

    def _readings(self, entry: Entry, dates: Collection[dt.date]) -> Iterable[tuple[str, int]]:
        """`x_v2.csv` is a version of `x.csv` or a sender's own name. Give the likelier first."""
        own, split = (entry.path, 1), split_version(entry.path)
        if split is None or split[1] == 1:
            return [own]
        if first := self._feed.destination.stat(split[0]):
            came_before = entry.modified_ns < first.modified_ns and (entry.changed_ns or 0) < (first.changed_ns or 0)
            return [own, split] if came_before else [split, own]
        # With no first version, it is one only if its number would otherwise end up in a field.
        as_own, as_version = ([one.fields for one in self._origins(name, dates)[:1]] for name, _ in (own, split))
        return [own, split] if as_own == as_version else [split, own]

    def _origins(self, name: str, dates: Collection[dt.date]) -> list[Origin]:
        if origin := self._tracer.origin(name):
            return [origin]
        return next(filter(None, (self._tracer.origins_near(name, date) for date in dates)), [])

    def _is_data(self, entry: Entry, origin: Origin) -> bool:
        feed = self._feed
        if entry.size < feed.min_size or (feed.max_size is not None and entry.size > feed.max_size):
            return False
        if not all(map(feed.selection.enters, (folder for folder, _ in splits(origin.source)))):
            return False
        if any(sidecar.matches(path) for sidecar in feed.sidecars for path in (origin.source, entry.path)):
            return False
        return not any(_is_output(entry.path, output, origin.date) for output in feed.outputs)

    def _doubt(self, entry: Entry, date: dt.date | None, why: str) -> Doubt:
        return Doubt(date, f"the ledger does not know {located(self._feed.destination, entry.path)}, and {why}")

    @cached_property
    def _fields_in_use(self) -> set[str]:
        feed = self._feed
        in_steps = {field for field in feed.selection.fields for step in feed.steps if f"{{{field}}}" in step.text}
        return {*in_steps, *(feed.roster.fields if feed.roster else ()), *(feed.same_file.fields or ())}

    @cached_property
    def _neighbours_tracers(self) -> list[tuple[str, Tracer]]:
        return [(other.name, self._tracer_for(other)) for other in self._neighbours]

    def _tracer_for(self, feed: Feed) -> Tracer:
        return Tracer(feed.selection, feed.layout, feed.roster, self._last_year, feed.calendar.date_offset)


def _is_output(path: str, output: str, date: dt.date) -> bool:
    """A merge that is written into the archive would otherwise be merged into itself."""
    regex = "".join(
        re.escape(literal) + (re.escape(format(date, form)) if field == "date" else ".*" if field else "")
        for literal, field, form in template_parts(output)
    )
    return re.fullmatch(regex, path, re.DOTALL) is not None
