"""SFTP requests for the workers' threads."""

import contextlib
import itertools
from collections.abc import Iterator
from concurrent.futures import Future

import asyncssh

from stampsync.plugin import Absent, StampsyncError
from stampsync_sftp.line import LOST, Line, Result, Unsupported, Work

CHUNK_BYTES = 1 << 20
CHUNKS_AHEAD = 2
ONE_REQUEST_BYTES = 32_000
"""Every server takes this much at once. Such a file is handled in one trip to the connection's thread."""


class Session:
    """An SFTP session whose calls block, and raise the contract's errors."""

    def __init__(self, line: Line, sftp: asyncssh.SFTPClient) -> None:
        self.sftp, self.start, self.wait = sftp, line.start, line.wait

    def run(self, work: Work[Result], patience: float = 1) -> Result:
        """Wait for the result, for up to `patience` times the timeout."""
        return self.wait(self.start(work), patience)

    def attempt(self, work: Work[object]) -> None:
        """Clear up if the server lets us; a later run does if it does not."""
        with contextlib.suppress(StampsyncError):
            self.run(work)

    def look(self, path: str, follow: bool = False) -> asyncssh.SFTPAttrs | None:
        try:
            return self.run(self.sftp.stat(path, follow_symlinks=follow))
        except Absent:
            return None

    def names(self, folder: str) -> list[asyncssh.SFTPName[str]]:
        listing = self.sftp.scandir(folder)

        async def some() -> list[asyncssh.SFTPName[str]]:  # The timeout is for a reply, not for a huge folder.
            return [name for _ in range(1000) if (name := await anext(listing, None))]

        names = itertools.chain.from_iterable(iter(lambda: self.run(some()), []))
        return [name for name in names if name.filename not in (".", "..")]

    def read(self, path: str, size: int) -> Iterator[bytes]:
        if size <= ONE_REQUEST_BYTES:
            yield self.run(self._read_small(path, size))
            return
        file = self.run(self.open(path, "rb"))
        try:
            yield from self.chunks(file, size)
        finally:
            self.attempt(file.close())

    async def open(self, path: str, mode: str, permissions: int | None = None) -> asyncssh.SFTPClientFile:
        return await self.sftp.open(path, mode, asyncssh.SFTPAttrs(permissions=permissions))

    def chunks(self, file: asyncssh.SFTPClientFile, size: int) -> Iterator[bytes]:
        """Yield the first `size` bytes, asking ahead so that the line is never idle."""
        asked: list[Future[bytes]] = []
        for offset in range(0, size, CHUNK_BYTES):
            asked.append(self.start(file.read(min(CHUNK_BYTES, size - offset), offset)))
            if len(asked) > CHUNKS_AHEAD:
                yield self.wait(asked.pop(0))
        yield from map(self.wait, asked)

    def flush(self, paths: set[str]) -> None:
        """Flush files and folders, where the server can. OpenSSH opens a folder like any file."""
        while paths:
            with contextlib.suppress(Absent, Unsupported):
                self.run(self._fsync(paths.pop()))

    async def _read_small(self, path: str, size: int) -> bytes:
        async with self.sftp.open(path, "rb", block_size=None) as file:
            return await read_small(file, size)

    async def _fsync(self, path: str) -> None:
        try:
            file = await self.sftp.open(path, "rb")
        except asyncssh.SFTPError as error:
            if isinstance(error, LOST):
                raise
            raise Unsupported(error.reason) from None
        async with file:
            await file.fsync()


async def read_small(file: asyncssh.SFTPClientFile, size: int) -> bytes:
    data = b""
    while len(data) < size:  # A server may give less than it was asked for.
        more: bytes = await file.read(size - len(data), len(data))
        if not more:
            break
        data += more
    return data
