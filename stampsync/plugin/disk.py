"""Making local writes survive a power cut."""

import errno
import fcntl
import os
import sys
from pathlib import Path

UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP)


def flush_file(fd: int) -> None:
    """Never retry this after a failure: the kernel reports a lost write once, and then calls the pages clean."""
    if sys.platform == "darwin":  # There, fsync leaves the data in the drive's cache.
        try:
            fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in UNSUPPORTED:
                raise
    os.fsync(fd)


def flush_folder(fd: int) -> None:
    """Some shares cannot flush a folder; their servers commit a name before they answer."""
    try:
        flush_file(fd)
    except OSError as error:
        if error.errno not in UNSUPPORTED:
            raise


def flush_name(path: Path) -> None:
    """Flush the folder that holds a name which was just made, replaced or removed."""
    folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        flush_folder(folder)
    finally:
        os.close(folder)


def make_folder(path: Path, mode: int = 0o777) -> None:
    """Make a folder and its parents, and flush the names of those that were made. `mode` is for the last."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(mode, exist_ok=True)
        flush_name(path)
