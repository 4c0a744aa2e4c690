"""A route's dealings with the ledger: recording batches, and finishing those that a crash left open."""

import contextlib
import datetime as dt
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property

from msgspec.structs import replace

from stampsync.catalog.locations import prefix_of
from stampsync.catalog.reachable import require_mounted
from stampsync.config import Feed
from stampsync.engine.context import Run, reading_time
from stampsync.engine.move.moves import Move, Route
from stampsync.engine.move.unusual import Judge
from stampsync.engine.move.versions import RESTORED, Archive
from stampsync.engine.waits import Progress
from stampsync.ledger.arrivals import Arrival, Outcome, unpack, unpack_fields
from stampsync.local.lock import short_id
from stampsync.plugin import Entry, Event, EventName, NotReady, Store, disk
from stampsync.rules.patterns import HOUR

_EVENTS: dict[Outcome, EventName] = {
    "delivered": "delivered",
    "duplicate": "duplicate",
    "repeated": "duplicate",
    "quarantined": "rejected",
    "deleted": "rejected",
}


class Recorder:
    """For one feed's files, on their way to one destination."""

    def __init__(self, run: Run, feed: Feed, target: Store, progress: Progress, origin: Store | None = None) -> None:
        """`origin` is where the files are taken from, if that is not the source."""
        self.progress = progress
        self.run, self.feed, self.catalog = run, feed, run.catalog(feed)
        self.id = self.catalog.route_to(target)
        owner = short_id(feed.source.location)
        self.route = Route(
            origin or feed.source,
            target,
            owner,
            feed.checksum,
            feed.mode,
            feed.keep_source,
            feed.same_file.adds,
            feed.check_format,
        )
        self._from, self._to = prefix_of(feed.source), prefix_of(target)
        self._unusual: dict[str, str] = {}
        """Reasons that have yet to be shown, by path in the archive."""

    def begin_batch(self, moves: Sequence[Move]) -> None:
        target, source = self.route.destination, self.route.source
        self.progress.beat(extra_seconds=reading_time(self.feed, sum(move.entry.size for move in moves), len(moves)))
        require_mounted(self.run.ledger, target)  # It may have gone since the pass began.
        if target.local_path and not target.local_path.is_dir():
            if self.feed.mode:
                mode = self.feed.mode | (self.feed.mode & 0o444) >> 2
            else:
                mode = source.local_path.stat().st_mode if source.local_path else 0o750
            with contextlib.suppress(OSError):  # The batch says why it cannot be written to.
                disk.make_folder(target.local_path, mode & 0o775 | 0o700)

    def record(self, arrivals: Sequence[Arrival], intent: int | None) -> range:
        run, feed, ledger = self.run, self.feed, self.run.ledger
        with ledger.transaction():
            self._note_unusual(arrivals)
            rows = ledger.files.record(self.id, run.ledger_id(), run.clock(), arrivals, intent)
            dates = {arrival.date for arrival in arrivals if not arrival.is_reject} if feed.roster or feed.steps else ()
            dates = {*dates, *self._take_originals(arrivals, rows)}
            if feed.roster:
                ledger.follow_ups.add(feed.name, "roster", dates, rows.stop)
            if feed.steps:
                ledger.follow_ups.add(feed.name, "steps", self._for_steps(dates), rows.stop)
            for arrival in (arrival for arrival in arrivals if arrival.reason == RESTORED):
                ledger.steps.unpark(feed.name, arrival.date)
                ledger.repairs.mark_gone(self.catalog.routes_to(self.route.destination), arrival, None)
            if feed.sidecars:
                sources = [arrival.source for arrival in arrivals]
                ledger.sidecar_uses.mark_used(self.catalog.route_to(feed.destination), sources, time.time_ns())
            if wanted := {outcome for outcome, name in _EVENTS.items() if run.wants_notice(name)}:
                run.post([self.event(arrival) for arrival in arrivals if arrival.outcome in wanted])
            if self._unusual and run.wants_notice("unusual"):
                run.post([event for arrival in arrivals if (event := self._unusual_event(arrival))])
        return rows

    def _note_unusual(self, arrivals: Sequence[Arrival]) -> None:
        self._unusual.update(self._judge.of_arrivals(arrivals))
        self._judge.save()

    def foresee(self, arrival: Arrival, entry: Entry) -> None:
        """Judge what a dry run would record."""
        self._unusual.update(self._judge.foresee(arrival, entry))

    @cached_property
    def _judge(self) -> Judge:
        return Judge(self.run, self.feed)

    def _for_steps(self, dates: Collection[str]) -> Collection[str]:
        """A file may complete a week or a month, whose other dates a step has been holding back."""
        if not any(step.when_complete for step in self.feed.steps):
            return dates
        return {str(day) for date in dates for day in self.feed.calendar.days_of(dt.date.fromisoformat(date))}

    def _take_originals(self, arrivals: Sequence[Arrival], rows: range) -> set[str]:
        """A copy that a person moved goes in the transaction that records the new one. Give the dates that lose one."""
        ledger, dates = self.run.ledger, set()
        for arrival, row in zip(arrivals, rows, strict=True):
            if arrival.taken_from:
                self.catalog.mark_gone(original := ledger.files.get(arrival.taken_from), "moved")
                ledger.files.mark_removed([row], self.run.ledger_id(), self.run.clock())
                dates |= self.catalog.dates_of_copy(original)
        return dates

    def finish_open_intents(self) -> Iterator[tuple[int, Arrival]]:
        """Record, and yield with its row, each copy that got its final name before a crash or a failed flush."""
        target = self.route.destination
        for intent, arrivals in self.run.ledger.files.open_intents(self.catalog.routes_to(target)):
            self.progress.beat(extra_seconds=sum(reading_time(self.feed, one.size) for one in arrivals))
            found = {one.path: one for one in arrivals if Archive(target).holds(one.path, one.size, one.checksum)}
            if found:
                with target.as_destination(self.route.owner, len(found)) as destination:
                    for path in found:
                        destination.secure(path)
                    destination.flush()
            published = [replace(arrival, hidden=0) for arrival in found.values()]  # It may have been put back.
            yield from zip(self.record(published, intent), published, strict=True)

    def sweep(self) -> None:
        """Remove staged copies that a crash left, also under a source that the feed has since left."""
        sources = {self.catalog.routes[route].source for route in self.catalog.routes_to(self.route.destination)}
        in_use = self.run.config.places if len(sources) > 1 else ()
        for source in {self.feed.source.location, *sources.difference(in_use)}:
            self.route.destination.sweep(short_id(source))

    def events(self, arrivals: Iterable[Arrival]) -> Iterator[Event]:
        """Give each arrival's event, and after it its `unusual`."""
        for arrival in arrivals:
            yield self.event(arrival)
            if self._unusual and (unusual := self._unusual_event(arrival)):
                del self._unusual[arrival.path]
                yield unusual

    def _unusual_event(self, arrival: Arrival) -> Event | None:
        reason = self._unusual.get(arrival.path) if arrival.outcome == "delivered" else None
        return replace(self.event(arrival), event="unusual", reason=reason) if reason else None

    def event(self, arrival: Arrival) -> Event:
        fields = unpack_fields(arrival.fields) if arrival.fields else None
        return Event(
            _EVENTS[arrival.outcome],
            self.run.name,
            self.feed.name,
            dt.date.fromisoformat(arrival.date),
            self._from + arrival.source,
            arrival.name and self._to + arrival.path,
            arrival.size,
            arrival.checksum or None,
            fields,
            arrival.reason and (f"{arrival.reason}; {arrival.outcome}" if arrival.is_reject else arrival.reason),
            dry_run=self.run.dry_run,
            hour=int(fields[HOUR]) if fields and self.feed.calendar.every == "hour" and HOUR in fields else None,
        )


class BatchJournal:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._run = recorder, recorder.run
        self._intent: int | None = None
        self.recorded: list[Arrival] = []

    def intend(self, packed_arrivals: bytes) -> None:
        self._recorder.progress.beat()
        self._intent = self._run.ledger.files.intend(self._recorder.id, packed_arrivals, self._intent)

    def record(self, packed_arrivals: bytes, still_intended: bytes | None) -> range:
        arrivals = unpack(packed_arrivals)
        if not (arrivals or self._intent):
            return range(0)
        with self._run.ledger.transaction():
            rows = self._recorder.record(arrivals, self._intent)
            if still_intended:
                self.intend(still_intended)
        self.recorded = arrivals
        self._recorder.progress.beat()
        return rows

    def removed(self, rows: Sequence[int]) -> None:
        with self._run.ledger.transaction():
            self._run.ledger.files.mark_removed(rows, self._run.ledger_id(), self._run.clock())

    def all_differ(self, name: str, newest: int, checksum: str) -> bool:
        routes = self._recorder.catalog.routes_to(self._recorder.route.destination)
        return self._run.ledger.files.all_differ(routes, name, newest, checksum)

    def advanced(self, size: int) -> None:
        if self._run.stop.is_set():
            raise NotReady("the run was stopped")
        self._recorder.progress.beat()
        self._run.observer.advanced(size)
