"""Locks that die with their holder: `flock` on a folder."""

import contextlib
import errno
import fcntl
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from stampsync.local.folders import closing, open_root
from stampsync.plugin import StampsyncError, checksum_of, disk

_TRIES_IN_SILENCE = 10


class Stopped(StampsyncError):
    """The program was asked to stop."""


def short_id(text: str) -> str:
    return checksum_of([os.fsencode(text)], "blake3")[-16:]


@contextlib.contextmanager
def take_turn(
    place: Path | str, stop: threading.Event | None = None, on_wait: Callable[[], None] = lambda: None
) -> Iterator[int]:
    """Lock a folder, or a stand-in for a URL. A process that inherits the descriptor holds the lock too."""
    with closing(_open_lockable(place)) as fd:
        tries, stop = 0, stop or threading.Event()
        while not _try_lock(fd):
            if (tries := tries + 1) == _TRIES_IN_SILENCE:
                on_wait()
            if stop.wait(0.01):
                raise Stopped("stopped while waiting for another run")
        yield fd


def _try_lock(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _open_lockable(place: Path | str) -> int:
    if isinstance(place, Path):
        fd = open_root(place)
        try:
            _try_lock(fd)
            return fd
        except OSError as error:  # Some shares lock only what is open for writing, which a folder cannot be.
            os.close(fd)
            if error.errno not in (errno.EBADF, errno.ENOLCK, *disk.UNSUPPORTED):
                raise
    stand_in = Path("/tmp", f"stampsync-{short_id(str(place))}.lock")  # Not $TMPDIR, which differs between runs.
    with contextlib.suppress(FileExistsError):
        stand_in.mkdir()
        stand_in.chmod(0o755)
    return os.open(stand_in, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
