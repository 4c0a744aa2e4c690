"""Delivering to an SFTP server: write to a hidden folder, flush, read back, and rename."""

import asyncio
import collections
import contextlib
import os
import posixpath
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future

from asyncssh import SFTPAttrs, SFTPClientFile, SFTPError, SFTPOpUnsupported

from stampsync.plugin import Absent, Destination, NameTaken, Payload, StampsyncError
from stampsync_sftp.entries import entry_of
from stampsync_sftp.line import Refused, Unsupported
from stampsync_sftp.session import CHUNK_BYTES, CHUNKS_AHEAD, ONE_REQUEST_BYTES, Session, read_small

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
            for name in session.names(folder := self._folder(owner)):
                session.run(session.sftp.remove(f"{folder}/{posixpath.basename(name.filename)}"))
            session.attempt(session.sftp.rmdir(folder))

    def _folder(self, owner: str) -> str:
        return posixpath.join(self._root, f".stampsync-{owner}")

    def _make(self, session: Session, folder: str) -> str:
        with self._lock:
            if folder not in self._made:
                session.flush(_make_folders(session, folder))
                self._made.add(folder)
            if not self._proven:
                _probe(session, folder)
                self._proven = True
        return folder


class SftpDestination(Destination):
    def __init__(self, session: Session, root: str, staging: Callable[[], str], trust_server: bool) -> None:
        self._session, self._sftp, self._root = session, session.sftp, root
        self._staging, self._trust_server = staging, trust_server
        self._folders: set[str] = set()
        self._unflushed: set[str] = set()

    def stage(self, path: str, payload: Payload) -> str:
        staged = f"{self._staging()}/{os.urandom(8).hex()}"
        try:
            if payload.size <= ONE_REQUEST_BYTES:
                payload.verify([self._session.run(self._copy_small(staged, b"".join(payload), payload))])
            else:
                self._copy_large(staged, payload)
        except Exception:
            self._session.attempt(self._sftp.remove(staged))
            raise
        return staged

    def publish(self, staged: str, path: str) -> None:
        folder = posixpath.dirname(final := posixpath.join(self._root, path))
        if folder not in self._folders:
            _make_folders(self._session, folder)
            self._folders.add(folder)
        if self._trust_server and self._session.look(final):
            raise NameTaken(f"{path} exists")
        try:
            self._session.run(self._sftp.rename(staged, final))
        except Refused:
            if self._session.look(final):
                raise NameTaken(f"{path} exists") from None
            raise
        self._flush_later(posixpath.dirname(path))

    def discard(self, staged: str) -> None:
        with contextlib.suppress(Absent):
            self._session.run(self._sftp.remove(staged))

    def secure(self, path: str) -> None:
        self._flush_later(path)

    def flush(self) -> None:
        self._session.flush(self._unflushed)

    def _flush_later(self, path: str) -> None:
        """Take in the folders above too: another batch may have made them, and not flushed them yet."""
        parts = path.split("/")
        self._unflushed.update(posixpath.join(self._root, *parts[:depth]) for depth in range(len(parts) + 1))

    async def _copy_small(self, path: str, data: bytes, payload: Payload) -> bytes:
        async with self._sftp.open(path, "x+b", SFTPAttrs(permissions=payload.mode), block_size=None) as file:
            await file.write(data, 0)
            return (await asyncio.gather(_seal(file, payload), read_small(file, len(data))))[1]

    def _copy_large(self, path: str, payload: Payload) -> None:
        file = self._session.run(self._session.open(path, "x+b", payload.mode))
        try:
            sent: list[Future[int]] = []
            for number, block in enumerate(payload.blocks(CHUNK_BYTES)):
                sent.append(self._session.start(file.write(block, number * CHUNK_BYTES)))
                if len(sent) > CHUNKS_AHEAD:
                    self._session.wait(sent.pop(0))
            for write in sent:
                self._session.wait(write)
            self._session.run(_seal(file, payload), patience=1 + payload.size / (1 << 30))
            payload.verify(self._session.chunks(file, payload.size))
            self._session.run(file.close())
        finally:
            self._session.attempt(file.close())


async def _seal(file: SFTPClientFile, payload: Payload) -> None:
    modified = min(max(payload.modified_ns // 10**9, 0), 2**32 - 1)  # The range that SFTP has.
    with contextlib.suppress(SFTPError):  # Some servers keep neither times nor modes; the bytes are what matters.
        await file.setstat(SFTPAttrs(permissions=payload.mode, atime=modified, mtime=modified))
    with contextlib.suppress(SFTPOpUnsupported):  # The probe has refused such a server, unless it is trusted.
        await file.fsync()


def _make_folders(session: Session, folder: str) -> set[str]:
    """Make a folder and those above it. Give the folders that gained a name."""
    if folder in ("", ".", "/") or _is_folder(session, folder):
        return set()
    changed = _make_folders(session, parent := posixpath.dirname(folder))
    try:
        session.run(session.sftp.mkdir(folder))
    except (Refused, Absent) as error:
        if not _is_folder(session, folder):
            raise StampsyncError(f"{error} when asked to make the folder {folder}") from None
    return changed | {parent or "."}


def _is_folder(session: Session, path: str) -> bool:
    attrs = session.look(path, follow=True)
    return attrs is not None and entry_of(path, attrs).kind == "folder"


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
