"""Reading and describing local files."""

import os
import stat
from collections.abc import Iterator

from stampsync.local import syscalls
from stampsync.plugin import Entry

CHUNK = 1 << 20


def identity_of(found: os.stat_result, local: bool) -> str:
    # A share may number a file anew at each mount or rename.
    return f"{found.st_ino if local else 0}:{found.st_size}:{found.st_mtime_ns}"


def describe(path: str, found: os.stat_result, local: bool) -> Entry:
    mode = found.st_mode
    return Entry(
        path,
        "file" if stat.S_ISREG(mode) else "folder" if stat.S_ISDIR(mode) else "link" if stat.S_ISLNK(mode) else "other",
        found.st_size,
        found.st_mtime_ns,
        identity_of(found, local),
        found.st_ctime_ns,
        local and syscalls.may_lease(found.st_uid),
        mode & 0o777,
    )


def read_chunks(fd: int) -> Iterator[bytes]:
    offset = 0
    while chunk := os.pread(fd, CHUNK, offset):
        offset += len(chunk)
        yield chunk
