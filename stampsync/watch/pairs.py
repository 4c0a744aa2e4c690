"""Which files and sidecars in a source go together, so that an event calls for a look at a few and not at all."""

import os
from collections.abc import Collection

from stampsync.config import Feed
from stampsync.engine.move.sidecars import PairedScope, spelling_key
from stampsync.rules.names import join


class Pairs:
    """It lists a folder's names once, and must then hear of every path that appears. Some may have gone since."""

    def __init__(self, feed: Feed) -> None:
        self._feed, self._root = feed, feed.source.location
        self._listed: set[str] = set()
        self._members: dict[str, set[str]] = {}
        """By a sidecar's `spelling_key`: its spellings, and its files unless it speaks for a whole folder."""

    def scope(self, paths: Collection[str]) -> PairedScope | None:
        """Give None where a whole folder has to be looked at."""
        for path in paths:
            self._add(path)
        if any(os.path.isdir(os.path.join(self._root, path)) for path in paths):
            self._listed.clear()  # What a folder holds may have come with no events.
            return None
        try:
            if any(map(self._concerns_a_folder, paths)):
                return None
        except OSError:  # The pass reports it.
            return None
        found, left = set(paths), list(paths)
        while left:
            more = {other for key in self._keys(left.pop()) for other in self._members.get(key, ())} - found
            found |= more
            left += more
        return PairedScope(found)

    def _concerns_a_folder(self, path: str) -> bool:
        self._list(path.rpartition("/")[0])
        for sidecar in (one for kind in self._feed.sidecars if kind.per_folder for one in kind.paths_for(path)):
            self._list(sidecar.rpartition("/")[0])
            spellings = self._members.get(spelling_key(sidecar), ())
            if any(os.path.lexists(os.path.join(self._root, one)) for one in spellings):
                return True
        return False

    def _list(self, folder: str) -> None:
        if folder not in self._listed:
            for name in os.listdir(os.path.join(self._root, folder)):
                self._add(join(folder, name))
            self._listed.add(folder)

    def _add(self, path: str) -> None:
        for key in self._keys(path):
            self._members.setdefault(key, set()).add(path)

    def _keys(self, path: str) -> list[str]:
        kinds = self._feed.sidecars
        if any(kind.matches(path) for kind in kinds):
            return [spelling_key(path)]
        if path.startswith(".", path.rfind("/") + 1) or not self._feed.selection.match(path):
            return []
        return [spelling_key(kind.paths_for(path)[0]) for kind in kinds if not kind.per_folder]
