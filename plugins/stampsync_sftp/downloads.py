"""Reading files from a server that may remove each one as it is read, as the mailboxes of IBM Sterling do.

Until a server has been seen to keep a file, and for good once it has been seen to remove one, a download goes to this
machine's disk first.
"""

import collections
import contextlib
import tempfile
from collections.abc import Callable, Iterator
from functools import partial

from asyncssh import SFTPClientFile

from stampsync.plugin import Absent, Entry, NotReady, StampsyncError, landed_path
from stampsync_sftp.entries import entry_of
from stampsync_sftp.event_loop import Refused
from stampsync_sftp.hideouts import Hideouts
from stampsync_sftp.saved import Saved, SavedFiles
from stampsync_sftp.session import CHUNK_BYTES, SMALL_BYTES, Session

CHANGED = "it has changed"


class Downloads:
    """A store with no state folder has no `saved`, and can only pass the bytes on."""

    def __init__(self, hideouts: Hideouts, saved: SavedFiles | None) -> None:
        self._hideouts, self.saved = hideouts, saved
        self._has_kept_one = False
        self._read_lately: collections.deque[Entry] = collections.deque(maxlen=2000)

    @property
    def server_removes(self) -> bool:
        return bool(self.saved and self.saved.server_removes)

    async def look(self, session: Session, path: str) -> Entry | None:
        """Describe what the server itself has."""
        attrs = await session.look(self._hideouts.place(path), follow=not path)
        return entry_of(path, attrs) if attrs else None

    def saved_as(self, entry: Entry) -> Saved | None:
        saved = self.saved and self.saved.at(entry.path)
        return saved if saved and saved.entry.identity == entry.identity else None

    def is_trusted(self, session: Session) -> bool:
        """Say if a file can be expected to be there still, after it is read."""
        return not self.saved or ((self._has_kept_one or session.loop.is_openssh) and not self.server_removes)

    def needs_saving(self, session: Session, entry: Entry) -> bool:
        if not self.saved:
            return False
        if self.saved.at(entry.path) or self.saved.at(landed_path(entry.path)):  # The two must be compared.
            return True
        # On a mere doubt, a file that is too large for this disk is not kept from moving.
        return not self.is_trusted(session) and (self.server_removes or self.saved.has_room(entry.size))

    def read(self, session: Session, entry: Entry) -> Iterator[bytes]:
        """Read a file that is not being taken. A dry run does so too, so only a file at risk is written anywhere."""
        if not session.loop.is_openssh:
            self._read_lately.append(entry)
        if not self.needs_saving(session, entry):
            yield from self.stream(session, entry)
        elif self.server_removes:
            yield from self.save(session, entry).chunks()
        else:
            yield from self._read_on_trial(session, entry)

    def stream(self, session: Session, entry: Entry) -> Iterator[bytes]:
        if entry.size <= SMALL_BYTES:
            yield session.run(self.read_small(session, entry))
        else:
            yield from session.read(self._hideouts.place(entry.path), entry.size)
            if not session.run(self._is_still_there(session, entry)):
                self.note_removal(entry)

    async def read_small(self, session: Session, entry: Entry) -> bytes:
        data = await session.ask(session.read_whole(self._hideouts.place(entry.path), entry.size))
        if not await self._is_still_there(session, entry):
            self.note_removal(entry, data)
        return data

    def save(self, session: Session, entry: Entry) -> Saved:
        """Download a file to the disk. It is flushed before it is closed, which is when most mailboxes remove it."""
        assert self.saved
        if not self.saved.has_room(entry.size):
            raise StampsyncError(f"the server removes what is read, and {self.saved.folder} has no room to save it")
        saved = self.saved.begin(entry)
        try:
            is_steady = self._download(session, entry, partial(self.saved.fill, saved))
        except StampsyncError:
            with contextlib.suppress(StampsyncError):
                if session.run(self.look(session, entry.path)) or not saved.has_begun:
                    self.saved.drop(saved)  # Nothing was lost.
            raise
        try:
            self._was_kept(session, entry, is_steady)
        except NotReady:
            self.saved.drop(saved)
            raise
        self.saved.prefer(saved)
        return saved

    def note_removal(self, entry: Entry, data: bytes | None = None) -> None:
        """The server has removed a file that was read. Keep its bytes, if they are at hand."""
        if self.saved:
            if data is not None and len(data) == entry.size:
                self._keep(entry, iter([data]))
            self.saved.note_server_removes()

    def absence(self, entry: Entry) -> StampsyncError:
        """Give the error for a listed file that has gone, with no saved copy."""
        if entry not in self._read_lately:
            return Absent("it is gone")
        self.note_removal(entry)
        return StampsyncError(
            "it was gone soon after it was read to be checked; if the server removed it, ask its sender for it again"
        )

    def _read_on_trial(self, session: Session, entry: Entry) -> Iterator[bytes]:
        with tempfile.TemporaryFile() as copy:
            is_steady = self._download(session, entry, copy.writelines)
            copy.seek(0)
            chunks: Iterator[bytes] = iter(partial(copy.read, CHUNK_BYTES), b"")
            yield from chunks if self._was_kept(session, entry, is_steady) else self._keep(entry, chunks).chunks()

    def _download(self, session: Session, entry: Entry, store: Callable[[Iterator[bytes]], None]) -> bool:
        """Say if the open file is still the version that was listed."""
        with session.opened(self._hideouts.place(entry.path)) as file:
            store(_to_the_end(session, file, entry.size))
            with contextlib.suppress(Absent, Refused):
                now = entry_of(entry.path, session.run(file.stat()))
                return now.identity == entry.identity or (self.server_removes and now.size == entry.size)
        return self.server_removes

    def _was_kept(self, session: Session, entry: Entry, is_steady: bool) -> bool:
        """Learn from what the server has after a download. Raise if the bytes are those of no whole version."""
        if not (now := session.run(self.look(session, entry.path))):
            self.note_removal(entry)
        elif now.identity == entry.identity:
            self._has_kept_one |= bool(entry.size)  # Of an empty file, no byte was read.
            return True
        elif not is_steady:  # Otherwise this may be a mailbox with several files of one name, which shows the next.
            raise NotReady(CHANGED)
        return False

    def _keep(self, entry: Entry, chunks: Iterator[bytes]) -> Saved:
        assert self.saved
        self.saved.fill(saved := self.saved.begin(entry), chunks)
        self.saved.prefer(saved)
        return saved

    async def _is_still_there(self, session: Session, entry: Entry) -> bool:
        if (now := await self.look(session, entry.path)) and now.identity != entry.identity:
            raise NotReady(CHANGED)
        return bool(now)


def _to_the_end(session: Session, file: SFTPClientFile, listed_size: int) -> Iterator[bytes]:
    """There may be no second chance, so a file that is longer than it was listed is read whole."""
    size = 0
    for chunk in session.chunks(file, listed_size):
        size += len(chunk)
        yield chunk
    if size < listed_size:
        raise NotReady(f"it gave {size} bytes, but was listed with {listed_size}")
    while size > listed_size and (
        chunk := session.run(session.read_piece(file, size, session.sftp.limits.max_read_len))
    ):
        size += len(chunk)
        yield chunk
