"""Reading and describing local files."""

import contextlib
import os
import queue
import stat
import threading
from collections.abc import Iterable, Iterator

from stampsync.local import syscalls
from stampsync.plugin import Entry

CHUNK = 1 << 20
_WORTH_A_THREAD = 64 * CHUNK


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


@contextlib.contextmanager
def ahead(chunks: Iterable[bytes], size: int) -> Iterator[Iterable[bytes]]:
    """Produce a long file's chunks on another thread, a few before they are needed."""
    if size < _WORTH_A_THREAD:
        yield chunks
        return
    ready: queue.Queue[bytes | BaseException | None] = queue.Queue(4)
    abandoned = threading.Event()

    def produce() -> None:
        try:
            for chunk in chunks:
                ready.put(chunk)
                if abandoned.is_set():
                    return
            ready.put(None)
        except BaseException as error:
            ready.put(error)

    def consume() -> Iterator[bytes]:
        while (item := ready.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            yield item

    thread = threading.Thread(target=produce, daemon=True)
    thread.start()
    try:
        yield consume()
    finally:
        abandoned.set()
        while not ready.empty():
            ready.get()
        thread.join()  # The caller is about to close the descriptor that it reads.
