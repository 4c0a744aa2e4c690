"""Delivering to an SFTP server: write to a hidden folder, read back, flush, and rename."""

import contextlib
import os
import posixpath
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from asyncssh import SFTPAttrs, SFTPClientFile
from msgspec import Struct

from stampsync.plugin import Absent, Destination, NameTaken, Payload, Replies, StampsyncError
from stampsync_sftp.line import Refused, Unsupported, Work
from stampsync_sftp.link import Link
from stampsync_sftp.session import CHUNK_BYTES, Once, Session
from stampsync_sftp.staging import make_folders

_CHUNKS_BETWEEN_FLUSHES = 64


class _Copy(Struct):
    path: str
    payload: Payload
    data: bytes = b""
    """A small file waits here, to be sent with the rest of its batch."""
    written: Callable[[], None] = lambda: None
    """Raises if sending it failed."""


class SftpDestination(Destination):
    def __init__(self, link: Link, session: Session, root: str, staging: Callable[[], str]) -> None:
        self._link, self._session, self._sftp, self._ask = link, session, session.sftp, session.ask
        self._root, self._staging = root, staging
        self._make_folders = Once(partial(make_folders, session))
        self._unsent: dict[str, _Copy] = {}
        self._unflushed: set[str] = set()

    def stage(self, path: str, payload: Payload) -> _Copy:
        copy = _Copy(f"{self._staging()}/{os.urandom(8).hex()}", payload)
        if payload.size <= CHUNK_BYTES:
            copy.data, self._unsent[copy.path] = b"".join(payload), copy
            return copy
        try:
            self._write_large(copy.path, payload)
        except Exception:
            self._session.attempt(self._sftp.remove(copy.path))
            raise
        return copy

    def publish(self, staged: _Copy, path: str) -> None:
        next(self.publish_all([(staged, path)]))()

    def publish_all(self, copies: Sequence[tuple[_Copy, str]]) -> Replies[None]:
        self._send_small()
        yield from self._session.each(lambda one: self._publish(*one), copies)

    def discard(self, staged: _Copy) -> None:
        if not self._unsent.pop(staged.path, None):
            with contextlib.suppress(Absent):
                self._session.run(self._sftp.remove(staged.path))

    def secure(self, path: str) -> None:
        self._flush_later(path)

    def flush(self) -> None:
        self._send_small()
        self._session.flush(self._unflushed)

    def _flush_later(self, path: str) -> None:
        """Take in the folders above too: another batch may have made them, and not flushed them yet."""
        parts = path.split("/")
        self._unflushed.update(posixpath.join(self._root, *parts[:depth]) for depth in range(len(parts) + 1))

    def _send_small(self) -> None:
        copies, self._unsent = list(self._unsent.values()), {}
        for copy, written in zip(copies, self._session.each(self._write_small, copies), strict=True):
            copy.data, copy.written = b"", written

    def _write_large(self, path: str, payload: Payload) -> None:
        """Each chunk comes back while later ones go out, so that both directions of the line are in use."""
        session, aside, patience = self._session, self._link.session(own=True), 1 + payload.size / (1 << 30)
        file = session.run(session.open(path, "x+b", payload.size, payload.mode))
        flushes: list[Callable[[float], None]] = []

        def trips() -> Iterator[Work[bytes]]:
            for number, block in enumerate(payload.blocks(CHUNK_BYTES)):
                if number and not number % _CHUNKS_BETWEEN_FLUSHES:  # The disk works while the line does.
                    flushes.append(aside.start(aside.fsync(path)))
                yield self._echo(file, number * CHUNK_BYTES, block)

        try:
            payload.verify(session.in_order(trips()))
            for flushed in flushes:  # A system may tell of a failed write only once.
                flushed(patience)
            if session.run(file.stat()).size not in (None, payload.size):  # Offsets that wrap would echo well.
                raise StampsyncError("the copy's size differs from the source's")
            session.run(self._seal(file, payload), patience)
            session.run(file.close())
        finally:
            session.attempt(file.close())

    async def _write_small(self, copy: _Copy) -> None:
        async with await self._session.open(copy.path, "x+b", len(copy.data), copy.payload.mode) as file:
            copy.payload.verify([await self._echo(file, 0, copy.data)])
            await self._seal(file, copy.payload)

    async def _echo(self, file: SFTPClientFile, offset: int, data: bytes) -> bytes:
        await self._ask(file.write(data, offset))
        return await self._session.read_at(file, offset, len(data))

    async def _seal(self, file: SFTPClientFile, payload: Payload) -> None:
        modified = min(max(payload.modified_ns // 10**9, 0), 2**32 - 1)  # The range that SFTP has.
        with contextlib.suppress(Refused, Absent):  # Some servers keep neither times nor modes.
            await self._ask(file.setstat(SFTPAttrs(permissions=payload.mode, atime=modified, mtime=modified)))
        with contextlib.suppress(Unsupported):  # The probe has refused such a server, unless it is trusted.
            await self._ask(file.fsync())

    async def _publish(self, copy: _Copy, path: str) -> None:
        copy.written()
        await self._make_folders(posixpath.dirname(final := posixpath.join(self._root, path)))
        if self._link.options.trust_server and await self._session.look(final):
            raise NameTaken(f"{path} exists")
        try:
            await self._ask(self._sftp.rename(copy.path, final))
        except Refused:
            if await self._session.look(final):
                raise NameTaken(f"{path} exists") from None
            raise
        self._flush_later(posixpath.dirname(path))
