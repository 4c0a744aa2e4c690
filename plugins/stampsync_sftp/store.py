"""A folder on an SFTP server."""

import contextlib
import hashlib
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
from stampsync_sftp import rights
from stampsync_sftp.connection import Connection
from stampsync_sftp.destination import SftpDestination
from stampsync_sftp.downloads import Downloads
from stampsync_sftp.event_loop import Refused
from stampsync_sftp.hideouts import Hideouts
from stampsync_sftp.saved import SavedFiles
from stampsync_sftp.source import SftpSource
from stampsync_sftp.staging import Stagings


class SftpStore(Store):
    """Files that were saved from the server are shown as if it had them, unless it has another of that name."""

    batch_files = 128
    batch_bytes = 8 << 20

    def __init__(self, url: str, settings: Settings) -> None:
        self._connection = Connection(url, settings)
        path, self._trust_server = self._connection.path.rstrip("/"), self._connection.options.trust_server
        self.location = self._connection.server + (path or "/")
        self._root = posixpath.normpath(f".{path[2:]}" if f"{path}/".startswith("/~/") else path or "/")
        self._saved = None
        if settings.state and settings.role != "destination":
            name = hashlib.sha256(self.location.encode(errors="surrogateescape")).hexdigest()[:16]
            self._saved = SavedFiles(settings.state / f"sftp-{name}")
        self._hideouts, self._stagings = Hideouts(self._root), Stagings(self._root, self._trust_server)
        self._downloads = Downloads(self._hideouts, self._saved)

    @property
    def removes_what_is_read(self) -> bool:
        return self._downloads.server_removes

    def list(self, folder: str) -> Iterator[Entry]:
        if self._saved and not folder:
            self._saved.look_again()
        entries = self._saved.entries(folder) if self._saved else {}
        try:
            entries |= self._list_on_server(folder)
        except Absent:
            if not (folder and entries):
                raise
        for path in sorted(entries, key=lambda path: (not hideout_date(posixpath.basename(path)), path)):
            yield entries[path]

    def stat(self, path: str) -> Entry | None:
        saved = self._saved and self._saved.at(path)
        return self._look(path) or (saved.entry if saved else None)

    def read(self, path: str) -> Iterator[bytes]:
        if entry := self._look(path):
            if entry.kind != "file":  # Opening a FIFO would hang the session.
                raise StampsyncError(f"{posixpath.join(self.location, path)} is not a regular file")
            yield from self._downloads.read(self._connection.session(), entry)
        elif self._saved and (saved := self._saved.at(path)):
            yield from saved.chunks()
        else:
            raise Absent(f"there is no file {posixpath.join(self.location, path)}")

    @contextlib.contextmanager
    def as_source(self) -> Iterator[Source]:
        session = self._connection.session(own=True)
        with contextlib.closing(SftpSource(session, self._hideouts, self._downloads, self._trust_server)) as source:
            yield source

    @contextlib.contextmanager
    def as_destination(self, owner: str, files: int) -> Iterator[Destination]:
        session = self._connection.session(own=True)
        with self._stagings.shared(session, owner) as staging:
            yield SftpDestination(self._connection, session, self._root, staging)

    def sweep(self, owner: str) -> None:
        self._stagings.sweep(self._connection.session(), owner)

    def examine(self, use: str) -> Iterator[str]:
        session = self._connection.session()
        if use == "destination":
            with self._stagings.shared(session, "check") as staging:
                yield from rights.of_destination(session, staging())
        elif self._saved:
            yield from rights.of_saved_files(self._saved)
        if use == "source" and not self.removes_what_is_read:
            yield from rights.of_source(session, self._hideouts, self._trust_server)

    def close(self) -> None:
        self._connection.close()

    def _look(self, path: str) -> Entry | None:
        session = self._connection.session()
        return session.run(self._downloads.look(session, path))

    def _list_on_server(self, folder: str) -> dict[str, Entry]:
        session = self._connection.session()
        try:
            return session.run(self._hideouts.entries(session, folder))
        except (Absent, Refused) as error:
            # Some servers refuse by saying that there is no such folder.
            if isinstance(error, Absent) and not ((found := self._look(folder)) and found.kind == "folder"):
                raise Absent(f"there is no folder {posixpath.join(self.location, folder).rstrip('/')}") from None
            kind = StampsyncError if folder else Unreachable
            raise kind(f"{error} when asked to list {posixpath.join(self._root, folder)}") from None
