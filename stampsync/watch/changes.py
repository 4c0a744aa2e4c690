"""Where a local folder has changed. Events only say where to look."""

import os
from collections.abc import Callable
from pathlib import Path

from watchdog.observers.inotify_c import InotifyEvent

from stampsync.config import Feed
from stampsync.local.syscalls import may_lease
from stampsync.plugin import hideout_date
from stampsync.watch.inotify import IN
from stampsync.watch.tree import WatchedTree
from stampsync.watch.writers import Writers

_ANOTHER_USER = -1
_IF_NO_CLOSE = 0.25
"""Seconds. A close usually follows, but a hard link, or a file found in a new folder, gives none."""


class Changes:
    """Calls `look(path, seconds)` for each change to the feed's files, and `look("", 0)` if events were lost."""

    def __init__(self, root: Path, feed: Feed, look: Callable[[str, float], None]) -> None:
        self._root, self._feed, self._look = root, feed, look
        self._identity = root.stat()
        self._root_was_deleted = False
        self._hideouts: set[str] = set()
        self.writers = Writers()
        writes = 0 if may_lease(_ANOTHER_USER) else IN.IN_OPEN | IN.IN_MODIFY | IN.IN_DELETE
        self._tree = WatchedTree(root, IN.IN_CLOSE_WRITE | writes, self._is_wanted_folder, self._handle)

    def root_is_gone(self) -> bool:
        """Renaming it, or a folder above it, gives no event, so this has to be asked."""
        try:
            return self._root_was_deleted or not os.path.samestat(self._identity, self._root.stat())
        except OSError:
            return True

    def is_alive(self) -> bool:
        return self._tree.is_open

    def saw_claims_left(self) -> bool:
        """Ask between passes. What a killed run left claimed has to go before a newer file of that name."""
        hideouts = [self._hideouts.pop() for _ in range(len(self._hideouts))]
        return any(os.path.lexists(self._root / hideout) for hideout in hideouts)

    def close(self) -> None:
        self._tree.close()

    def _handle(self, event: InotifyEvent, path: str) -> None:
        self.writers.hear(event, path)
        if not path:
            self._root_was_deleted |= event.is_ignored
            if event.is_ignored or event.is_queue_overflow:
                self._look("", 0)
        elif event.is_close_write or event.is_moved_to or event.is_create or event.is_attrib:
            if self._is_wanted_folder(path) if event.is_directory else self._is_wanted_file(path):
                self._look(path, _IF_NO_CLOSE if event.is_create or event.is_attrib else 0)
            elif event.is_directory and hideout_date(path.rpartition("/")[2]):
                self._hideouts.add(path)

    def _is_wanted_folder(self, path: str) -> bool:
        return not _is_hidden(path) and (not path or self._feed.selection.enters(path))

    def _is_wanted_file(self, path: str) -> bool:
        if any(sidecar.matches(path) for sidecar in self._feed.sidecars):
            return True
        return not _is_hidden(path) and self._feed.selection.match(path) is not None


def _is_hidden(path: str) -> bool:
    return path.startswith(".", path.rfind("/") + 1)
