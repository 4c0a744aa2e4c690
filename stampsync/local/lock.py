"""Locks that die with their holder: `flock` on a folder."""

import contextlib
import errno
import fcntl
import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from stampsync.local.folders import closing, open_root
from stampsync.local.syscalls import filesystem_of
from stampsync.plugin import StampsyncError, Unreachable, checksum_of, disk

PATIENCE = 600.0
"""Seconds: the default bound on a wait."""
_TRIES_IN_SILENCE = 10


class Stopped(StampsyncError):
    """The program was asked to stop."""


def short_id(text: str) -> str:
    return checksum_of([os.fsencode(text)], "blake3")[-16:]


@contextlib.contextmanager
def take_turn(
    place: Path | str,
    stop: threading.Event | None = None,
    on_wait: Callable[[], None] = lambda: None,
    *,
    patience: float = PATIENCE,
    with_all_under_it: bool = False,
    name: str = "",
) -> Iterator[list[int]]:
    """Lock a folder, or a stand-in for a URL. A process that inherits the descriptors holds the lock too.

    `with_all_under_it` shares the lock of each folder above, so that a run on one of those takes turns with this one.
    """
    with contextlib.ExitStack() as opened:
        wanted = {opened.enter_context(closing(_open_lockable(place))): fcntl.LOCK_EX}
        for above in _places_above(place) if with_all_under_it else ():
            with contextlib.suppress(Unreachable):  # If we cannot list it, no run of ours can take from it.
                wanted[opened.enter_context(closing(_open_lockable(above)))] = fcntl.LOCK_SH
        tries, stop, give_up = 0, stop or threading.Event(), time.monotonic() + patience
        while (held := next((fd for fd, kind in wanted.items() if not _try_lock(fd, kind)), None)) is not None:
            for fd in wanted:  # Two runs that each kept a part would wait for each other.
                fcntl.flock(fd, fcntl.LOCK_UN)
            if (tries := tries + 1) == _TRIES_IN_SILENCE:
                on_wait()
            if time.monotonic() > give_up:
                raise StampsyncError(
                    f"{describe_holder([held])} has held the lock on {name or place} for over {patience:g} s"
                )
            if stop.wait(0.01):
                raise Stopped("stopped while waiting for another run")
        yield list(wanted)


def describe_holder(files: Iterable[Path | int], *, only_writers: bool = False) -> str:
    """Name the process that has a lock on one of these, where the system tells."""
    with contextlib.suppress(OSError):
        inodes = tuple(f":{os.stat(file).st_ino}" for file in files if isinstance(file, int) or file.exists())
        for *_, kind, pid, inode, _start, _end in map(str.split, Path("/proc/locks").read_text().splitlines()):
            if inode.endswith(inodes) and (kind == "WRITE" or not only_writers):
                name, _, rest = Path(f"/proc/{pid}/stat").read_text().partition("(")[2].rpartition(") ")
                return f"process {pid} ({name}{', which is suspended' * rest.startswith('T')})"
    return "another process"


def _places_above(place: Path | str) -> Iterable[Path | str]:
    if isinstance(place, Path):
        return place.parents
    return (place[: slash.start()] for slash in re.finditer("(?<![:/])/(?=.)", place))


def _try_lock(fd: int, kind: int) -> bool:
    try:
        fcntl.flock(fd, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _open_lockable(place: Path | str) -> int:
    if isinstance(place, Path):
        fd = open_root(place)
        try:
            # Some shares lock only what is open for writing, which a folder cannot be.
            if not filesystem_of(fd).local and _try_lock(fd, fcntl.LOCK_EX):
                fcntl.flock(fd, fcntl.LOCK_UN)
            return fd
        except OSError as error:
            os.close(fd)
            if error.errno not in (errno.EBADF, errno.ENOLCK, *disk.UNSUPPORTED):
                raise
    # Not $TMPDIR, which differs between runs.
    stand_in = Path("/tmp", f"stampsync-{short_id(str(place).rstrip('/'))}.lock")
    with contextlib.suppress(FileExistsError):
        stand_in.mkdir()
        stand_in.chmod(0o755)
    return os.open(stand_in, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
