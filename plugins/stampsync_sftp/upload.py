"""Writing one file to an SFTP server, so that it is verified and durable."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator

from asyncssh import SFTPAttrs, SFTPClientFile

from stampsync.plugin import Absent, Payload, StampsyncError
from stampsync_sftp.event_loop import Refused, Work
from stampsync_sftp.session import Session, spans
from stampsync_sftp.shell import ServerChecksum
from stampsync_sftp.staging import Abilities

_WORTH_A_COMMAND = 32 << 20
_BYTES_BETWEEN_FLUSHES = 64 << 20
_DIFFERS = "the copy, read back, differs from the source"


async def upload_small(session: Session, can: Abilities, path: str, data: bytes, payload: Payload) -> None:
    async with await session.open(path, _mode(can), payload.mode) as file:
        await _write(session, file, 0, data, read_back=can.reads_while_writing)
        await _seal(session, can, file, payload)
    if not can.reads_while_writing:
        with _reading_back():
            if await session.ask(session.read_whole(path, len(data))) != data:
                raise StampsyncError(_DIFFERS)


def upload_large(
    session: Session, aside: Session, can: Abilities, path: str, payload: Payload, may_run_commands: bool
) -> None:
    """The session `aside` flushes while the first one sends, so that the disk works while the connection does."""
    checksum, patience = ServerChecksum(session, path), 1 + payload.size / (1 << 30)
    flushes: list[Callable[[float], None]] = []

    def writes(file: SFTPClientFile, server_checks: bool) -> Iterator[Work[None]]:
        offset = 0
        for chunk in payload:
            yield _write(session, file, offset, chunk, read_back=can.reads_while_writing and not server_checks)
            if server_checks:
                checksum.update(chunk)
            offset += len(chunk)
            if aside is not session and offset // _BYTES_BETWEEN_FLUSHES > len(flushes):
                flushes.append(aside.start(aside.fsync(path)))

    with session.opened(path, _mode(can), payload.mode) as file:
        # The file is still empty, which makes a cheap trial.
        server_checks = may_run_commands and payload.size > _WORTH_A_COMMAND and checksum.agrees()
        for _ in session.in_order(writes(file, server_checks)):
            pass
        flushes.append(session.start(_seal(session, can, file, payload)))
        is_verified = checksum.agrees(patience) if server_checks else can.reads_while_writing
        for flushed in flushes:  # A system may tell of a failed write only once.
            flushed(patience)
        session.run(file.close(), patience)
    if not is_verified:
        with _reading_back():
            payload.verify(session.read(path, payload.size))
    stored = session.run(session.look(path))
    if not stored or stored.size not in (None, payload.size):  # Offsets that wrap would read back well.
        raise StampsyncError(_DIFFERS)


def _mode(can: Abilities) -> str:
    return "x+b" if can.reads_while_writing else "wb"


@contextlib.contextmanager
def _reading_back() -> Iterator[None]:
    try:
        yield
    except (Absent, Refused) as error:
        raise StampsyncError(f"{error} when asked for the copy, which cannot be verified unread") from None


async def _write(session: Session, file: SFTPClientFile, offset: int, data: bytes, read_back: bool) -> None:
    """Each piece comes back while later ones go out, so that both directions of the connection are in use."""

    async def write_piece(start: int, size: int) -> None:
        try:
            async with session.writes:
                await session.ask(file.write(data[start : start + size], offset + start))
        except Refused as error:  # OpenSSH has no other word than "Failure" for it.
            raise Refused(f"{error} when asked to write; its disk or quota may be full") from None
        if read_back and await session.read_piece(file, offset + start, size) != data[start : start + size]:
            raise StampsyncError(_DIFFERS)

    # A lone piece is a task too, so that it cannot overtake the chunk before it: some servers only append.
    await asyncio.gather(*(write_piece(*span) for span in spans(0, len(data), session.piece_bytes)))


async def _seal(session: Session, can: Abilities, file: SFTPClientFile, payload: Payload) -> None:
    modified = min(max(payload.modified_ns // 10**9, 0), 2**32 - 1)  # The range that SFTP has.
    with contextlib.suppress(Refused, Absent):  # Some servers keep neither times nor modes.
        await session.ask(file.setstat(SFTPAttrs(permissions=payload.mode, atime=modified, mtime=modified)))
    if can.flushes:
        await session.ask(file.fsync())
