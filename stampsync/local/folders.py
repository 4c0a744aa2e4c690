"""Descriptors for the folders under a root."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from stampsync.plugin import StampsyncError, Unreachable, explain

FOLDER_FLAGS = os.O_RDONLY | os.O_DIRECTORY
FILE_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY  # A FIFO would block the open for ever.
_MOST_OPEN = 16


@contextlib.contextmanager
def closing(fd: int) -> Iterator[int]:
    try:
        yield fd
    finally:
        os.close(fd)


def open_root(path: Path) -> int:
    try:
        return os.open(path, FOLDER_FLAGS)
    except OSError as error:
        raise Unreachable(f"{path} is unreachable: {explain(error)}") from error


class Folders:
    """Opens one step at a time, so that a folder swapped for a link cannot lead out of the root."""

    def __init__(self, root: int, *, follow_links: bool = False) -> None:
        self.root = root
        self._flags = FOLDER_FLAGS | (0 if follow_links else os.O_NOFOLLOW)
        self._open: dict[str, int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for fd in (*self._open.values(), self.root):
            os.close(fd)

    def __getitem__(self, folder: str) -> int:
        """Give a descriptor that stays open until another folder is asked for; see `pair`."""
        if not folder:
            return self.root
        if (fd := self._open.get(folder)) is None:
            parent, _, name = folder.rpartition("/")
            if name == "..":
                raise StampsyncError(f"'{folder}' leads out of the folder")
            fd = self._open[folder] = os.open(name, self._flags, dir_fd=self[parent])
            if len(self._open) > _MOST_OPEN:
                os.close(self._open.pop(next(old for old in self._open if old != parent)))
        return fd

    def pair(self, folder: str, child: str) -> tuple[int, int]:
        """Give descriptors for a folder and for a path directly in it, both open at once."""
        return self[folder], self[child]
