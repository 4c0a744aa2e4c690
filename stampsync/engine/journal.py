"""A route's dealings with the ledger: recording batches, and finishing those that a crash left open."""

import datetime as dt
import time
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from stampsync.config import Feed
from stampsync.engine.context import Run, located
from stampsync.engine.moves import Move, Route
from stampsync.engine.transfer import holds
from stampsync.ledger.receipts import Receipt, unpack, unpack_fields
from stampsync.local.lock import short_id
from stampsync.plugin import Event, NotReady, Store
from stampsync.rules.names import origin, versioned


class Books:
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

    def record(self, receipts: Sequence[Receipt], intent: int | None) -> range:
        run, feed, ledger = self.run, self.feed, self.run.ledger
        with ledger.transaction():
            rows = ledger.files.record(self.id, run.ledger_id(), run.clock(), receipts, intent)
            dates = {receipt.date for receipt in receipts if receipt.outcome in ("delivered", "duplicate")}
            if feed.roster:
                ledger.follow_ups.add(feed.name, "roster", dates, rows.stop)
            if feed.steps:
                ledger.follow_ups.add(feed.name, "steps", dates, rows.stop)
            if feed.sidecars:
                sources = [receipt.source for receipt in receipts]
                ledger.releases.mark_used(run.route_id(feed, feed.destination), sources, time.time_ns())
            if run.config.channels:
                wanted = {name: run.wants_notice(name) for name in ("delivered", "duplicate")}
                run.post([self.event(one) for one in receipts if wanted.get(one.outcome, True)])
        return rows

    def finish_open_intents(self) -> Iterator[tuple[int, Receipt]]:
        """Record, and yield with its row, each copy that got its final name before a crash or a failed flush."""
        target = self.route.destination
        for intent, receipts in self.run.ledger.files.open_intents(self.id):
            paths = [versioned(receipt.name or "", receipt.version) for receipt in receipts]
            found = {
                path: one
                for path, one in zip(paths, receipts, strict=True)
                if holds(target, path, one.size, one.checksum)
            }
            if found:
                with target.as_destination(self.route.owner, len(found)) as destination:
                    for path in found:
                        destination.secure(path)
                    destination.flush()
            published = [replace(receipt, hidden=0) for receipt in found.values()]  # It may have been put back.
            yield from zip(self.record(published, intent), published, strict=True)

    def event(self, receipt: Receipt) -> Event:
        rejected = receipt.outcome in ("quarantined", "deleted")
        return self.run.event(
            "rejected" if rejected else "delivered" if receipt.outcome == "delivered" else "duplicate",
            self.feed.name,
            date=dt.date.fromisoformat(receipt.date),
            source=located(self.route.source, receipt.source),
            destination=receipt.name and located(self.route.destination, versioned(receipt.name, receipt.version)),
            size=receipt.size,
            checksum=receipt.checksum,
            fields=unpack_fields(receipt.fields) or None,
            reason=f"{receipt.reason}; {receipt.outcome}" if rejected else None,
        )


class BatchJournal:
    def __init__(self, books: Books) -> None:
        self._books, self._run = books, books.run
        self._intent: int | None = None

    def intend(self, packed_receipts: bytes) -> None:
        self._intent = self._run.ledger.files.intend(self._books.id, packed_receipts, self._intent)

    def record(self, packed_receipts: bytes, still_intended: bytes | None) -> range:
        receipts = unpack(packed_receipts)
        if not (receipts or self._intent):
            return range(0)
        with self._run.ledger.transaction():
            rows = self._books.record(receipts, self._intent)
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
