"""Taking files from an SFTP server: each is first renamed out of its sender's reach."""

import contextlib
import posixpath
from collections.abc import Iterator, Sequence

from stampsync.plugin import Absent, Claim, Entry, NameTaken, NotReady, Replies, Source, StampsyncError, landed_path
from stampsync_sftp.entries import entry_of, is_folder
from stampsync_sftp.event_loop import Refused, Unsupported
from stampsync_sftp.session import CHUNK_BYTES, Once, Session


class _Claim(Claim):
    exposed: bool = False
    """The file was to be hidden, and the server refused."""
    data: bytes | None = None


class SftpSource(Source):
    def __init__(self, session: Session, root: str, trust_server: bool) -> None:
        self._session, self._sftp, self._ask = session, session.sftp, session.ask
        self._root, self._real_root, self._trust_server = root, "", trust_server
        self._refuse_link, self._make_hideout = Once(self._check_is_no_link), Once(self._make_folder)
        self._unflushed: set[str] = set()

    def claim(self, entry: Entry, hideout: str | None) -> Claim:
        return self._session.run(self._claim(entry, hideout))

    def claim_all(self, wanted: Sequence[tuple[Entry, str | None]]) -> Replies[Claim]:
        replies = iter(self._session.each(lambda one: self._claim_and_read(*one), wanted))
        try:
            yield from replies
        finally:
            unwanted = []
            for claimed in replies:
                with contextlib.suppress(StampsyncError):
                    unwanted.append(claimed())
            # What an earlier run hid stays hidden: it may have been delivered, and would lose its date.
            self._session.each(self._release, [claim for claim in unwanted if claim.hidden_at != claim.entry.path])

    def read_claimed(self, claim: Claim) -> Iterator[bytes]:
        if isinstance(claim, _Claim) and claim.data is not None:
            yield claim.data
        else:
            yield from self._session.read(self._place(claim), claim.entry.size)
            self._session.run(self._check(claim))

    def remove(self, claim: Claim) -> None:
        self._session.run(self._remove(claim))

    def remove_all(self, claims: Sequence[Claim]) -> Replies[None]:
        yield from self._session.each(self._remove, claims)

    def release(self, claim: Claim) -> None:
        if claim.hidden_at:
            self._session.run(self._release(claim))

    def tidy(self, hideout_path: str) -> None:
        self._session.run(self._refuse_link(posixpath.dirname(hideout_path)))
        self._session.attempt(self._sftp.rmdir(self._full(hideout_path)))

    def flush(self) -> None:
        self._session.flush(self._unflushed)

    def close(self) -> None:
        self._session.each(self._sftp.rmdir, list(map(self._full, self._make_hideout.started)))

    async def _claim(self, entry: Entry, hideout: str | None) -> _Claim:
        folder, name = posixpath.split(entry.path)
        await self._refuse_link(folder)
        claim = _Claim(entry, entry.path if landed_path(entry.path) != entry.path else None)
        if hideout and not claim.hidden_at:
            try:
                claim.hidden_at = await self._hide(entry.path, posixpath.join(folder, hideout), name)
            except Refused:
                claim.exposed = True
        try:
            await self._check(claim)
        except NotReady:
            with contextlib.suppress(NameTaken):
                await self._release(claim)
            raise
        return claim

    async def _claim_and_read(self, entry: Entry, hideout: str | None) -> Claim:
        claim = await self._claim(entry, hideout)
        if entry.size <= CHUNK_BYTES:
            with contextlib.suppress(StampsyncError):  # `read_claimed` meets it again, and the claim is put back.
                data = await self._ask(self._session.read_whole(self._place(claim), entry.size))
                await self._check(claim)
                claim.data = data
        return claim

    async def _hide(self, path: str, hideout: str, name: str) -> str:
        await self._make_hideout(hideout)
        old, new = self._full(path), self._full(f"{hideout}/{name}")
        try:  # OpenSSH's plain rename is a link and an unlink, and the unlink could hit a newer file.
            await self._ask(self._sftp.posix_rename(old, new))
        except Unsupported:
            await self._ask(self._sftp.rename(old, new))
        self._unflushed |= {posixpath.dirname(old), posixpath.dirname(new)}
        return f"{hideout}/{name}"

    async def _remove(self, claim: Claim) -> None:
        with contextlib.suppress(Absent):
            await self._check(claim)
            if isinstance(claim, _Claim) and claim.exposed and not self._trust_server:
                raise StampsyncError(
                    "the server does not let it be moved to a hidden folder, so a newer upload could be lost; "
                    "if it does allow removal, set trust_server = true to accept the risk"
                )
            await self._ask(self._sftp.remove(self._place(claim)))
            self._unflushed.add(posixpath.dirname(self._place(claim)))

    async def _release(self, claim: Claim) -> None:
        if not claim.hidden_at:
            return None
        home = self._full(landed_path(claim.hidden_at))
        if not await self._session.look(home):
            try:
                return await self._ask(self._sftp.rename(self._place(claim), home))
            except Refused:
                if not await self._session.look(home):
                    raise
        raise NameTaken("a newer file has its name")

    async def _check(self, claim: Claim) -> None:
        if not (attrs := await self._session.look(self._place(claim))):
            raise Absent("it is gone")
        if entry_of("", attrs).identity != claim.entry.identity:
            raise NotReady("it has changed")

    async def _make_folder(self, hideout: str) -> None:
        try:
            await self._ask(self._sftp.mkdir(self._full(hideout)))
        except Refused:
            if not is_folder(await self._session.look(self._full(hideout))):  # Another batch may have made it.
                raise

    async def _check_is_no_link(self, folder: str) -> None:
        """A sender may swap a listed folder for a link that leads out of the root."""
        if folder:
            self._real_root = self._real_root or await self._ask(self._sftp.realpath(self._root))
            if await self._ask(self._sftp.realpath(self._full(folder))) != posixpath.join(self._real_root, folder):
                raise NotReady("its folder has become a link")

    def _place(self, claim: Claim) -> str:
        return self._full(claim.hidden_at or claim.entry.path)

    def _full(self, path: str) -> str:
        return posixpath.join(self._root, path)
