"""Finding where the chosen feeds' folders really are, without waiting for one that hangs."""

import collections
import queue
import threading
from collections.abc import Hashable, Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from stampsync.config.model import Feed, Rival
from stampsync.config.places import Paths, check_target, own_paths_in
from stampsync.config.values import within
from stampsync.local import LocalStore
from stampsync.plugin import Store

_SLOW, _TOO_SLOW = 0.1, 1.0
"""Seconds without an answer before more threads go on with the rest, and before the slow ones are left for the run."""


class Folders:
    def __init__(self, own_paths: Sequence[Path], spelling: Paths) -> None:
        self._own_paths, self._spelling, self._real = own_paths, spelling, Paths(look=True)
        self._lineages: dict[str, dict[Hashable, str]] = {}

    def locate_all(self, feeds: Sequence[Feed]) -> list[Feed]:
        """A feed whose folders do not answer keeps their spelling, and is checked when it runs."""
        to_do, found = collections.deque(feeds), dict[str, Feed]()
        answers: queue.SimpleQueue[tuple[str, Feed | Exception]] = queue.SimpleQueue()
        threads = 0
        while len(found) < len(feeds):
            try:
                name, answer = answers.get(timeout=0 if not threads else _SLOW if to_do else _TOO_SLOW)
            except queue.Empty:
                if not to_do and threads:
                    break
                for _ in range(threads or 1):
                    threading.Thread(target=self._work, args=(to_do, answers), daemon=True).start()
                threads += threads or 1
                continue
            if isinstance(answer, Exception):
                raise answer
            found[name] = answer
        return [found.get(feed.name) or replace(feed, check_places=partial(self._locate, feed)) for feed in feeds]

    def may_lie_in(self, inner: Store, outer: Store, *feeds: Feed) -> bool:
        """`feeds` are those whose stores these are."""
        paths = self._spelling if any(feed.check_places for feed in feeds) else self._real
        return paths.may_lie_in(inner, outer)

    def with_rivals(self, feeds: Sequence[Feed], all_feeds: Sequence[Feed]) -> list[Feed]:
        """Find the other feeds that see some of each one's files. `all_feeds` are as the config spells them."""
        lineages = {
            feed.name: self._spelling.lineage(feed.source) | self._lineages.get(feed.name, {}) for feed in all_feeds
        }
        at: dict[Hashable, list[Feed]] = collections.defaultdict(list)
        for feed in all_feeds:
            for key in (key for key, prefix in lineages[feed.name].items() if not prefix):
                at[key].append(feed)
        rivals: dict[str, dict[str, Rival]] = {feed.name: {} for feed in all_feeds}
        for inner in all_feeds:
            above = {
                outer.name: (outer, prefix) for key, prefix in lineages[inner.name].items() for outer in at.get(key, ())
            }
            for outer, prefix in (one for name, one in above.items() if name != inner.name):
                rivals[inner.name][outer.name] = Rival(outer.name, outer.selection, prefix, "")
                if prefix:
                    rivals[outer.name][inner.name] = Rival(inner.name, inner.selection, "", prefix)
        return [replace(feed, rivals=list(rivals[feed.name].values())) for feed in feeds]

    def _work(self, to_do: collections.deque[Feed], answers: queue.SimpleQueue[tuple[str, Feed | Exception]]) -> None:
        while True:
            try:
                feed = to_do.popleft()
            except IndexError:
                return
            try:
                answers.put((feed.name, self._locate(feed)))
            except Exception as error:
                answers.put((feed.name, error))

    def _locate(self, feed: Feed) -> Feed:
        source, destination, *quarantine = map(resolved, (feed.source, *feed.targets))
        with within(f"feed '{feed.name}'"):
            with within("source"):
                self._real.check_folder(source)
            for key, target in zip(("destination", "quarantine"), (destination, *quarantine), strict=False):
                with within(key):
                    check_target(target, source, self._real)
        selection = replace(feed.selection, own_paths=own_paths_in(source, self._own_paths, self._real))
        self._lineages[feed.name] = self._real.lineage(source)
        return replace(
            feed, source=source, destination=destination, quarantine=next(iter(quarantine), None), selection=selection
        )


def resolved(store: Store) -> Store:
    return store.resolved() if isinstance(store, LocalStore) else store
