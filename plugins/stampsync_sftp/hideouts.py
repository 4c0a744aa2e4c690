"""Where claimed files lie on a server.

The engine knows a claimed file as `HIDEOUT/name`, and most servers hold it there. Two things change the spelling:

    _HIDEOUT/name    the server leaves dot names out of its listings, so the next run would not find the file
    HIDEOUT+name     the server makes no folders

Listings turn each back into the first. This is a stored format.
"""

import contextlib
import posixpath

from stampsync.plugin import Absent, Entry, hideout_date
from stampsync_sftp.entries import entry_of
from stampsync_sftp.event_loop import Refused
from stampsync_sftp.session import Session

SHOWN = "_"
"""Put before a dot name, it keeps that name in every listing."""
PROBE = ".stampsync-probe"
"""Always the same name, so that the next trial clears up after a killed one."""


class Hideouts:
    def __init__(self, root: str) -> None:
        self.root = root
        self._prefixes: dict[str, str] = {}
        """For each hideout that is spelt another way: what the paths of its files begin with."""
        self._lists_dot_names: dict[str, bool] = {}

    def spelt(self, path: str) -> str:
        """Give a file's path under the root, as the server spells it."""
        folder, name = posixpath.split(path)
        return self._prefixes[folder] + name if folder in self._prefixes else path

    def place(self, path: str) -> str:
        """Give the path to ask the server for."""
        return posixpath.join(self.root, self.spelt(path)) if path else self.root

    async def entries(self, session: Session, folder: str) -> dict[str, Entry]:
        """List a folder or a hideout, by path."""
        spelt_folder, start = posixpath.split(self.spelt(posixpath.join(folder, "")))
        entries: dict[str, Entry] = {}
        for found in await session.names(posixpath.join(self.root, spelt_folder)):
            if not found.filename.startswith(start):
                continue
            name = found.filename.removeprefix(start)
            entry = entry_of(posixpath.join(folder, name), found.attrs)
            if "/" in name:
                entry = Entry(f"{folder}/{name}", "other")
            elif ".stampsync-claim-" in name:
                entry = self._as_hideout(entry)
            entries[entry.path] = entry
        return entries

    async def make(self, session: Session, hideout: str) -> None:
        folder, name = posixpath.split(hideout)
        if folder not in self._lists_dot_names:
            self._lists_dot_names[folder] = session.loop.is_openssh or await self._try_dot_name(session, folder)
        stem = hideout if self._lists_dot_names[folder] else posixpath.join(folder, SHOWN + name)
        try:
            await session.make_folder(posixpath.join(self.root, stem))
        except Refused:
            self._prefixes[hideout] = f"{stem}+"
        else:
            if stem != hideout:
                self._prefixes[hideout] = f"{stem}/"

    async def remove_if_empty(self, session: Session, hideout: str) -> None:
        if (prefix := self.place(f"{hideout}/")).endswith("/"):
            with contextlib.suppress(Absent, Refused):
                await session.ask(session.sftp.rmdir(prefix.removesuffix("/")))

    def _as_hideout(self, entry: Entry) -> Entry:
        """Give the hideout that this name stands for, or else the entry itself."""
        folder, name = posixpath.split(entry.path)
        stem, joint, rest = name.partition("+")
        hideout = posixpath.join(folder, stem.removeprefix(SHOWN))
        is_spelt_so = bool(rest) if joint else entry.kind == "folder"
        if hideout == entry.path or not (is_spelt_so and hideout_date(posixpath.basename(hideout))):
            return entry
        self._prefixes[hideout] = posixpath.join(folder, stem) + (joint or "/")
        return Entry(hideout, "folder")

    async def _try_dot_name(self, session: Session, folder: str) -> bool:
        probe, is_listed = posixpath.join(self.root, folder, PROBE), False
        with contextlib.suppress(Absent, Refused):
            await session.make_folder(probe)
            is_listed = await session.is_listed(probe)
            await session.ask(session.sftp.rmdir(probe))
        return is_listed
