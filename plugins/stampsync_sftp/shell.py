"""POSIX `cksum`, run on the server where the account may run commands."""

import asyncio
import contextlib
import shlex

import asyncssh
from fastcrc import crc32

from stampsync_sftp.session import Session


class ServerChecksum:
    """Give it the bytes that are written to a file, and ask whether the server finds the same there."""

    def __init__(self, session: Session, path: str) -> None:
        self._session, self._command = session, f"cksum <{shlex.quote(path)}"
        self._crc, self._size = crc32.cksum(b""), 0

    def update(self, chunk: bytes) -> None:
        self._crc, self._size = crc32.cksum(chunk, self._crc), self._size + len(chunk)

    def agrees(self, patience: float = 1) -> bool:
        """False means only that the file must be read back: a command can fail for many reasons."""
        length = self._size.to_bytes((self._size.bit_length() + 7) // 8, "little")  # The standard hashes it too.
        expected = [b"%d" % crc32.cksum(length, self._crc), b"%d" % self._size]
        return self._session.run(self._output(patience), patience).split() == expected

    async def _output(self, patience: float) -> bytes:
        loop, quiet = self._session.loop, asyncssh.DEVNULL
        # Only OpenSSH is known to survive being asked for a command that it will not run.
        if loop.connection and loop.is_openssh:
            with contextlib.suppress(asyncssh.Error, TimeoutError):
                async with asyncio.timeout(loop.timeout * patience / 2):  # Before the connection itself is given up.
                    process = await loop.connection.create_process(
                        self._command, stdin=quiet, stderr=quiet, encoding=None
                    )
                    with contextlib.closing(process):
                        return bytes(await process.stdout.readline())
        return b""
