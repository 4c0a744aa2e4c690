"""SFTP requests: coroutines for the connection's thread, and ways for a worker's thread to run them."""

import asyncio
import contextlib
import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

from asyncssh import SFTPAttrs, SFTPClient, SFTPClientFile, SFTPName

from stampsync.plugin import Absent, StampsyncError, Unreachable, in_order
from stampsync_sftp.entries import is_folder
from stampsync_sftp.event_loop import EventLoop, Refused, Result, Unsupported, Work

Item = TypeVar("Item")
SMALL_BYTES = 4 << 20
"""A file up to this size is handled whole, together with the rest of its batch."""
CHUNK_BYTES = 1 << 20
_CHUNKS_IN_FLIGHT = 8
_FILES_IN_FLIGHT = 16
_MOST_OPEN_FILES = 32
_MOST_UNANSWERED_BYTES = 4 << 20


class Session:
    def __init__(self, loop: EventLoop, sftp: SFTPClient) -> None:
        self.sftp, self.ask, self.loop = sftp, loop.ask, loop
        self._handles = asyncio.Semaphore(_MOST_OPEN_FILES)  # Servers limit them, and all batches may share a session.
        self.piece_bytes = min(sftp.limits.max_write_len, sftp.limits.max_read_len)
        self.writes = asyncio.Semaphore(max(_MOST_UNANSWERED_BYTES // self.piece_bytes, 1))
        """asyncssh keeps copies of each write until the server has room for it."""

    def start(self, work: Work[Result]) -> Callable[..., Result]:
        """Give a function that waits for the result. It takes `patience`, as a multiple of the timeout."""
        try:
            future: Future[Result] = self.loop.start(self.ask(work))
        except Unreachable:
            work.close()
            raise
        return partial(self.loop.wait, future)

    def run(self, work: Work[Result], patience: float = 1) -> Result:
        return self.start(work)(patience)

    def attempt(self, work: Work[object]) -> None:
        """Clear up if the server lets us; a later run does if it does not."""
        with contextlib.suppress(StampsyncError):
            self.run(work)

    def each(self, work: Callable[[Item], Work[Result]], items: Sequence[Item]) -> list[Callable[[], Result]]:
        """Work on several items at once. When all have ended, give a function for each that returns or raises."""
        outcomes: dict[int, Result | StampsyncError] = {}
        waiting = enumerate(items)

        async def lane() -> None:
            for number, item in waiting:
                try:
                    async with self._handles:
                        outcomes[number] = await self.ask(work(item))
                except StampsyncError as error:
                    outcomes[number] = error

        async def lanes() -> None:
            await asyncio.gather(*(lane() for _ in items[:_FILES_IN_FLIGHT]))

        try:
            if items:
                self.run(lanes())
        except Unreachable as error:
            outcomes = dict.fromkeys(range(len(items)), error) | outcomes
        return [partial(_unwrap, outcomes[number]) for number in range(len(items))]

    def in_order(self, works: Iterable[Work[Result]]) -> Iterator[Result]:
        """Yield each result, starting a few ahead so that the connection is never idle."""
        return in_order(map(self.start, works), _CHUNKS_IN_FLIGHT)

    @contextlib.contextmanager
    def opened(self, path: str, mode: str = "rb", permissions: int | None = None) -> Iterator[SFTPClientFile]:
        file = self.run(self.open(path, mode, permissions))
        try:
            yield file
        finally:
            self.attempt(file.close())

    def read(self, path: str, size: int) -> Iterator[bytes]:
        if size <= SMALL_BYTES:
            yield self.run(self.read_whole(path, size))
        else:
            with self.opened(path) as file:
                yield from self.chunks(file, size)

    def chunks(self, file: SFTPClientFile, size: int) -> Iterator[bytes]:
        """A byte too many is asked for, so that a file longer than the server says is not cut short unnoticed."""
        return self.in_order(self._read_at(file, *span, size) for span in spans(0, size + 1, CHUNK_BYTES))

    def flush(self, paths: set[str]) -> None:
        for flushed in self.each(self.fsync, list(paths)):
            flushed()
        paths.clear()

    async def names(self, folder: str) -> list[SFTPName[str]]:
        listing, names = self.sftp.scandir(folder), []

        async def some() -> list[SFTPName[str]]:  # The timeout is for a reply, not for a huge folder.
            return [name for _ in range(1000) if (name := await anext(listing, None))]

        while more := await self.ask(some()):
            names += [name for name in more if name.filename not in (".", "..")]
        return names

    async def is_listed(self, path: str) -> bool:
        """Some servers leave names that begin with a dot out of their listings."""
        folder, wanted = posixpath.split(path)
        return any(name.filename == wanted for name in await self.names(folder))

    async def make_folder(self, path: str) -> None:
        """Raise `Refused`, whichever error the server has for it, unless the folder is there afterwards."""
        try:
            await self.ask(self.sftp.mkdir(path))
        except (Refused, Absent) as error:
            if not is_folder(await self.look(path, follow=True)):
                raise Refused(f"{error} when asked to make the folder {path}") from None

    async def look(self, path: str, follow: bool = False) -> SFTPAttrs | None:
        try:
            return await self.ask(self.sftp.stat(path, follow_symlinks=follow))
        except Absent:
            return None

    async def open(self, path: str, mode: str, permissions: int | None = None) -> SFTPClientFile:
        """Each read or write is one request. asyncssh would split them itself, but copies the bytes twice more."""
        return await self.ask(self.sftp.open(path, mode, SFTPAttrs(permissions=permissions), block_size=None))

    async def read_whole(self, path: str, size: int) -> bytes:
        file = await self.open(path, "rb")
        try:
            return await self._read_at(file, 0, size + 1, size)
        finally:
            with contextlib.suppress(Absent, Refused):  # The bytes have come, and the server may not give them again.
                await self.ask(file.close())

    async def _read_at(self, file: SFTPClientFile, offset: int, size: int, end: int) -> bytes:
        pieces = spans(offset, size, self.sftp.limits.max_read_len)
        return b"".join(await together([self.read_piece(file, *piece, end) for piece in pieces]))

    async def read_piece(self, file: SFTPClientFile, offset: int, size: int, end: int | None = None) -> bytes:
        """A reply that stops where the file should `end` needs no second request to confirm it."""
        data = b""
        while len(data) < size:  # A server may give less than it was asked for.
            more: bytes = await self.ask(file.read(size - len(data), offset + len(data)))
            data += more
            if not more or offset + len(data) == end:
                break
        return data

    async def fsync(self, path: str) -> None:
        """Flush a file or folder, where the server can. OpenSSH opens a folder like any file."""
        try:
            file = await self.open(path, "rb")
        except (Absent, Refused):
            return
        async with file:
            with contextlib.suppress(Unsupported):
                await self.ask(file.fsync())


class Once:
    """Runs a coroutine once for each key, however many files of a batch wait for it."""

    def __init__(self, work: Callable[[str], Work[object]]) -> None:
        self._work = work
        self.started: dict[str, asyncio.Task[object]] = {}

    async def __call__(self, key: str) -> None:
        if key not in self.started:
            self.started[key] = asyncio.create_task(self._work(key))
        await self.started[key]


def spans(offset: int, size: int, most: int) -> Iterator[tuple[int, int]]:
    """Cut a stretch of a file into offsets and sizes."""
    return ((offset + start, min(most, size - start)) for start in range(0, size, most))


async def together(works: list[Work[Result]]) -> list[Result]:
    return [await works[0]] if len(works) == 1 else await asyncio.gather(*works)


def _unwrap(outcome: Result | StampsyncError) -> Result:
    if isinstance(outcome, StampsyncError):
        raise outcome
    return outcome
