"""One feed's catalogue."""

import datetime as dt
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property, partial
from itertools import islice
from typing import Literal

from msgspec.structs import replace

from stampsync.catalog.adoption import Adoption, Doubt
from stampsync.catalog.archive import ArchiveWalk
from stampsync.catalog.day import Day
from stampsync.catalog.files import File, current_files
from stampsync.catalog.identity import follow_moved_archives, open_earlier, routes_of
from stampsync.catalog.locations import located
from stampsync.catalog.owners import rows_at
from stampsync.catalog.reachable import require_mounted
from stampsync.catalog.recorded import FilesByIdentity, RecordedDay
from stampsync.catalog.scan import in_chunks
from stampsync.config import Config, Feed
from stampsync.ledger import Ledger
from stampsync.ledger.arrivals import Recorded
from stampsync.ledger.routes import Route
from stampsync.local.lock import Stopped
from stampsync.plugin import Entry, LedgerError, StampsyncError, Store, Unreachable, explain
from stampsync.rules.dates import folder_date

_DATES_AT_ONCE, _ROWS_AT_ONCE = 32, 40_000
_MOST_SEARCHED = 100_000


class Catalog:
    """Making it touches no store. Threads share it. `on_store` hears of a place before it is asked, as it may hang."""

    def __init__(
        self,
        config: Config,
        ledger: Ledger,
        feed: Feed,
        clock: Callable[[], float],
        on_store: Callable[[str], None] = lambda place: None,
    ) -> None:
        self._config, self._ledger, self.feed, self._clock, self._on_store = config, ledger, feed, clock, on_store
        self._pretended: dict[str, list[Recorded]] = {}
        self.by_identity = FilesByIdentity(feed, self.recorded_day)
        self._stores = {target.location: target for target in (feed.withdrawn_to, feed.destination)}
        self._read_routes()

    def follow_moved_archives(self) -> None:
        if any(route.destination not in self._places for route in self.routes.values()):
            follow_moved_archives(self._config, self._ledger, self.feed, self._on_store)
        self._read_routes()  # Another run may have added one.

    def open_quarantine(self) -> None:
        """A feed that sends no rejects there has no route to it until a file is withdrawn."""
        feed = self.feed
        if not self.route_to(feed.withdrawn_to):
            self._ledger.routes.add(
                feed.name, feed.source.location, feed.withdrawn_to.location, one_off=feed.is_one_off
            )
            self._read_routes()

    def route_to(self, target: Store) -> int:
        """Give the route that deliveries are recorded under."""
        places = (self.feed.source.location, target.location)
        return next((one.id for one in self.routes.values() if (one.source, one.destination) == places), 0)

    def routes_to(self, *targets: Store) -> list[int]:
        """List the feed's routes to these places, from any source that it has had."""
        return [one.id for one in self.routes.values() if any(one.destination == store.location for store in targets)]

    def store_of(self, row: Recorded) -> Store:
        place = self.routes[row.route].destination
        if place not in self._stores:
            self._stores[place] = open_earlier(self._config, self.feed, place)
        return self._stores[place]

    def describe_source(self, row: Recorded) -> str:
        route = next(route for route in self._ledger.routes.all() if route.id == row.route)
        if route.source == self.feed.source.location:
            return f"{row.source} of feed '{route.feed}'"
        return f"{route.source.rstrip('/')}/{row.source} of feed '{route.feed}'"

    def close(self) -> None:
        for place in self._stores.keys() - self._places:
            self._stores[place].close()

    def pretend(self, row: Recorded) -> None:
        """Count what a dry run would have recorded."""
        self._pretended.setdefault(row.name or "", []).append(row)

    def recorded(self, date: dt.date) -> list[File]:
        """List a date's files by the ledger alone."""
        return self._files(self._rows(date))

    def recorded_day(self, date: dt.date) -> RecordedDay:
        def basis() -> object:
            gone = [(row.id, row.gone) for row in self._ledger.files.gone(self.routes, date)]
            return self.routes, self.feed.roster, gone

        return RecordedDay(self.feed, partial(self._rows, date), basis)

    def withdrawn(self, date: dt.date) -> list[Recorded]:
        return [row for row in self._ledger.files.gone(self.routes, date) if row.gone == "moved"]

    def mark_gone(self, row: Recorded, how: Literal["moved", "pruned"], *, is_there: bool = True) -> None:
        """Record that a copy is taken away. It is deleted after that, by this run or the next."""
        rows = self._ledger.files.named(self.routes, [row.name or ""]) if how == "moved" and not row.is_reject else ()
        # An earlier archive may hold the same version, which would be current in its place.
        twins = [
            one for one in rows if (one.version, one.checksum, one.is_reject) == (row.version, row.checksum, False)
        ]
        places = {self.routes[one.route].destination for one in (row, *twins)}
        self._ledger.repairs.mark_gone([one.id for one in self.routes.values() if one.destination in places], row, how)
        self._ledger.repairs.queue_removals([row.id] * is_there)

    def dates_of_copy(self, row: Recorded) -> set[str]:
        others = self._ledger.files.named([row.route], [row.name or ""]) if self.feed.layout.joins_dates else ()
        return {row.date, *(other.date for other in others if other.version == row.version)}

    def still_held(self, rows: Iterable[Recorded]) -> tuple[Recorded, ...]:
        """Leave out withdrawn files whose bytes we no longer have: a source may go only if they are somewhere."""
        pairs = ((row, self._ledger.repairs.successor(row)) for row in rows)
        return tuple(
            row for row, now in pairs if row.gone != "moved" or (now.checksum == row.checksum and self._is_held(now))
        )

    def repeats(self, date: dt.date) -> list[Recorded]:
        """List what came for a date, and was an earlier date's file again."""
        pretended = [row for rows in self._pretended.values() for row in rows if row.came_for == str(date)]
        return self._ledger.files.repeats_for(self.routes, date) + pretended

    def bearing_on(self, target: Store, names: Mapping[str, int | None]) -> list[Recorded]:
        """List versions that any feed has put there, or this one in an earlier archive. Each name has its new mtime."""
        routes = {route.id for route in self._ledger.routes.having("destination", target.location)}
        routes.update(self.routes if target is self.feed.destination else ())
        pretended = [row for name in names for row in self._pretended.get(name, ())] if self._pretended else []
        return self._ledger.files.bearing_on(routes, names) + [row for row in pretended if row.outcome != "repeated"]

    def day(self, date: dt.date) -> Day:
        return next(self.days([date]))

    def days(self, dates: Iterable[dt.date], on_list: Callable[[str], None] | None = None) -> Iterator[Day]:
        """Compare each date's place in the archive with the ledger. Nothing is written."""
        for some in self._in_pieces(list(dates)):
            try:
                yield from self._compare(some, self.walk(on_list))
            except (LedgerError, Stopped):
                raise
            except (StampsyncError, OSError) as error:
                yield from (Day(date, self.recorded(date), unreadable=explain(error)) for date in some)

    def walk(self, on_list: Callable[[str], None] | None = None) -> ArchiveWalk:
        return ArchiveWalk(self.feed, self._config.places, on_list or (lambda folder: self._beat()))

    def require_mounted(self) -> None:
        self._beat()
        require_mounted(self._ledger, self.feed.destination)

    def intended(self) -> set[str]:
        """Give the paths in the archive that deliveries are about to take, or have just taken."""
        routes = [route.id for route in self._ledger.routes.having("destination", self.feed.destination.location)]
        return {arrival.path for _, arrivals in self._ledger.files.open_intents(routes) for arrival in arrivals}

    def unrecorded(self, entries: list[Entry], dates: Collection[dt.date]) -> Iterator[Recorded | Doubt]:
        """Trace those of the archive's files that are not on record, as another date's or another feed's either."""
        adoption, store = self._adoption, self.feed.destination
        for some in in_chunks(entries):
            self._beat()
            listed = {entry.path: entry for entry in some}
            owners = {
                path: route for path, row, route in rows_at(self._ledger, store, listed) if _knows(row, listed[path])
            }
            for entry in some:
                owner = owners.get(entry.path)
                if owner is None:
                    yield from filter(None, [adoption.trace(entry, dates)])
                elif self._has_left(owner) and isinstance(row := adoption.trace(entry, dates), Recorded):
                    advice = f'if that is this feed, set formerly = "{owner.feed}"'
                    reason = f"{located(store, entry.path)} came by feed '{owner.feed}', which has left the config"
                    yield Doubt(dt.date.fromisoformat(row.date), f"{reason}; {advice}")

    def dates(self) -> list[dt.date]:
        """List every date that the ledger or the archive may have files for."""
        dates = self._ledger.history.dates(self.routes)

        def enter(folder: str) -> bool:
            dates.update(filter(None, [told := folder_date(folder)]))
            return told is None

        traced = map(self._adoption.trace, self.walk().everything(enter))
        dates |= {dt.date.fromisoformat(row.date) for row in traced if isinstance(row, Recorded)}
        return sorted(dates)

    def adopt(self, day: Day, run: Callable[[], int], on_read: Callable[[int], None], *, done: bool = False) -> Day:
        """Hash and record a day's unrecorded files. `run` gives the id to record them under.

        With `done`, the steps have had them.
        """
        if not day.unrecorded or self._ledger.database.read_only:
            return day
        for rows in in_chunks(self._adoption.hashed(day.unrecorded, on_read), 1000):
            with self._ledger.transaction():
                run_id = run()
                self._ledger.files.add([replace(row, run=run_id) for row in rows])
                if done:
                    self.mark_adopted_done(day.date)
                elif self.feed.steps:
                    self._ledger.follow_ups.add(self.feed.name, "steps", [str(day.date)], self._ledger.files.last_id())
        lost = {file.current.id for file in day.files if file.is_lost}
        return replace(day, unrecorded=[]).having(self.recorded(day.date), lost)

    def mark_adopted_done(self, date: dt.date) -> None:
        rows = [row.id for row in self._rows(date) if row.outcome == "adopted"]
        for step in self.feed.steps:
            self._ledger.steps.add(self.feed.name, step.key, date, rows, None)

    def with_checksum(self, row: Recorded) -> Recorded:
        return row if row.checksum else next(self._adoption.hashed([row], lambda size: self._beat()), row)

    def found_copies(self, mtimes: Collection[int]) -> list[Recorded]:
        """List copies with these mtimes that the ledger did not see come, and so knows no sender's path for."""
        rows = self._ledger.files.adopted_with(self.routes, mtimes)
        older = [mtime for mtime in mtimes if mtime < self._began_ns]
        traced = [self._adoption.trace(entry) for mtime in older for entry in self._older_copies.get(mtime, ())]
        return rows + [row for row in traced if isinstance(row, Recorded)]

    @cached_property
    def _began_ns(self) -> float:
        return (self._ledger.history.began() or self._clock()) * 1e9

    @cached_property
    def _older_copies(self) -> dict[int, list[Entry]]:
        """By mtime, which only a local copy is sure to keep: the copies that may be older than the ledger."""
        copies = defaultdict(list)
        if self.feed.destination.local_path:
            for entry in islice(self.walk().everything(), _MOST_SEARCHED):
                if entry.modified_ns < self._began_ns:
                    copies[entry.modified_ns].append(entry)
        return copies

    @cached_property
    def _places(self) -> set[str]:
        return {self.feed.destination.location, self.feed.withdrawn_to.location}

    @cached_property
    def _adoption(self) -> Adoption:
        return Adoption(self._config, self.feed, self.route_to(self.feed.destination), self._clock)

    def _beat(self) -> None:
        self._on_store(self.feed.destination.location)

    def _is_held(self, row: Recorded) -> bool:
        self._on_store((store := self.store_of(row)).location)
        return store.stat(row.path) is not None

    def _read_routes(self) -> None:
        self.routes = {route.id: route for route in routes_of(self._ledger, self.feed)}

    def _rows(self, date: dt.date, first: int = 0) -> list[Recorded]:
        rows = [row for some in self._pretended.values() for row in some if row.date == str(date)]
        pretended = [row for row in rows if row.outcome in ("delivered", "duplicate")]
        return self._ledger.files.archived(self.routes, date, first) + pretended

    def _files(self, rows: Iterable[Recorded]) -> list[File]:
        return current_files(rows, self.feed.same_file, self.feed.selection)

    def _in_pieces(self, dates: list[dt.date]) -> Iterator[list[dt.date]]:
        """Memory holds all files of a piece. Without a folder for each date, each piece lists the whole archive."""
        may_split = len(dates) > 1 and "{date" in self.feed.layout.template.text.rpartition("/")[0]
        piece, rows = [], 0
        for date in dates:
            piece.append(date)
            rows += self._ledger.files.count(self.routes, date) if may_split else 0
            if len(piece) == _DATES_AT_ONCE or rows >= _ROWS_AT_ONCE:
                yield piece
                piece, rows = [], 0
        yield from filter(None, [piece])

    def _compare(self, dates: list[dt.date], walk: ArchiveWalk) -> list[Day]:
        store = self.feed.destination
        self.require_mounted()
        listed = {entry.path: entry for entry in walk.of_dates(set(dates))}
        for folder, reason in walk.unreadable.items():
            raise Unreachable(f"{located(store, folder)} cannot be read: {reason}")
        # A delivery has an intent before it has a name, and a row before it loses the intent: so this order.
        known = self.intended()
        recorded, here = {date: self.recorded_day(date) for date in dates}, set(self.routes_to(store))
        rows = (row for one in recorded.values() for row in one.rows)
        known |= {row.path for row in rows if row.route in here and _knows(row, listed.get(row.path))}
        found: dict[str, list[Recorded]] = defaultdict(list)
        doubts: dict[dt.date | None, str] = {}
        for traced in self.unrecorded([entry for path, entry in listed.items() if path not in known], dates):
            if isinstance(traced, Doubt):
                doubts.setdefault(traced.date, traced.reason)
            else:
                found[traced.date].append(traced)
        days = []
        for date in dates:
            unrecorded = sorted(found[str(date)], key=lambda row: row.version)
            one, doubt = recorded[date], doubts.get(date, doubts.get(None))
            files = self._files(one.rows + unrecorded) if unrecorded else one.files.in_order.copy()
            days.append(self._with_losses(Day(date, files, unrecorded, doubt=doubt, listed=listed, recorded=one), here))
        return days

    def _has_left(self, route: Route) -> bool:
        return route.id not in self.routes and not route.one_off and route.feed not in self._config.configured

    def _with_losses(self, day: Day, here: Collection[int]) -> Day:
        """A file that was not listed may lie in an earlier archive, under an earlier layout, or have come since."""
        unseen = [
            row
            for file in day.files
            if (row := file.current).id and not row.gone and not (row.route in here and row.path in day.listed)
        ]
        lost = {row.id: self.store_of(row) for row in unseen if not self._is_held(row)}
        for store in set(lost.values()):
            if store.stat("") is None:
                reason = f"{store.location} is unreachable: it had files of {day.date}, and the folder is not there"
                return replace(day, unreadable=reason)
        return day.having(day.files, lost)


def _knows(row: Recorded, entry: Entry | None) -> bool:
    """A file that someone was still copying in when it was adopted is adopted again."""
    return row.outcome != "adopted" or entry is None or entry.size == row.size
