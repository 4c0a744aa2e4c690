"""Which files are being written, as far as events tell. It stands in where a lease is not allowed."""

import time
from typing import TYPE_CHECKING

from stampsync.engine.move.settling import SETTLE_BLIND

if TYPE_CHECKING:
    from watchdog.observers.inotify_c import InotifyEvent

LONGEST_STALL = 3600.0
"""Seconds. Truncating a file by its name looks like a write, and no close follows it."""
_MOST_CLOSED = 1000


class Writers:
    """A path is `in` it while it has been written to and not closed."""

    def __init__(self) -> None:
        self._open_until: dict[str, float] = {}
        self._just_closed: dict[str, None] = {}
        self._renamed: tuple[int, dict[str, float], bool] = (0, {}, False)

    def __contains__(self, path: object) -> bool:
        return isinstance(path, str) and time.monotonic() < self._open_until.get(path, 0)

    def hear(self, event: "InotifyEvent", path: str) -> None:
        if event.is_modify:
            if path not in self._just_closed:  # Setting the mtime of a finished upload looks like a write too.
                self._open_until[path] = time.monotonic() + LONGEST_STALL
        elif event.is_open:
            self._just_closed.pop(path, None)
        elif event.is_close_write:
            self._open_until.pop(path, None)
            self._remember_closed(path)
        elif event.is_queue_overflow:  # Their closes may be among the lost events.
            self._open_until = dict.fromkeys(self._open_until, time.monotonic() + SETTLE_BLIND)
            self._just_closed.clear()
        elif event.is_moved_from:
            was_closed = path in self._just_closed
            self._renamed = (event.cookie, self._forget(event, path), was_closed)
        elif event.is_delete or event.is_create or event.is_moved_to:
            self._forget(event, path)
            cookie, open_until, was_closed = self._renamed
            if event.is_moved_to and event.cookie == cookie:
                self._open_until.update({path + rest: until for rest, until in open_until.items()})
                if was_closed:
                    self._remember_closed(path)

    def _remember_closed(self, path: str) -> None:
        self._just_closed[path] = None
        if len(self._just_closed) > _MOST_CLOSED:
            del self._just_closed[next(iter(self._just_closed))]

    def _forget(self, event: "InotifyEvent", path: str) -> dict[str, float]:
        """Give what was open at or under a path, by the rest of its own path."""
        self._just_closed.pop(path, None)
        paths = [one for one in self._open_until if one.startswith(f"{path}/")] if event.is_directory else [path]
        return {one[len(path) :]: self._open_until.pop(one) for one in paths if one in self._open_until}
