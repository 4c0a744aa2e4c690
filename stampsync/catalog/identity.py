"""Which of the ledger's history is a feed's, whatever it and its places are called now."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from stampsync.catalog.owners import rows_at
from stampsync.config import Config, Feed
from stampsync.ledger import Ledger
from stampsync.ledger.arrivals import Recorded
from stampsync.ledger.routes import Route
from stampsync.plugin import Settings, StampsyncError, Store

_SAMPLE = 12


def identify_feeds(config: Config, ledger: Ledger) -> list[str]:
    """Hand each renamed feed its history, and record each feed's places. Give a note for each that was renamed."""
    notes = []
    with ledger.transaction():
        for feed in (feed for feed in config.feeds if not feed.broken):
            for old, routes in () if feed.is_one_off else _inheritances(config, ledger, feed):
                ledger.routes.hand_over([route.id for route in routes], old, feed.name)
                notes += [f"{feed.name}: it takes over the history of feed '{old}'"] * (old != feed.name)
            known = {route.destination for route in routes_of(ledger, feed) if route.source == feed.source.location}
            for place in {target.location for target in feed.targets} - known:
                ledger.routes.add(feed.name, feed.source.location, place, one_off=feed.is_one_off)
    return notes


def routes_of(ledger: Ledger, feed: Feed) -> list[Route]:
    """A one-off feed's name is only its folder's, which two senders may share."""
    if feed.is_one_off:
        places = (feed.destination.location, feed.withdrawn_to.location)
        return [route for route in ledger.routes.having("source", feed.source.location) if route.destination in places]
    return [route for route in ledger.routes.having("feed", feed.name) if not route.one_off]


def follow_moved_archives(config: Config, ledger: Ledger, feed: Feed, on_store: Callable[[str], None]) -> None:
    """Where a destination has changed, look whether the files went along. If not, they still count where they are."""
    here = {feed.destination.location, feed.withdrawn_to.location}
    for route in routes_of(ledger, feed):
        if route.destination not in here and (sample := ledger.files.latest(route.id, _SAMPLE)):
            target = feed.withdrawn_to if sample[0].is_reject else feed.destination
            on_store(f"{target.location} or {route.destination}")
            if found := _count_held(target, _unless_replaced(ledger, target, sample)):
                with contextlib.closing(open_earlier(config, feed, route.destination)) as earlier:
                    if found >= _count_held(earlier, sample):
                        ledger.routes.move([route.id], target.location)


def open_earlier(config: Config, feed: Feed, location: str) -> Store:
    """Open a place that the feed used to deliver to."""
    same_kind = location.partition("://")[:2] == feed.destination.location.partition("://")[:2]
    return config.registry.store(location, Settings(feed.destination_options if same_kind else {}, role="destination"))


def _inheritances(config: Config, ledger: Ledger, feed: Feed) -> Iterator[tuple[str, list[Route]]]:
    for name in feed.formerly:
        if routes := ledger.routes.having("feed", name):
            yield name, routes
    is_new = not routes_of(ledger, feed)
    for route in _between_its_places(ledger, feed):
        if route.one_off or route.feed not in config.configured:
            # Feeds may share both places, and one that has left must not pass its files to another kind of feed.
            sample = ledger.files.latest(route.id, _SAMPLE)
            if all(feed.selection.match(row.source) for row in sample) if sample else is_new:
                same_name = [one for one in ledger.routes.having("feed", route.feed) if not one.one_off]
                yield route.feed, [route] if route.one_off else same_name


def _between_its_places(ledger: Ledger, feed: Feed) -> list[Route]:
    routes = ledger.routes.having("source", feed.source.location)
    return [route for route in routes if route.destination == feed.destination.location]


def _unless_replaced(ledger: Ledger, store: Store, sample: Sequence[Recorded]) -> list[Recorded]:
    """A file that was delivered there since may have the same name and size."""
    there = {path: row.checksum for path, row, _ in rows_at(ledger, store, [row.path for row in sample])}
    return [row for row in sample if there.get(row.path, row.checksum) == row.checksum]


def _count_held(store: Store, sample: Sequence[Recorded]) -> int:
    try:
        return sum(bool((entry := store.stat(row.path)) and entry.size == row.size) for row in sample)
    except (StampsyncError, OSError):  # Whoever needs those files reports it.
        return 0
