"""Delivering to an SFTP server: upload to a hidden folder, and rename."""

import contextlib
import posixpath
from collections.abc import Callable, Sequence
from functools import partial

from msgspec import Struct

from stampsync.plugin import Absent, Destination, NameTaken, Payload, Replies
from stampsync_sftp.connection import Connection
from stampsync_sftp.event_loop import Refused
from stampsync_sftp.session import SMALL_BYTES, Once, Session
from stampsync_sftp.staging import Abilities, Staging, make_folders
from stampsync_sftp.upload import upload_large, upload_small


class _Copy(Struct):
    path: str
    payload: Payload
    can: Abilities
    data: bytes = b""
    """A small file waits here, to be sent with the rest of its batch."""
    written: Callable[[], None] = lambda: None
    """Raises if sending it failed."""


class SftpDestination(Destination):
    def __init__(self, connection: Connection, session: Session, root: str, staging: Callable[[], Staging]) -> None:
        self._connection, self._session, self._sftp, self._ask = connection, session, session.sftp, session.ask
        self._root, self._staging = root, staging
        self._make_folders = Once(partial(make_folders, session))
        self._unsent: dict[str, _Copy] = {}
        self._unflushed: set[str] = set()

    def stage(self, path: str, payload: Payload) -> _Copy:
        staging = self._staging()
        copy = _Copy(staging.path(), payload, staging.abilities)
        if payload.size <= SMALL_BYTES:
            copy.data, self._unsent[copy.path] = b"".join(payload), copy
            return copy
        try:
            aside = self._connection.session(own=True)
            upload_large(self._session, aside, copy.can, copy.path, payload, self._connection.options.run_commands)
        except Exception:
            self._session.attempt(self._sftp.remove(copy.path))
            raise
        return copy

    def publish(self, staged: _Copy, path: str) -> None:
        next(self.publish_all([(staged, path)]))()

    def publish_all(self, copies: Sequence[tuple[_Copy, str]]) -> Replies[None]:
        self._send_small()
        yield from self._session.each(lambda one: self._publish(*one), copies)

    def replace(self, staged: _Copy, path: str) -> bool:
        try:
            self._session.run(self._sftp.posix_rename(staged.path, posixpath.join(self._root, path)))
        except Refused:  # It is an extension, which many servers lack.
            return False
        self._flush_later(posixpath.dirname(path))
        return True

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
        for copy, written in zip(copies, self._session.each(self._upload_small, copies), strict=True):
            copy.data, copy.written = b"", written

    async def _upload_small(self, copy: _Copy) -> None:
        await upload_small(self._session, copy.can, copy.path, copy.data, copy.payload)

    async def _publish(self, copy: _Copy, path: str) -> None:
        copy.written()
        final, no_folder = posixpath.join(self._root, path), None
        try:
            await self._make_folders(posixpath.dirname(final))
        except Refused as error:  # In front of an object store, a rename needs no folder.
            no_folder = error
        if not copy.can.refuses_overwrite and await self._session.look(final):
            raise NameTaken(f"{path} exists")
        try:
            await self._ask(self._sftp.rename(copy.path, final))
        except (Refused, Absent) as error:
            if await self._session.look(final):
                raise NameTaken(f"{path} exists") from None
            raise no_folder or Refused(f"{error} when asked to rename the copy to {final}") from None
        self._flush_later(posixpath.dirname(path))
