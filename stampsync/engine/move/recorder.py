"""A route's dealings with the ledger: recording batches, and finishing those that a crash left open."""

import datetime as dt
import time
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from stampsync.catalog.locations import located
from stampsync.config import Feed
from stampsync.engine.context import Run
from stampsync.engine.move.moves import Move, Route
from stampsync.engine.move.transfer import holds
from stampsync.ledger.arrivals import Arrival, unpack, unpack_fields
from stampsync.local.lock import short_id
from stampsync.plugin import Event, NotReady, Store
from stampsync.rules.names import origin, versioned


class Recorder:
    """One feed's files, on their way to one destination."""

    def __init__(self, run: Run, feed: Feed, target: Store) -> None:
        self.run, self.feed = run, feed
        self.id = run.route_id(feed, target)
        self.route = Route(
            feed.source, target, short_id(feed.source.location), feed.checksum, feed.mode, feed.keep_source
        )

    def look_up_names(self, moves: Sequence[Move]) -> None:
        holders = self.run.ledger.files.holders(self.id, [move.name for move in moves if move.name])
        for move in moves if holders else ():
            if move.name in holders:
                move.known_version, feed, source = holders[move.name]
                if feed != self.feed.name or origin(source) != origin(move.path):
                    move.held_by = f"{source} of feed '{feed}'"

    def record(self, arrivals: Sequence[Arrival], intent: int | None) -> range:
        run, feed, ledger = self.run, self.feed, self.run.ledger
        with ledger.transaction():
            rows = ledger.files.record(self.id, run.ledger_id(), run.clock(), arrivals, intent)
            dates = {arrival.date for arrival in arrivals if arrival.outcome in ("delivered", "duplicate")}
            if feed.roster:
                ledger.follow_ups.add(feed.name, "roster", dates, rows.stop)
            if feed.steps:
                ledger.follow_ups.add(feed.name, "steps", dates, rows.stop)
            if feed.sidecars:
                sources = [arrival.source for arrival in arrivals]
                ledger.sidecar_uses.mark_used(run.route_id(feed, feed.destination), sources, time.time_ns())
            if run.config.channels:
                wanted = {name: run.wants_notice(name) for name in ("delivered", "duplicate")}
                run.post([self.event(one) for one in arrivals if wanted.get(one.outcome, True)])
        return rows

    def finish_open_intents(self) -> Iterator[tuple[int, Arrival]]:
        """Record, and yield with its row, each copy that got its final name before a crash or a failed flush."""
        target = self.route.destination
        for intent, arrivals in self.run.ledger.files.open_intents(self.id):
            paths = [versioned(arrival.name or "", arrival.version) for arrival in arrivals]
            found = {
                path: one
                for path, one in zip(paths, arrivals, strict=True)
                if holds(target, path, one.size, one.checksum)
            }
            if found:
                with target.as_destination(self.route.owner, len(found)) as destination:
                    for path in found:
                        destination.secure(path)
                    destination.flush()
            published = [replace(arrival, hidden=0) for arrival in found.values()]  # It may have been put back.
            yield from zip(self.record(published, intent), published, strict=True)

    def event(self, arrival: Arrival) -> Event:
        rejected = arrival.outcome in ("quarantined", "deleted")
        return self.run.event(
            "rejected" if rejected else "delivered" if arrival.outcome == "delivered" else "duplicate",
            self.feed.name,
            date=dt.date.fromisoformat(arrival.date),
            source=located(self.route.source, arrival.source),
            destination=arrival.name and located(self.route.destination, versioned(arrival.name, arrival.version)),
            size=arrival.size,
            checksum=arrival.checksum,
            fields=unpack_fields(arrival.fields) or None,
            reason=f"{arrival.reason}; {arrival.outcome}" if rejected else None,
        )


class BatchJournal:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._run = recorder, recorder.run
        self._intent: int | None = None

    def intend(self, packed_arrivals: bytes) -> None:
        self._intent = self._run.ledger.files.intend(self._recorder.id, packed_arrivals, self._intent)

    def record(self, packed_arrivals: bytes, still_intended: bytes | None) -> range:
        arrivals = unpack(packed_arrivals)
        if not (arrivals or self._intent):
            return range(0)
        with self._run.ledger.transaction():
            rows = self._recorder.record(arrivals, self._intent)
            if still_intended:
                self.intend(still_intended)
        return rows

    def removed(self, rows: Sequence[int]) -> None:
        with self._run.ledger.transaction():
            self._run.ledger.files.mark_removed(rows, self._run.ledger_id(), self._run.clock())

    def advanced(self, size: int) -> None:
        if self._run.stop.is_set():
            raise NotReady("the run was stopped")
        self._run.observer.advanced(size)
