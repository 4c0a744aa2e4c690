"""Where a local folder has changed, from watchdog's inotify layer.

Its observer is not used. That holds all later events for half a second when a file is renamed to an
unwatched place, as each of our claims is, and it would put a watch on each of our hidden folders.
"""

import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

from watchdog.observers.inotify import InotifyWatchGroup
from watchdog.observers.inotify_c import InotifyConstants, InotifyEvent, InotifyFD, Mask
from watchdog.observers.inotify_move_event_grouper import PathedInotifyEvent

from stampsync.rules.selection import is_unfinished

_IN = InotifyConstants
_WANTED = Mask(_IN.IN_CREATE | _IN.IN_MODIFY | _IN.IN_CLOSE_WRITE | _IN.IN_MOVE | _IN.IN_DELETE_SELF)
_AFTER_CREATE = 0.25
"""Seconds. A close usually follows, but a hard link, or a file found in a new folder, gives none."""
_LONGEST_STALL = 3600
"""Seconds. Setting only a file's mtime looks like a write, and no close follows it."""


class _Watches(InotifyWatchGroup):
    def on_event(self, event: InotifyEvent) -> None:
        if event.is_moved_from and not event.is_directory:
            super().on_event(InotifyEvent(event.wd, _IN.IN_DELETE, event.cookie, event.name))
        elif not (event.is_directory and event.name.startswith(b".")):
            super().on_event(event)


class Changes:
    """Calls `look(path, seconds)` for each change, and `look("", 0)` if events were lost.

    A path is `in` it while it has been written to and not closed.
    """

    def __init__(self, root: Path, look: Callable[[str, float], None]) -> None:
        self._root, self._look = root, look
        self._start = len(os.fsencode(root).rstrip(b"/")) + 1
        self._identity = root.stat()
        self._written: dict[str, float] = {}
        self._renamed_while_open = 0
        self._root_was_deleted = False
        self._inotify = InotifyFD()
        self._inotify.start()
        try:
            self._watches = _Watches(self._inotify, os.fsencode(root), event_mask=_WANTED, is_recursive=True)
        except OSError:
            self._inotify.stop()
            raise
        self._reader = threading.Thread(target=self._read, name="stampsync-changes", daemon=True)
        self._reader.start()

    def __contains__(self, path: object) -> bool:
        return isinstance(path, str) and time.monotonic() - self._written.get(path, -_LONGEST_STALL) < _LONGEST_STALL

    def root_is_gone(self) -> bool:
        """Renaming it gives no event, so this has to be asked."""
        try:
            return self._root_was_deleted or not os.path.samestat(self._identity, self._root.stat())
        except OSError:
            return True

    def is_alive(self) -> bool:
        return self._reader.is_alive() and self._inotify.is_alive()

    def close(self) -> None:
        self._watches.deactivate()
        self._inotify.stop()

    def _read(self) -> None:
        while (change := self._watches.read_event()) is not None:
            event, path = change if isinstance(change, PathedInotifyEvent) else change[1]
            self._handle(event, os.fsdecode(path[self._start :]))

    def _handle(self, event: InotifyEvent, path: str) -> None:
        if not path:
            self._root_was_deleted |= event.is_delete_self
            self._look("", 0)
        elif event.is_modify:
            self._written[path] = time.monotonic()
        elif event.is_delete:
            if self._written.pop(path, None):
                self._renamed_while_open = event.cookie
        elif event.is_moved_to and event.cookie == self._renamed_while_open:
            self._written[path] = time.monotonic()
        elif event.is_close_write or event.is_moved_to or event.is_create:
            if not event.is_create:
                self._written.pop(path, None)
            if not (path.startswith(".") or "/." in path or is_unfinished(path.rpartition("/")[2])):
                self._look(path, _AFTER_CREATE if event.is_create else 0)
