"""The hidden folder that copies are written to, and the trial of the server that takes place in it."""

import collections
import contextlib
import os
import posixpath
import threading
from collections.abc import Callable, Iterator

from stampsync.plugin import Absent, StampsyncError
from stampsync_sftp.entries import is_folder
from stampsync_sftp.event_loop import Refused, Unsupported
from stampsync_sftp.session import Session

_WAY_OUT = "; set trust_server = true to accept the risk"


class Stagings:
    """One hidden folder for each owner, so that a sweep need not search. It lasts while a batch uses it."""

    def __init__(self, root: str, trust_server: bool) -> None:
        self._root, self._proven = root, trust_server
        self._lock = threading.Lock()
        self._users: collections.Counter[str] = collections.Counter()
        self._made: set[str] = set()

    @contextlib.contextmanager
    def shared(self, session: Session, owner: str) -> Iterator[Callable[[], str]]:
        """Lend a function that makes the folder if need be, and gives its path."""
        folder = self._folder(owner)
        with self._lock:
            self._users[folder] += 1
        try:
            yield lambda: self._make(session, folder)
        finally:
            with self._lock:
                self._users[folder] -= 1
                if not self._users[folder] and folder in self._made:
                    self._made.remove(folder)
                    session.attempt(session.sftp.rmdir(folder))

    def sweep(self, session: Session, owner: str) -> None:
        with contextlib.suppress(Absent):
            names = session.names(folder := self._folder(owner))
            paths = [f"{folder}/{posixpath.basename(name.filename)}" for name in names]
            for removed in session.each(session.sftp.remove, paths):
                removed()
            session.attempt(session.sftp.rmdir(folder))

    def _folder(self, owner: str) -> str:
        return posixpath.join(self._root, f".stampsync-{owner}")

    def _make(self, session: Session, folder: str) -> str:
        with self._lock:
            if folder not in self._made:
                session.flush(session.run(make_folders(session, folder)))
                self._made.add(folder)
            if not self._proven:
                _probe(session, folder)
                self._proven = True
        return folder


async def make_folders(session: Session, folder: str) -> set[str]:
    """Make a folder and those above it. Give the folders that gained a name."""
    if folder in ("", ".", "/") or is_folder(await session.look(folder, follow=True)):
        return set()
    changed = await make_folders(session, parent := posixpath.dirname(folder))
    try:
        await session.ask(session.sftp.mkdir(folder))
    except (Refused, Absent) as error:
        if not is_folder(await session.look(folder, follow=True)):
            raise StampsyncError(f"{error} when asked to make the folder {folder}") from None
    return changed | {parent or "."}


def _probe(session: Session, folder: str) -> None:
    """Raise unless the server can flush a file, and refuses to rename onto one."""
    first, second = (f"{folder}/{os.urandom(8).hex()}" for _ in range(2))

    async def create(path: str) -> None:
        async with session.sftp.open(path, "xb") as file:
            await file.fsync()

    try:
        session.run(create(first))
        session.run(create(second))
        with contextlib.suppress(Refused):
            session.run(session.sftp.rename(first, second))
            raise StampsyncError(f"the server's rename overwrites, so a delivered file could be lost{_WAY_OUT}")
    except Unsupported:
        raise StampsyncError(f"the server cannot flush, so a power cut could lose a copy{_WAY_OUT}") from None
    finally:
        for path in (first, second):
            session.attempt(session.sftp.remove(path))
