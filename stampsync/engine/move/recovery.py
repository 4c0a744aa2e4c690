"""Taking a feed's turn, and finishing what a crash left."""

import contextlib
from collections.abc import Iterator
from itertools import groupby

from stampsync.catalog.locations import located
from stampsync.catalog.owners import rows_at
from stampsync.catalog.reachable import remember_mount
from stampsync.catalog.scan import in_chunks
from stampsync.config import Feed
from stampsync.engine.context import Run, reading_time
from stampsync.engine.move.recorder import Recorder
from stampsync.engine.waits import Progress
from stampsync.ledger.arrivals import Recorded
from stampsync.plugin import Event, Source, StampsyncError, Store, Unreachable, checksum_of, explain


def lock_source(run: Run, feed: Feed, progress: Progress) -> contextlib.AbstractContextManager[list[int]]:
    source, patience = feed.source, run.config.patience

    def on_wait() -> None:
        progress.beat(extra_seconds=patience)  # The lock has the better message.
        run.observer.note(f"{feed.name}: waiting for another run on {source.location}")

    return run.ledger.database.lock_source(feed.name, source, run.stop, on_wait)


def recover(run: Run, feed: Feed, progress: Progress, *, thoroughly: bool) -> Iterator[tuple[int, Event]]:
    """Call it with the source locked. Yield each event with the row that it reports, if any."""
    catalog = run.catalog(feed)
    if thoroughly:
        catalog.follow_moved_archives()
        for store in (feed.source, *feed.targets):
            remember_mount(run.ledger, store)
    for target in (feed.destination, feed.withdrawn_to):
        if not (recorder := Recorder(run, feed, target, progress)).id:
            continue
        try:
            if thoroughly:
                recorder.sweep()
        except OSError as error:
            raise Unreachable(f"{target.location} is unreachable: {explain(error)}") from error
        for row, arrival in recorder.finish_open_intents():
            if arrival.outcome != "withdrawn":
                yield from ((row, event) for event in recorder.events([arrival]))
    yield from ((0, event) for event in remove_gone_copies(run, feed, progress))


def remove_gone_copies(run: Run, feed: Feed, progress: Progress) -> Iterator[Event]:
    """Delete the copies that the ledger has as withdrawn, released or pruned."""
    catalog = run.catalog(feed)
    for store, rows in groupby(run.ledger.repairs.removals(catalog.routes), catalog.store_of):
        for some in in_chunks(rows):
            done, failures = [], []
            on_record = rows_at(run.ledger, store, [row.path for row in some])
            owners = {path: (route.feed, row.date) for path, row, route in on_record if not row.gone}
            with store.as_source() as source:
                for row in some:
                    progress.beat(extra_seconds=reading_time(feed, row.size))
                    try:
                        if owner := owners.get(row.path):
                            failures.append((row, "feed '{}' has it for {} too, so it was left".format(*owner)))
                        elif not _remove(store, source, row.path, _checksum_to_remove(run, row)):
                            failures.append((row, "it has changed since it was delivered, so it was left"))
                        done.append(row.id)
                    except Unreachable:
                        raise
                    except (StampsyncError, OSError) as error:
                        failures.append((row, f"it could not be removed: {explain(error)}"))
                source.flush()
            run.ledger.repairs.finish_removals(done)
            for row, reason in failures:
                yield run.event("failed", feed.name, source=located(store, row.path), reason=reason)


def _checksum_to_remove(run: Run, row: Recorded) -> str:
    """A copy that had been changed is in the quarantine as it was found."""
    now = run.ledger.repairs.successor(row)
    return now.checksum if now.outcome == "withdrawn" else row.checksum


def _remove(store: Store, source: Source, path: str, checksum: str) -> bool:
    """Only the recorded bytes go, whatever else has taken their name."""
    if entry := store.stat(path):
        claim = source.claim(entry, None)
        if checksum_of(source.read_claimed(claim), checksum.partition(":")[0]) != checksum:
            return False
        source.remove(claim)
    return True
