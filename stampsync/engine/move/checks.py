"""Running a feed's checks on a private copy of a file. That copy is what is published, so no sender can swap it."""

import contextlib
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from functools import cache, partial
from pathlib import Path
from typing import IO

from stampsync.config import Feed
from stampsync.engine.context import Run
from stampsync.engine.move.moves import Move, Rejected
from stampsync.local.files import CHUNK
from stampsync.local.lock import short_id
from stampsync.plugin import Decrypter, Incoming, Payload, StampsyncError, Unreadable, explain, printable, redact
from stampsync.plugin.ciphers import contents_of
from stampsync.plugin.payload import hasher
from stampsync.rules.names import name_values

_TICK = 0.5
_LONGEST_REASON = 2000


class Checks:
    """Make it while the source is locked."""

    def __init__(self, run: Run, feed: Feed) -> None:
        self._run, self._feed = run, feed
        state = run.ledger.database.folder  # With none, the temporary folder may be all that can be written.
        self._folder = state / "checking" if state else Path(tempfile.gettempdir())
        self._prefix = f"stampsync-{short_id(feed.source.location)}-"
        for left_by_a_kill in self._folder.glob(f"{self._prefix}*"):
            shutil.rmtree(left_by_a_kill, ignore_errors=True)

    @contextlib.contextmanager
    def passed(self, move: Move, payload: Payload, on_wait: Callable[[], None]) -> Iterator[Payload]:
        """Give the bytes that passed, or raise. `on_wait` is called while a check runs, and may give it up."""
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=self._prefix, dir=self._folder) as folder:
            path = Path(folder, move.path.rpartition("/")[2])
            with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o400), "r+b") as copy:
                copy.writelines(payload)
                copy.seek(0)
                _patiently(partial(self._judge, move, path), on_wait)
                algorithm = payload.checksum.partition(":")[0]
                chunks = _unaltered(copy, algorithm, payload.checksum, on_wait)
                yield Payload(chunks, payload.size, algorithm, payload.modified_ns, payload.mode)

    def _judge(self, move: Move, path: Path) -> None:
        feed, decrypter = self._feed, self._feed.contents.decrypter
        values = {
            **dict.fromkeys(feed.selection.fields, ""),
            **move.fields,
            **name_values(path.name),
            "feed": feed.name,
            "date": move.date,
            "now": feed.calendar.local(self._run.clock()),
            "path": str(path),
        }
        if decrypter:
            decrypter = _UnlockingOnce(decrypter)
            with self._blaming("decrypt"):
                decrypter.unlock(path)
        file = Incoming(path, values, partial(contents_of, path, path.name, decrypter))
        for one in feed.contents.checks:
            with self._blaming(f"check '{one.name}'"):
                if (reason := one.check.run(file)) is not None:
                    # The copy's folder has another name each time, which would make the same verdict news.
                    raise Unreadable(reason.replace(f"{path.parent}/", ""))

    @contextlib.contextmanager
    def _blaming(self, who: str) -> Iterator[None]:
        """Whatever else a check raises fails this file alone: its server is not the feed's."""
        try:
            yield
        except Unreadable as error:
            reason = printable(redact(str(error), self._run.config.secrets))[:_LONGEST_REASON]
            raise Rejected(reason if who == "decrypt" else f"{who}: {reason}") from None
        except Exception as error:
            raise StampsyncError(f"{who} could not run: {explain(error)}") from error


class _UnlockingOnce(Decrypter):
    """Proving a message takes a pass over it, which a file's checks share."""

    def __init__(self, decrypter: Decrypter) -> None:
        self._unlock = cache(decrypter.unlock)

    def unlock(self, path: Path) -> Callable[[], IO[bytes]]:
        return self._unlock(path)


def _patiently(work: Callable[[], None], on_wait: Callable[[], None]) -> None:
    """A slow check must neither look like a stalled feed, nor keep a file claimed after a stop."""
    outcome: Future[None] = Future()

    def attempt() -> None:
        try:
            work()
        except BaseException as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(None)

    threading.Thread(target=attempt, name="stampsync-check", daemon=True).start()
    while not wait([outcome], _TICK).done:
        on_wait()
    outcome.result()


def _unaltered(copy: IO[bytes], algorithm: str, checksum: str, on_chunk: Callable[[], None]) -> Iterator[bytes]:
    state = hasher(algorithm)()
    while chunk := copy.read(CHUNK):
        on_chunk()
        state.update(chunk)
        yield chunk
    if f"{algorithm}:{state.hexdigest()}" != checksum:
        raise StampsyncError("a check changed the file, which it may only read")
