"""Taking files from an SFTP server: each is first renamed out of its sender's reach."""

import contextlib
import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from stampsync.plugin import Absent, Claim, Entry, NameTaken, NotReady, Replies, Source, StampsyncError, landed_path
from stampsync_sftp.downloads import CHANGED, Downloads
from stampsync_sftp.event_loop import Refused, Unsupported
from stampsync_sftp.hideouts import Hideouts
from stampsync_sftp.saved import Saved
from stampsync_sftp.session import SMALL_BYTES, Once, Session

NO_CLAIM = (
    "the server does not let a file be renamed, so a newer upload could be removed in its place; "
    "if it does allow removal, set trust_server = true to accept the risk"
)


class _Claim(Claim, kw_only=True):
    hideout_path: str | None
    """Where the file is to be hidden, or None if it is only to be read."""
    on_server: Entry | None
    """The file as it is now, or None if only the saved copy is left."""
    saved: Saved | None = None
    data: bytes | None = None
    was_read: bool = False


class SftpSource(Source):
    def __init__(self, session: Session, hideouts: Hideouts, downloads: Downloads, trust_server: bool) -> None:
        self._session, self._sftp, self._ask = session, session.sftp, session.ask
        self._hideouts, self._downloads, self._trust_server = hideouts, downloads, trust_server
        self._look, self._place, self._real_root = partial(downloads.look, session), hideouts.place, ""
        self._refuse_link, self._make_hideout = Once(self._check_is_no_link), Once(partial(hideouts.make, session))
        self._unflushed: set[str] = set()

    def claim(self, entry: Entry, hideout: str | None) -> Claim:
        return self._session.run(self._claim(entry, hideout))

    def claim_all(self, wanted: Sequence[tuple[Entry, str | None]]) -> Replies[Claim]:
        claimed = self._session.each(lambda one: self._claim(*one), wanted)
        replies = iter(claimed)
        try:
            self._read_ahead([claim for claim in _successes(claimed) if claim.entry.size <= SMALL_BYTES])
            yield from replies
        finally:
            # What an earlier run hid stays hidden: it may have been delivered, and would lose its date.
            self._session.each(self._release, [one for one in _successes(replies) if one.hidden_at != one.entry.path])

    def read_claimed(self, claim: Claim) -> Iterator[bytes]:
        assert isinstance(claim, _Claim)
        if claim.data is not None:
            yield claim.data
        elif claim.saved:
            yield from claim.saved.chunks()
        elif not claim.on_server:
            raise Absent("it is gone")
        elif not claim.hideout_path:
            yield from self._downloads.read(self._session, claim.on_server)
        elif self._downloads.needs_saving(self._session, claim.on_server):
            claim.saved = self._downloads.save(self._session, claim.on_server)
            self._session.run(self._follow(claim))
            yield from claim.saved.chunks()
        else:
            yield from self._downloads.stream(self._session, claim.on_server)
        claim.was_read = True

    def remove(self, claim: Claim) -> None:
        self._session.run(self._remove(claim))

    def remove_all(self, claims: Sequence[Claim]) -> Replies[None]:
        yield from self._session.each(self._remove, claims)

    def release(self, claim: Claim) -> None:
        if claim.hidden_at:
            self._session.run(self._release(claim))
        elif isinstance(claim, _Claim) and claim.hideout_path:
            self._session.attempt(self._release(claim))

    def tidy(self, hideout_path: str) -> None:
        with contextlib.suppress(Absent):
            self._session.run(self._refuse_link(posixpath.dirname(hideout_path)))
            self._session.attempt(self._hideouts.remove_if_empty(self._session, hideout_path))

    def flush(self) -> None:
        self._session.flush(self._unflushed)

    def close(self) -> None:
        self._session.each(partial(self._hideouts.remove_if_empty, self._session), list(self._make_hideout.started))

    async def _claim(self, entry: Entry, hideout: str | None) -> _Claim:
        folder, name = posixpath.split(entry.path)
        hidden_at = entry.path if landed_path(entry.path) != entry.path else None
        hideout_path = hideout and (hidden_at or posixpath.join(folder, hideout, name))
        claim = _Claim(entry, hidden_at, hideout_path=hideout_path, on_server=entry)
        now = await self._look(entry.path)
        if now and now.identity == entry.identity:
            await self._refuse_link(posixpath.dirname(self._hideouts.spelt(entry.path)))
            if hideout_path and not hidden_at:
                await self._hide(claim, hideout_path)
        elif not self._fall_back_on_saved(claim):
            raise NotReady(CHANGED) if now else self._downloads.absence(entry)
        return claim

    async def _hide(self, claim: _Claim, path: str) -> None:
        """If the server refuses, the file is taken from where it lies."""
        await self._make_hideout(posixpath.dirname(path))
        old, new = self._place(claim.entry.path), self._place(path)
        try:
            await rename_atomically(self._session, old, new)
        except (Refused, Absent):
            if not await self._look(claim.entry.path):
                raise Absent("it is gone") from None
            return
        self._unflushed |= {posixpath.dirname(old), posixpath.dirname(new)}
        claim.hidden_at, claim.on_server = path, await self._look(path)
        if not claim.on_server:
            raise StampsyncError(f"the server renamed it to {new}, and then did not have it")
        # The time is not compared: where a rename is a copy, as in front of an object store, it is the rename's.
        if (claim.on_server.kind, claim.on_server.size) != (claim.entry.kind, claim.entry.size):
            with contextlib.suppress(NameTaken):
                await self._release(claim)
            raise NotReady(CHANGED)

    def _read_ahead(self, claims: list[_Claim]) -> None:
        """Read small files together, once one of them has shown that the server keeps what is read."""
        claims = [claim for claim in claims if claim.on_server]
        if len(claims) > 1 and not self._downloads.is_trusted(self._session):
            with contextlib.suppress(StampsyncError):  # `read_claimed` meets it again.
                claims[0].data = b"".join(self.read_claimed(claims[0]))
        self._session.each(self._read_small, [claim for claim in claims if claim.data is None])

    async def _read_small(self, claim: _Claim) -> None:
        if claim.on_server and not self._downloads.needs_saving(self._session, claim.on_server):
            claim.data, claim.was_read = await self._downloads.read_small(self._session, claim.on_server), True

    async def _follow(self, claim: _Claim) -> Entry | None:
        """Look for the claimed file on the server. If that has removed it, go on with the saved copy."""
        if not claim.on_server:
            return None
        now = await self._look(claim.on_server.path)
        if now and (claim.hidden_at or now.identity == claim.on_server.identity):
            return now
        if not now and claim.was_read and not self._downloads.saved_as(claim.on_server):
            self._downloads.note_removal(claim.on_server, claim.data)  # Some servers remove it a little later.
        return None if self._fall_back_on_saved(claim) else now

    def _fall_back_on_saved(self, claim: _Claim) -> bool:
        """A saved file is hidden like any other: so it keeps its date, and goes before a newer one of its name."""
        if not (self._downloads.saved and claim.on_server and (saved := self._downloads.saved_as(claim.on_server))):
            return False
        if claim.hideout_path and saved.entry.path != claim.hideout_path:
            self._downloads.saved.move(saved, claim.hideout_path)
        claim.on_server, claim.saved, claim.hidden_at = None, saved, claim.hideout_path or claim.hidden_at
        return True

    async def _remove(self, claim: Claim) -> None:
        assert isinstance(claim, _Claim)
        if (now := await self._follow(claim)) and claim.on_server:
            if now.identity != claim.on_server.identity:
                raise NotReady(CHANGED)
            if claim.hideout_path and not claim.hidden_at and not self._trust_server:
                self._drop_spare_copy(claim)
                raise StampsyncError(NO_CLAIM)
            await self._unlink(now.path)
        saved = claim.saved or (claim.on_server and self._downloads.saved_as(claim.on_server))
        if self._downloads.saved and saved:
            self._downloads.saved.drop(saved)
        claim.on_server = claim.saved = None

    async def _unlink(self, path: str) -> None:
        try:
            await self._ask(self._sftp.remove(self._place(path)))
        except (Refused, Absent) as error:  # Some servers refuse by saying that there is no such file.
            if await self._look(path):
                raise StampsyncError(f"{error} when asked to remove it") from None
        self._unflushed.add(posixpath.dirname(self._place(path)))

    async def _release(self, claim: Claim) -> None:
        """A file with a saved copy stays claimed: the server may not have it for a second try."""
        assert isinstance(claim, _Claim)
        if not (await self._follow(claim) and self._drop_spare_copy(claim) and claim.hidden_at):
            return None
        home = landed_path(claim.hidden_at)
        if not await self._look(home):
            try:
                return await self._ask(self._sftp.rename(self._place(claim.hidden_at), self._place(home)))
            except Refused:
                if not await self._look(home):
                    raise
        raise NameTaken("a newer file has its name")

    def _drop_spare_copy(self, claim: _Claim) -> bool:
        """Drop the saved copy of a file that the server has kept. Say if none is left."""
        if self._downloads.saved and claim.on_server and (saved := self._downloads.saved_as(claim.on_server)):
            if self._downloads.saved.server_removes:
                return False
            self._downloads.saved.drop(saved)
        return True

    async def _check_is_no_link(self, folder: str) -> None:
        """A sender may swap a listed folder for a link that leads out of the root."""
        if folder:
            root = self._hideouts.root
            self._real_root = self._real_root or await self._ask(self._sftp.realpath(root))
            real = await self._ask(self._sftp.realpath(posixpath.join(root, folder)))
            if real != posixpath.join(self._real_root, folder):
                raise NotReady("its folder has become a link")


async def rename_atomically(session: Session, old: str, new: str) -> None:
    try:  # OpenSSH's plain rename is a link and an unlink, and the unlink could hit a newer file.
        await session.ask(session.sftp.posix_rename(old, new))
    except Unsupported:
        await session.ask(session.sftp.rename(old, new))


def _successes(replies: Iterable[Callable[[], _Claim]]) -> Iterator[_Claim]:
    for reply in replies:
        with contextlib.suppress(StampsyncError):
            yield reply()
