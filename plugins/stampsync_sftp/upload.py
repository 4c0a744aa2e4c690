"""Writing one file to an SFTP server, so that it is verified and durable."""

import contextlib
from collections.abc import Callable, Iterator

from asyncssh import SFTPAttrs, SFTPClientFile

from stampsync.plugin import Absent, Payload, StampsyncError
from stampsync_sftp.event_loop import Refused, Unsupported, Work
from stampsync_sftp.session import Session, spans, together
from stampsync_sftp.shell import ServerChecksum

_WORTH_A_COMMAND = 32 << 20
_BYTES_BETWEEN_FLUSHES = 64 << 20
_DIFFERS = "the copy, read back, differs from the source"


async def upload_small(session: Session, path: str, data: bytes, payload: Payload) -> None:
    async with await session.open(path, "x+b", payload.mode) as file:
        await _write(session, file, 0, data, read_back=True)
        await _seal(session, file, payload)


def upload_large(session: Session, aside: Session, path: str, payload: Payload, may_run_commands: bool) -> None:
    """The session `aside` flushes while the first one sends, so that the disk works while the connection does."""
    checksum, patience = ServerChecksum(session, path), 1 + payload.size / (1 << 30)
    flushes: list[Callable[[float], None]] = []

    def writes(file: SFTPClientFile, read_back: bool) -> Iterator[Work[None]]:
        offset = 0
        for chunk in payload:
            yield _write(session, file, offset, chunk, read_back)
            if not read_back:
                checksum.update(chunk)
            offset += len(chunk)
            if offset // _BYTES_BETWEEN_FLUSHES > len(flushes):
                flushes.append(aside.start(aside.fsync(path)))

    file = session.run(session.open(path, "x+b", payload.mode))
    try:
        # The file is still empty, which makes a cheap trial.
        server_checks = may_run_commands and payload.size > _WORTH_A_COMMAND and checksum.agrees()
        for _ in session.in_order(writes(file, read_back=not server_checks)):
            pass
        flushes.append(session.start(_seal(session, file, payload)))
        in_doubt = server_checks and not checksum.agrees(patience)
        for flushed in flushes:  # A system may tell of a failed write only once.
            flushed(patience)
        if in_doubt:
            payload.verify(session.chunks(file, payload.size))
        if session.run(file.stat()).size not in (None, payload.size):  # Offsets that wrap would read back well.
            raise StampsyncError(_DIFFERS)
        session.run(file.close())
    finally:
        session.attempt(file.close())


async def _write(session: Session, file: SFTPClientFile, offset: int, data: bytes, read_back: bool) -> None:
    """Each piece comes back while later ones go out, so that both directions of the connection are in use."""

    async def write_piece(start: int, size: int) -> None:
        try:
            await session.ask(file.write(piece := data[start : start + size], offset + start))
        except Refused as error:  # OpenSSH has no other word than "Failure" for it.
            raise Refused(f"{error} when asked to write; its disk or quota may be full") from None
        if read_back and await session.read_piece(file, offset + start, size) != piece:
            raise StampsyncError(_DIFFERS)

    most = min(session.sftp.limits.max_write_len, session.sftp.limits.max_read_len)
    await together([write_piece(*span) for span in spans(0, len(data), most)])


async def _seal(session: Session, file: SFTPClientFile, payload: Payload) -> None:
    modified = min(max(payload.modified_ns // 10**9, 0), 2**32 - 1)  # The range that SFTP has.
    with contextlib.suppress(Refused, Absent):  # Some servers keep neither times nor modes.
        await session.ask(file.setstat(SFTPAttrs(permissions=payload.mode, atime=modified, mtime=modified)))
    with contextlib.suppress(Unsupported):  # The probe has refused such a server, unless it is trusted.
        await session.ask(file.fsync())
