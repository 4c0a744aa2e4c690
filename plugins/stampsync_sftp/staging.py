"""The hidden place that copies are written to, and the trial of the server that takes place in it."""

import collections
import contextlib
import os
import posixpath
import threading
from collections.abc import Callable, Iterator

from msgspec import Struct

from stampsync.plugin import Absent, StampsyncError
from stampsync_sftp.entries import is_folder
from stampsync_sftp.event_loop import Refused
from stampsync_sftp.hideouts import SHOWN
from stampsync_sftp.session import Session

_WAY_OUT = "; set trust_server = true to accept the risk"
NO_FLUSH = "the server cannot flush, so a power cut could lose a copy"
RENAME_OVERWRITES = "the server's rename overwrites, so a delivered file could be lost"
_IN_FOLDER = ".stampsync-{}/"
_BESIDE, _BESIDE_AND_SHOWN = ".stampsync-{}-", SHOWN + ".stampsync-{}-"
"""For a server that makes no folders, and for one that refuses or hides dot names too."""


class Abilities(Struct):
    reads_while_writing: bool
    """Servers in front of an object store open a file for one or the other."""
    flushes: bool
    refuses_overwrite: bool


class Staging(Struct):
    prefix: str
    abilities: Abilities

    def path(self, name: str = "") -> str:
        """Whoever collects from the server is likely to pass over this ending."""
        return f"{self.prefix}{name or os.urandom(8).hex()}.part"


class Stagings:
    """One hidden folder for each owner, so that a sweep need not search. It lasts while a batch uses it."""

    def __init__(self, root: str, trust_server: bool) -> None:
        self._root, self._trust_server = root, trust_server
        self._lock = threading.Lock()
        self._users: collections.Counter[str] = collections.Counter()
        self._made: set[str] = set()
        self._form = _IN_FOLDER
        self._abilities: Abilities | None = None

    @contextlib.contextmanager
    def shared(self, session: Session, owner: str) -> Iterator[Callable[[], Staging]]:
        """Lend a function that makes the place if need be."""
        with self._lock:
            self._users[owner] += 1
        try:
            yield lambda: self._make(session, owner)
        finally:
            with self._lock:
                self._users[owner] -= 1
                if not self._users[owner] and owner in self._made:
                    self._made.remove(owner)
                    session.attempt(session.sftp.rmdir(self._folder(owner)))

    def sweep(self, session: Session, owner: str) -> None:
        """What the server will not list or remove is left: it is no reason to stop a feed."""
        folder, start = posixpath.split(self._prefix(self._form, owner))
        with contextlib.suppress(Absent, Refused):
            names = [posixpath.basename(name.filename) for name in session.run(session.names(folder))]
            paths = [posixpath.join(folder, name) for name in names if name.startswith(start)]
            session.each(session.sftp.remove, paths)
            if self._form == _IN_FOLDER:
                session.attempt(session.sftp.rmdir(folder))

    def _prefix(self, form: str, owner: str) -> str:
        return posixpath.join(self._root, form.format(owner))

    def _folder(self, owner: str) -> str:
        return self._prefix(_IN_FOLDER, owner).removesuffix("/")

    def _make(self, session: Session, owner: str) -> Staging:
        with self._lock:
            abilities = self._abilities = self._abilities or self._try_each_form(session, owner)
            if self._form == _IN_FOLDER:
                self._make_folder(session, owner)
        if not (self._trust_server or abilities.flushes):
            raise StampsyncError(NO_FLUSH + _WAY_OUT)
        if not (self._trust_server or abilities.refuses_overwrite):
            raise StampsyncError(RENAME_OVERWRITES + _WAY_OUT)
        return Staging(self._prefix(self._form, owner), abilities)

    def _make_folder(self, session: Session, owner: str) -> None:
        if owner not in self._made:
            session.flush(session.run(make_folders(session, self._folder(owner))))
            self._made.add(owner)

    def _try_each_form(self, session: Session, owner: str) -> Abilities:
        refusals: list[StampsyncError] = []
        for form in (_IN_FOLDER, _BESIDE, _BESIDE_AND_SHOWN):
            try:
                if form == _IN_FOLDER:
                    self._make_folder(session, owner)
                abilities = session.run(_try(session, self._prefix(form, owner), must_be_listed=form == _BESIDE))
            except (Absent, Refused) as error:
                refusals.append(error)
            else:
                self._form = form
                if form != _IN_FOLDER:  # The sweep that began the pass did not know where to look.
                    self.sweep(session, owner)
                return abilities
        raise StampsyncError(str(refusals[0]))


async def make_folders(session: Session, folder: str) -> set[str]:
    """Make a folder and those above it. Give the folders that gained a name."""
    if folder in ("", ".", "/") or is_folder(await session.look(folder, follow=True)):
        return set()
    changed = await make_folders(session, parent := posixpath.dirname(folder))
    await session.make_folder(folder)
    return changed | {parent or "."}


async def _try(session: Session, prefix: str, must_be_listed: bool) -> Abilities:
    """The names are always the same, so that a server which removes nothing does not fill up with them."""
    first, second = f"{prefix}probe1.part", f"{prefix}probe2.part"
    try:
        flushes = await _try_flush(session, first)
        if must_be_listed and not await session.is_listed(first):
            raise Refused("a sweep would not find it")
        if (refusal := await _rename(session, first, second)) and not await session.look(second):
            raise Refused(f"{refusal} when asked to rename {first}")
        if not (reads_while_writing := await _try_reading_while_writing(session, first)):
            await _try_flush(session, first)
        return Abilities(reads_while_writing, flushes, isinstance(await _rename(session, first, second), Refused))
    finally:
        for path in (first, second):
            with contextlib.suppress(Absent, Refused):
                await session.ask(session.sftp.remove(path))


async def _try_flush(session: Session, path: str) -> bool:
    try:
        file = await session.open(path, "wb")
    except (Absent, Refused) as error:
        raise Refused(f"{error} when asked to create {path}") from None
    async with file:
        with contextlib.suppress(Refused):
            await session.ask(file.fsync())
            return True
    return False


async def _try_reading_while_writing(session: Session, path: str) -> bool:
    with contextlib.suppress(Absent, Refused):
        file = await session.open(path, "w+b")
        try:
            await session.ask(file.write(b"1", 0))
            return await session.read_piece(file, 0, 1) == b"1"
        finally:
            await session.ask(file.close())
    return False


async def _rename(session: Session, old: str, new: str) -> StampsyncError | None:
    """Give the server's refusal."""
    try:
        await session.ask(session.sftp.rename(old, new))
    except (Absent, Refused) as error:
        return error
    return None
