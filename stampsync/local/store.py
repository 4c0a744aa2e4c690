"""A folder on this machine, or a share mounted on it."""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from stampsync.local import syscalls
from stampsync.local.destination import LocalDestination, remove_staging
from stampsync.local.files import CHUNK, describe, read_chunks
from stampsync.local.folders import FILE_FLAGS, FOLDER_FLAGS, Folders, closing, open_root
from stampsync.local.source import LocalSource
from stampsync.plugin import Absent, Destination, Entry, Replies, Source, StampsyncError, Store

_NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG)


class LocalStore(Store):
    local_path: Path
    workers = min(8, (os.cpu_count() or 1) + 1)
    batch_files = 1000
    batch_bytes = 64 << 20

    def __init__(self, path: Path, *, follow_links: bool = False) -> None:
        """Links below the root are followed only where its owner, not a sender, made them."""
        self._spelt, self.local_path = path, Path(os.path.abspath(path))
        self.location = str(self.local_path)
        self._follow_links = follow_links

    def resolved(self) -> "LocalStore":
        """Give the same store under its real path. Unlike making one, this asks the filesystem, which may hang."""
        return LocalStore(Path(os.path.realpath(self._spelt)), follow_links=self._follow_links)

    def list(self, folder: str, wanted: Callable[[str], bool] | None = None) -> Iterator[Entry]:
        prefix = f"{folder}/" if folder else ""
        with self._folders() as folders:
            local = syscalls.filesystem_of(fd := folders[folder]).local
            for name in filter(wanted, _sorted_names(fd)):
                try:
                    found = os.stat(name, dir_fd=fd, follow_symlinks=False)
                except FileNotFoundError:
                    continue
                yield describe(prefix + name, found, local)

    def stat(self, path: str) -> Entry | None:
        folder, _, name = path.rpartition("/")
        try:
            with self._folders() as folders:
                found = os.stat(name or ".", dir_fd=folders[folder], follow_symlinks=False)
                return describe(path, found, syscalls.filesystem_of(folders[folder]).local)
        except Absent:
            return None

    def read(self, path: str) -> Iterator[bytes]:
        with self._folders() as folders:
            fd = _open_uncached(folders, path)
        with closing(fd):
            yield from read_chunks(fd)

    def read_all(self, paths: Sequence[str]) -> Replies[Iterator[bytes]]:
        """The device is asked for the start of every file before the first is read."""
        opened: dict[str, int] = {}
        try:
            with contextlib.suppress(Absent, OSError), self._folders() as folders:
                for path in set(paths):
                    with contextlib.suppress(StampsyncError, OSError):  # `read` says what is wrong with it.
                        opened[path] = fd = _open_uncached(folders, path)
                        syscalls.start_reading(fd, CHUNK)
            for path in paths:
                yield partial(read_chunks, opened[path]) if path in opened else partial(self.read, path)
        finally:
            for fd in opened.values():
                os.close(fd)

    @contextlib.contextmanager
    def as_source(self) -> Iterator[Source]:
        with Folders(open_root(self.local_path)) as folders, contextlib.closing(LocalSource(folders)) as source:
            yield source

    def as_destination(self, owner: str, files: int) -> contextlib.AbstractContextManager[Destination]:
        return contextlib.closing(LocalDestination(self.local_path, owner, files))

    def is_on_own_disk(self) -> bool:
        """If not, it is on a share, which says nothing of what other machines write to it."""
        with closing(os.open(self.local_path, FOLDER_FLAGS)) as fd:
            return syscalls.filesystem_of(fd).local

    def sweep(self, owner: str) -> None:
        remove_staging(self.local_path, owner)

    @contextlib.contextmanager
    def _folders(self) -> Iterator[Folders]:
        try:
            with Folders(os.open(self.local_path, FOLDER_FLAGS), follow_links=self._follow_links) as folders:
                yield folders
        except OSError as error:
            if error.errno in _NOT_THERE:
                raise Absent(error.strerror) from error
            raise


def _open_uncached(folders: Folders, path: str) -> int:
    folder, _, name = path.rpartition("/")
    fd = os.open(name, FILE_FLAGS, dir_fd=folders[folder])
    try:
        if not stat.S_ISREG(os.fstat(fd).st_mode):
            raise StampsyncError(f"{path} is not a regular file")
        syscalls.drop_cache(fd)
    except BaseException:
        os.close(fd)
        raise
    return fd


def _sorted_names(folder: int) -> Iterator[str]:
    """Hidden names come first. All are read at once, and wait as long strings: a fifth of the memory of a list."""
    names = sorted(os.listdir(folder))
    names.sort(key=lambda name: name[0] != ".")
    blocks = ["/".join(names[start : start + 1000]) for start in range(0, len(names), 1000)]
    return (name for block in blocks for name in block.split("/"))
