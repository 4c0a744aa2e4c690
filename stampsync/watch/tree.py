"""Watches on a tree of folders."""

import contextlib
import errno
import os
import threading
from collections.abc import Callable
from pathlib import Path

from watchdog.observers.inotify_c import InotifyEvent

from stampsync.catalog.scan import DEEPEST
from stampsync.rules.names import join
from stampsync.watch.inotify import IN, INOTIFY

_ALWAYS = IN.IN_CREATE | IN.IN_MOVE | IN.IN_ATTRIB | IN.IN_DELETE_SELF | IN.IN_ONLYDIR | IN.IN_DONT_FOLLOW


class WatchedTree:
    """Calls `tell` with each event and its path. An overflow has the root's path, which is ""."""

    def __init__(
        self, root: Path, mask: int, enter: Callable[[str], bool], tell: Callable[[InotifyEvent, str], None]
    ) -> None:
        self._root, self._mask, self._enter, self._tell = root, mask | _ALWAYS, enter, tell
        self._lock = threading.RLock()
        self._folders: dict[int, str] = {}
        self._moved_away: set[int] = set()
        self.is_open = True
        """It closes itself when it runs out of watches."""
        try:
            self._watch("")
        except OSError:
            self.close()
            raise

    def close(self) -> None:
        with self._lock:
            self.is_open = False
            self._unwatch(set(self._folders))

    def _hear(self, event: InotifyEvent) -> None:
        with self._lock:
            try:
                if self.is_open and (path := self._path_of(event)) is not None:
                    if event.is_directory or event.is_queue_overflow:
                        self._follow(event, path)
                    self._tell(event, path)
                if event.is_ignored:
                    self._unwatch({event.wd})
                if not event.is_moved_from:
                    self._unwatch(set(self._moved_away))
            except OSError:  # The feed finds it closed, tries again, and says why.
                self.close()

    def _watch(self, top: str) -> None:
        """Watch a folder and all that is under it."""
        folders = [top]
        while folders:
            folder = folders.pop()
            if folder.count("/") < DEEPEST and self._enter(folder) and self._watch_one(folder):
                with contextlib.suppress(OSError), os.scandir(self._root / folder) as entries:  # A scan reports it.
                    folders += [join(folder, one.name) for one in entries if one.is_dir(follow_symlinks=False)]

    def _watch_one(self, folder: str) -> bool:
        with self._lock:
            try:
                watch = INOTIFY.add(os.fsencode(self._root / folder), self._mask, self._hear)
            except OSError as error:
                if error.errno == errno.ENOSPC or not folder:
                    raise
                return False
            self._folders[watch] = folder
            self._moved_away.discard(watch)
            return True

    def _path_of(self, event: InotifyEvent) -> str | None:
        if event.is_queue_overflow:
            return ""
        folder = self._folders.get(event.wd)
        if folder is not None and event.name:
            return join(folder, os.fsdecode(event.name))
        return "" if folder == "" else None  # A folder's parent tells of it too.

    def _follow(self, event: InotifyEvent, path: str) -> None:
        if event.is_moved_from:
            self._moved_away |= {watch for watch, one in self._folders.items() if f"{one}/".startswith(f"{path}/")}
        elif event.is_create or event.is_moved_to or event.is_queue_overflow or (event.is_attrib and path):
            self._watch(path)

    def _unwatch(self, watches: set[int]) -> None:
        for watch in watches:
            self._folders.pop(watch, None)
            self._moved_away.discard(watch)
            INOTIFY.remove(watch, self._hear)
