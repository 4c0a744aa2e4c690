"""Taking files from an SFTP server: each is first renamed out of its sender's reach."""

import contextlib
import posixpath
from collections.abc import Iterator

from stampsync.plugin import Absent, Claim, Entry, NameTaken, NotReady, Source, StampsyncError, landed_path
from stampsync_sftp.entries import entry_of
from stampsync_sftp.line import Refused, Unsupported
from stampsync_sftp.session import Session


class _Exposed(Claim):
    """The file was to be hidden, and the server refused."""


class SftpSource(Source):
    def __init__(self, session: Session, root: str, trust_server: bool) -> None:
        self._session, self._sftp, self._root, self._trust_server = session, session.sftp, root, trust_server
        self._real_root = ""
        self._plain_folders = {""}
        self._hideouts: set[str] = set()
        self._unflushed: set[str] = set()

    def claim(self, entry: Entry, hideout: str | None) -> Claim:
        folder, name = posixpath.split(entry.path)
        self._refuse_links(folder)
        claim = Claim(entry, entry.path if landed_path(entry.path) != entry.path else None)
        if hideout and not claim.hidden_at:
            try:
                claim.hidden_at = self._hide(entry.path, posixpath.join(folder, hideout), name)
            except Refused:
                claim = _Exposed(entry)
        try:
            self._check(claim)
        except NotReady:
            with contextlib.suppress(NameTaken):
                self.release(claim)
            raise
        return claim

    def read_claimed(self, claim: Claim) -> Iterator[bytes]:
        yield from self._session.read(self._place(claim), claim.entry.size)
        self._check(claim)

    def remove(self, claim: Claim) -> None:
        with contextlib.suppress(Absent):
            self._check(claim)
            if isinstance(claim, _Exposed) and not self._trust_server:
                raise StampsyncError(
                    "the server does not let it be moved to a hidden folder, so a newer upload could be lost; "
                    "if it does allow removal, set trust_server = true to accept the risk"
                )
            self._session.run(self._sftp.remove(self._place(claim)))
            self._unflushed.add(posixpath.dirname(self._place(claim)))

    def release(self, claim: Claim) -> None:
        if not claim.hidden_at:
            return None
        home = self._full(landed_path(claim.hidden_at))
        if not self._session.look(home):
            try:
                return self._session.run(self._sftp.rename(self._place(claim), home))
            except Refused:
                if not self._session.look(home):
                    raise
        raise NameTaken("a newer file has its name")

    def tidy(self, hideout_path: str) -> None:
        self._refuse_links(posixpath.dirname(hideout_path))
        self._session.attempt(self._sftp.rmdir(self._full(hideout_path)))

    def flush(self) -> None:
        self._session.flush(self._unflushed)

    def close(self) -> None:
        for hideout in self._hideouts:
            self._session.attempt(self._sftp.rmdir(self._full(hideout)))

    def _hide(self, path: str, hideout: str, name: str) -> str:
        if hideout not in self._hideouts:
            try:
                self._session.run(self._sftp.mkdir(self._full(hideout)))
            except Refused:
                made = self._session.look(self._full(hideout))  # By another batch, perhaps.
                if not made or entry_of(hideout, made).kind != "folder":
                    raise
            self._hideouts.add(hideout)
        old, new = self._full(path), self._full(f"{hideout}/{name}")
        try:  # OpenSSH's plain rename is a link and an unlink, and the unlink could hit a newer file.
            self._session.run(self._sftp.posix_rename(old, new))
        except Unsupported:
            self._session.run(self._sftp.rename(old, new))
        self._unflushed |= {posixpath.dirname(old), posixpath.dirname(new)}
        return f"{hideout}/{name}"

    def _check(self, claim: Claim) -> None:
        if not (attrs := self._session.look(self._place(claim))):
            raise Absent("it is gone")
        if entry_of("", attrs).identity != claim.entry.identity:
            raise NotReady("it has changed")

    def _refuse_links(self, folder: str) -> None:
        """A sender may swap a listed folder for a link that leads out of the root."""
        if folder not in self._plain_folders:
            self._real_root = self._real_root or self._session.run(self._sftp.realpath(self._root))
            if self._session.run(self._sftp.realpath(self._full(folder))) != posixpath.join(self._real_root, folder):
                raise NotReady("its folder has become a link")
            self._plain_folders.add(folder)

    def _place(self, claim: Claim) -> str:
        return self._full(claim.hidden_at or claim.entry.path)

    def _full(self, path: str) -> str:
        return posixpath.join(self._root, path)
