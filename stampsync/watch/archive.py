"""What has changed in some folders of an archive."""

import contextlib
import os
from functools import cache
from pathlib import Path

from watchdog.observers.inotify_c import InotifyEvent

from stampsync.local import LocalStore
from stampsync.plugin import Store
from stampsync.rules.names import join
from stampsync.watch.inotify import IN, AskedInotify

_OF_FILES = IN.IN_CREATE | IN.IN_MOVE | IN.IN_DELETE | IN.IN_ATTRIB | IN.IN_MODIFY | IN.IN_CLOSE_WRITE
_MASK = _OF_FILES | IN.IN_DELETE_SELF | IN.IN_MOVE_SELF | IN.IN_ONLYDIR
_MOST_PATHS = 10_000
_INOTIFY = AskedInotify()


class ArchiveWatch:
    """Where it cannot watch, as on a share or a server, it can never tell what has changed."""

    def __init__(self, store: Store) -> None:
        self._root = store.local_path
        self._folders: dict[int, str] = {}
        self._covered: set[str] = set()
        self._tops: dict[Path, os.stat_result] = {}
        self._changed: set[str] | None = set()

    def add(self, folder: str) -> None:
        with contextlib.suppress(OSError):
            if self._root and self._changed is not None and _INOTIFY.count < _most_watches():
                path = self._root / folder
                if not folder or not self.covers(folder.rpartition("/")[0]):
                    self._tops[path] = path.stat()
                if LocalStore(path).is_on_own_disk():
                    with _INOTIFY.asking:  # Or else its first events could come before its number is known.
                        self._folders[_INOTIFY.add(os.fsencode(path), _MASK, self._hear)] = folder
                    self._covered.add(folder)
                    return
        self.close()

    def covers(self, folder: str) -> bool:
        return folder in self._covered

    def take(self) -> set[str] | None:
        # A folder above these gives no event when it is renamed.
        if not all(os.path.samestat(found, path.stat()) for path, found in self._tops.items()):
            return None
        with _INOTIFY.asking:
            _INOTIFY.ask()
            changed, self._changed = self._changed, None if self._changed is None else set()
        return changed

    def close(self) -> None:
        with _INOTIFY.asking:
            for watch in self._folders:
                _INOTIFY.remove(watch, self._hear)
            self._folders, self._covered, self._changed = {}, set(), None

    def _hear(self, event: InotifyEvent) -> None:
        """An event with no name is of a folder itself, or says that others were lost."""
        if not event.name or self._changed is None or len(self._changed) > _MOST_PATHS:
            self._changed = None
        elif not event.name.startswith(b"."):
            self._changed.add(join(self._folders[event.wd], os.fsdecode(event.name)))


@cache
def _most_watches() -> int:
    """The sources need theirs more."""
    return int(Path("/proc/sys/fs/inotify/max_user_watches").read_text(encoding="ascii")) // 4
