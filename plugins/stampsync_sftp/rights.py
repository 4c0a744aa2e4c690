"""What an account may do on a server, and what follows for the promises, as `stampsync check` says it."""

import datetime as dt
import posixpath
from collections.abc import Iterator

from stampsync.plugin import Absent, Payload, StampsyncError, counted, new_hideout
from stampsync_sftp.event_loop import Denied, Refused, Work
from stampsync_sftp.hideouts import PROBE, SHOWN, Hideouts
from stampsync_sftp.saved import SavedFiles
from stampsync_sftp.session import Session
from stampsync_sftp.source import NO_CLAIM, rename_atomically
from stampsync_sftp.staging import NO_FLUSH, RENAME_OVERWRITES, Staging
from stampsync_sftp.upload import upload_small

_NEVER_CLEARED = (
    "the folder is never cleared, unless the server itself removes what is read; "
    "set keep_source = true, or ask for the right to remove"
)


def of_saved_files(saved: SavedFiles) -> Iterator[str]:
    if saved.server_removes:
        yield "the server removes a file when it is read, so each is saved first; a download that is cut off is lost"
    if files := saved.all():
        yield f"{counted(len(files), 'saved file')} in {saved.folder}"
    if files_aside := saved.set_aside():
        yield f"{counted(len(files_aside), 'saved file')} that a newer one replaced, in {files_aside[0].parent}"


def of_source(session: Session, hideouts: Hideouts, trust_server: bool) -> Iterator[str]:
    """Take an empty file of our own, as a run takes a sender's."""
    hideout = new_hideout(dt.date(2000, 1, 1))
    probes = [posixpath.join(hideouts.root, f"{start}{PROBE}.part") for start in ("", SHOWN)]
    # Asking about a name that is not there shows a ban on removal, and leaves nothing behind.
    if isinstance(refusal := _refusal(session, session.sftp.remove(probes[-1])), Denied):
        raise StampsyncError(f"files cannot be removed ({refusal}), so {_NEVER_CLEARED}")
    for probe in probes:
        if not (refusal := _refusal(session, _create(session, probe))):
            break
    else:
        yield _without_a_file(session, hideouts, str(refusal), trust_server)
        return
    session.run(hideouts.make(session, hideout))
    hidden = hideouts.place(f"{hideout}/probe.part")
    no_claim = _refusal(session, rename_atomically(session, probe, hidden))
    no_removal = _refusal(session, session.sftp.remove(probe if no_claim else hidden))
    if no_removal and not no_claim:
        session.attempt(session.sftp.rename(hidden, probe))
    session.run(hideouts.remove_if_empty(session, hideout))
    if no_removal:
        raise StampsyncError(f"files cannot be removed ({no_removal}), so {_NEVER_CLEARED}")
    if no_claim and not trust_server:
        raise StampsyncError(NO_CLAIM)
    if no_claim:
        yield "files cannot be renamed: on trust, one that is replaced just before its removal is lost (promise 2)"
    else:
        yield "a file is renamed before it is read, so only what was delivered is removed (promise 2)"


def of_destination(session: Session, staging: Staging) -> Iterator[str]:
    can, path = staging.abilities, staging.path("check")
    try:
        session.run(upload_small(session, can, path, b"check", Payload([], 0, "md5")))
    finally:
        session.attempt(session.sftp.remove(path))
    yield f"a copy is read back {'as it is written' if can.reads_while_writing else 'once it is closed'} (promise 1)"
    yield "copies are flushed (promise 1)" if can.flushes else f"on trust: {NO_FLUSH} (promise 1)"
    if can.refuses_overwrite:
        yield "a rename never overwrites (promise 3)"
    else:
        yield f"on trust: {RENAME_OVERWRITES} if two writers choose one name at once (promise 3)"
    if not staging.prefix.endswith("/"):
        yield f"no hidden folder can be made, so copies wait as {posixpath.basename(staging.prefix)}*.part"


def _without_a_file(session: Session, hideouts: Hideouts, refusal: str, trust_server: bool) -> str:
    """An account that only collects may be allowed to rename and remove, though not to upload."""
    folder = posixpath.join(hideouts.root, PROBE)
    may_change = not _refusal(session, session.make_folder(folder))
    session.attempt(session.sftp.rmdir(folder))
    if not (may_change or trust_server):
        raise StampsyncError(f"nothing can be made here ({refusal}), so it seems that {_NEVER_CLEARED}")
    return f"no file can be uploaded here ({refusal}), so renaming and removal could not be tried"


async def _create(session: Session, path: str) -> None:
    await (await session.open(path, "wb")).close()


def _refusal(session: Session, request: Work[object]) -> StampsyncError | None:
    try:
        session.run(request)
    except (Absent, Refused) as error:
        return error
    return None
