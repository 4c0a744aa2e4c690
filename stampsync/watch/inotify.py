"""An inotify instance that all feeds share: Linux gives a user only 128 by default.

watchdog's observer is not used. It holds all later events for half a second when a file is renamed to an
unwatched place, as each of our claims is, and it would put a watch on each of our hidden folders.
"""

import contextlib
import ctypes
import errno
import os
import select
import struct
import threading
from collections.abc import Callable, Iterator

from watchdog.observers.inotify_c import (
    InotifyConstants,
    InotifyEvent,
    WatchDescriptor,
    inotify_add_watch,
    inotify_init,
    inotify_rm_watch,
)

IN = InotifyConstants
Listener = Callable[[InotifyEvent], None]
_HEADER = struct.Struct("iIII")


class Inotify:
    """It is open while any folder is watched. Listeners are called on its one thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._listeners: dict[int, set[Listener]] = {}
        self._fd = self._wake = -1

    @property
    def count(self) -> int:
        return len(self._listeners)

    def add(self, folder: bytes, mask: int, listener: Listener) -> int:
        """Give the folder's watch number, or raise OSError."""
        with self._lock:
            if self._fd < 0:
                self._open()
            watch = inotify_add_watch(self._fd, folder, mask | IN.IN_MASK_ADD)
            if watch >= 0:
                self._listeners.setdefault(watch, set()).add(listener)
                return watch
            number = ctypes.get_errno()
            self._close_if_idle()
        if number in (errno.ENOSPC, errno.ENOMEM):
            raise OSError(errno.ENOSPC, "it has more folders than fs.inotify.max_user_watches allows")
        raise OSError(number, os.strerror(number))

    def remove(self, watch: int, listener: Listener) -> None:
        with self._lock:
            if listener in (listeners := self._listeners.get(watch, set())):
                listeners.remove(listener)
                if not listeners:
                    del self._listeners[watch]
                    inotify_rm_watch(self._fd, WatchDescriptor(watch))
                    self._close_if_idle()

    def _open(self) -> None:
        if (fd := inotify_init()) < 0:
            raise OSError(ctypes.get_errno(), "there are more watchers than fs.inotify.max_user_instances allows")
        os.set_inheritable(fd, False)
        self._fd = fd
        self._begin_reading()

    def _close_if_idle(self) -> None:
        if not self._listeners:
            self._end_reading()
            self._fd = -1

    def _begin_reading(self) -> None:
        woken, self._wake = os.pipe()
        threading.Thread(target=self._read, args=(self._fd, woken), name="stampsync-inotify", daemon=True).start()

    def _end_reading(self) -> None:
        """The reader closes its own descriptor: closed under it, the number could become another file's."""
        os.close(self._wake)

    def _read(self, fd: int, woken: int) -> None:
        ready = select.poll()
        ready.register(fd, select.POLLIN)
        ready.register(woken, select.POLLIN)
        while woken not in dict(ready.poll()):
            self._hand_out(fd)
        os.close(fd)
        os.close(woken)

    def _hand_out(self, fd: int) -> None:
        for event in _parse(os.read(fd, 1 << 16)):
            for listener in self._listeners_of(fd, event):
                listener(event)

    def _listeners_of(self, fd: int, event: InotifyEvent) -> set[Listener]:
        with self._lock:
            if fd != self._fd:
                return set()
            if event.is_queue_overflow:
                return set().union(*self._listeners.values())
            return set(self._listeners.get(event.wd, ()))


class AskedInotify(Inotify):
    """It has no thread, so whoever asks has heard of all that happened before. Hold `asking` for each call."""

    def __init__(self) -> None:
        super().__init__()
        self.asking = threading.Lock()

    def ask(self) -> None:
        with contextlib.suppress(BlockingIOError):
            while self._fd >= 0:
                self._hand_out(self._fd)

    def _begin_reading(self) -> None:
        os.set_blocking(self._fd, False)

    def _end_reading(self) -> None:
        os.close(self._fd)


def _parse(data: bytes) -> Iterator[InotifyEvent]:
    offset = 0
    while offset < len(data):
        watch, mask, cookie, length = _HEADER.unpack_from(data, offset)
        offset += _HEADER.size + length
        yield InotifyEvent(watch, mask, cookie, data[offset - length : offset].rstrip(b"\0"))


INOTIFY = Inotify()
