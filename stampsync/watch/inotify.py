"""Watches on a tree of folders, on watchdog's inotify layer.

watchdog's observer is not used. It holds all later events for half a second when a file is renamed to an
unwatched place, as each of our claims is, and it would put a watch on each of our hidden folders.
"""

import contextlib
import ctypes
import errno
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from watchdog.observers.inotify_c import (
    InotifyConstants,
    InotifyEvent,
    InotifyFD,
    WatchDescriptor,
    inotify_add_watch,
    inotify_rm_watch,
)

from stampsync.catalog.scan import DEEPEST
from stampsync.rules.names import join

IN = InotifyConstants
_ALWAYS = IN.IN_CREATE | IN.IN_MOVE | IN.IN_ATTRIB | IN.IN_DELETE_SELF | IN.IN_ONLYDIR | IN.IN_DONT_FOLLOW


class WatchedTree(InotifyFD):
    """One thread reads it, and any may close it. Running out of watches raises OSError."""

    def __init__(self, root: Path, mask: int, enter: Callable[[str], bool]) -> None:
        super().__init__()
        self._is_reading = False  # Or else a close before the first read would leave the descriptors open.
        self._root, self._mask, self._enter = root, mask | _ALWAYS, enter
        self._folders: dict[WatchDescriptor, str] = {}
        self._moved_away: set[WatchDescriptor] = set()

    def events(self) -> Iterator[tuple[InotifyEvent, str]]:
        """Yield each event with its path, until closed. An overflow has the root's path, which is ""."""
        while events := self.read_events():
            for event in events:
                if (path := self._path_of(event)) is not None:
                    if event.is_directory or event.is_queue_overflow:
                        self._follow(event, path)
                    yield event, path
                if self._moved_away and not event.is_moved_from:
                    self._unwatch_moved()

    def watch(self, top: str) -> None:
        """Watch a folder and all that is under it."""
        folders = [top]
        while folders:
            folder = folders.pop()
            if folder.count("/") < DEEPEST and self._enter(folder) and self._watch_one(folder):
                with contextlib.suppress(OSError), os.scandir(self._root / folder) as entries:  # A scan reports it.
                    folders += [join(folder, one.name) for one in entries if one.is_dir(follow_symlinks=False)]

    def _watch_one(self, folder: str) -> bool:
        with self._lock:  # Once closed, the descriptor's number may be another file's.
            if self._closed:
                return False
            watch = inotify_add_watch(self._inotify_fd, os.fsencode(self._root / folder), self._mask)
        if watch >= 0:
            self._folders[watch] = folder
            self._moved_away.discard(watch)
        elif ctypes.get_errno() in (errno.ENOSPC, errno.ENOMEM):
            raise OSError(errno.ENOSPC, "it has more folders than fs.inotify.max_user_watches allows")
        elif not folder:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return watch >= 0

    def _path_of(self, event: InotifyEvent) -> str | None:
        if event.is_queue_overflow:
            return ""
        folder = self._folders.pop(event.wd, None) if event.is_ignored else self._folders.get(event.wd)
        if folder is not None and event.name:
            return join(folder, os.fsdecode(event.name))
        return "" if folder == "" else None  # A folder's parent tells of it too.

    def _follow(self, event: InotifyEvent, path: str) -> None:
        if event.is_moved_from:
            self._moved_away |= {watch for watch, one in self._folders.items() if f"{one}/".startswith(f"{path}/")}
        elif event.is_create or event.is_moved_to or event.is_queue_overflow or (event.is_attrib and path):
            self.watch(path)

    def _unwatch_moved(self) -> None:
        with self._lock:
            while self._moved_away and not self._closed:
                self._folders.pop(watch := self._moved_away.pop(), None)
                inotify_rm_watch(self._inotify_fd, watch)
