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
from stampsync_sftp.destination import SftpDestination
from stampsync_sftp.entries import entry_of
from stampsync_sftp.line import Refused
from stampsync_sftp.link import Link
from stampsync_sftp.source import SftpSource
from stampsync_sftp.staging import Stagings


class SftpStore(Store):
    batch_files = 128
    batch_bytes = 2 << 20

    def __init__(self, url: str, settings: Settings) -> None:
        self._link = Link(url, settings)
        path = self._link.path.rstrip("/")
        self.location = self._link.server + (path or "/")
        self._root = posixpath.normpath(f".{path[2:]}" if f"{path}/".startswith("/~/") else path or "/")
        self._stagings = Stagings(self._root, self._link.options.trust_server)

    def list(self, folder: str) -> Iterator[Entry]:
        try:
            names = self._link.session().names(posixpath.join(self._root, folder))
        except Absent:
            raise Absent(f"there is no folder {posixpath.join(self.location, folder).rstrip('/')}") from None
        except Refused as error:
            raise Unreachable(f"{error} when asked to list {posixpath.join(self._root, folder)}") from None
        for name in sorted(names, key=lambda name: (not hideout_date(name.filename), name.filename)):
            entry = entry_of(posixpath.join(folder, name.filename), name.attrs)
            yield Entry(f"{folder}/{name.filename}", "other") if "/" in name.filename else entry

    def stat(self, path: str) -> Entry | None:
        session = self._link.session()
        attrs = session.run(session.look(posixpath.join(self._root, path) if path else self._root, follow=not path))
        return entry_of(path, attrs) if attrs else None

    def read(self, path: str) -> Iterator[bytes]:
        if not (entry := self.stat(path)):
            raise Absent(f"there is no file {posixpath.join(self.location, path)}")
        if entry.kind != "file":  # Opening a FIFO would hang the session.
            raise StampsyncError(f"{posixpath.join(self.location, path)} is not a regular file")
        yield from self._link.session().read(posixpath.join(self._root, path) if path else self._root, entry.size)

    @contextlib.contextmanager
    def as_source(self) -> Iterator[Source]:
        session = self._link.session(own=True)
        with contextlib.closing(SftpSource(session, self._root, self._link.options.trust_server)) as source:
            yield source

    @contextlib.contextmanager
    def as_destination(self, owner: str, files: int) -> Iterator[Destination]:
        session = self._link.session(own=True)
        with self._stagings.shared(session, owner) as staging:
            yield SftpDestination(self._link, session, self._root, staging)

    def sweep(self, owner: str) -> None:
        self._stagings.sweep(self._link.session(), owner)

    def close(self) -> None:
        self._link.close()
