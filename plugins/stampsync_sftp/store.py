"""A folder on an SFTP server."""

import contextlib
import posixpath
from collections.abc import Iterator

from stampsync.plugin import (
    Absent,
    Destination,
    Entry,
    Settings,
    Source,
    StampsyncError,
    Store,
    Unreachable,
    hideout_date,
)
from stampsync_sftp.connection import Connection
from stampsync_sftp.destination import SftpDestination
from stampsync_sftp.entries import entry_of
from stampsync_sftp.event_loop import Refused
from stampsync_sftp.source import SftpSource
from stampsync_sftp.staging import Stagings


class SftpStore(Store):
    batch_files = 128
    batch_bytes = 2 << 20

    def __init__(self, url: str, settings: Settings) -> None:
        self._connection = Connection(url, settings)
        path = self._connection.path.rstrip("/")
        self.location = self._connection.server + (path or "/")
        self._root = posixpath.normpath(f".{path[2:]}" if f"{path}/".startswith("/~/") else path or "/")
        self._stagings = Stagings(self._root, self._connection.options.trust_server)

    def list(self, folder: str) -> Iterator[Entry]:
        try:
            names = self._connection.session().names(posixpath.join(self._root, folder))
        except Absent:
            raise Absent(f"there is no folder {posixpath.join(self.location, folder).rstrip('/')}") from None
        except Refused as error:
            raise Unreachable(f"{error} when asked to list {posixpath.join(self._root, folder)}") from None
        for name in sorted(names, key=lambda name: (not hideout_date(name.filename), name.filename)):
            entry = entry_of(posixpath.join(folder, name.filename), name.attrs)
            yield Entry(f"{folder}/{name.filename}", "other") if "/" in name.filename else entry

    def stat(self, path: str) -> Entry | None:
        session = self._connection.session()
        attrs = session.run(session.look(posixpath.join(self._root, path) if path else self._root, follow=not path))
        return entry_of(path, attrs) if attrs else None

    def read(self, path: str) -> Iterator[bytes]:
        if not (entry := self.stat(path)):
            raise Absent(f"there is no file {posixpath.join(self.location, path)}")
        if entry.kind != "file":  # Opening a FIFO would hang the session.
            raise StampsyncError(f"{posixpath.join(self.location, path)} is not a regular file")
        yield from self._connection.session().read(posixpath.join(self._root, path) if path else self._root, entry.size)

    @contextlib.contextmanager
    def as_source(self) -> Iterator[Source]:
        session = self._connection.session(own=True)
        with contextlib.closing(SftpSource(session, self._root, self._connection.options.trust_server)) as source:
            yield source

    @contextlib.contextmanager
    def as_destination(self, owner: str, files: int) -> Iterator[Destination]:
        session = self._connection.session(own=True)
        with self._stagings.shared(session, owner) as staging:
            yield SftpDestination(self._connection, session, self._root, staging)

    def sweep(self, owner: str) -> None:
        self._stagings.sweep(self._connection.session(), owner)

    def close(self) -> None:
        self._connection.close()
