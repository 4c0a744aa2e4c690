"""A merged file at a URL. It is made twice, to learn its size and to send it, so that none of it touches a disk."""

import contextlib
import io
import os
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import xxhash

from stampsync.plugin import Job, Place, StampsyncError
from stampsync_tables.output import Draft, Output

_PIECE = 1 << 20


class RemoteOutput(Output):
    def __init__(self, place: Place, job: Job) -> None:
        self._store, self._path = place.store, place.path(job.values)
        super().__init__(place.location(self._path), place.location(self._path), job)

    @contextlib.contextmanager
    def draft(self, mode: int) -> Iterator[Draft]:
        self._mode = mode
        with Draft(io.FileIO(os.devnull, "w")) as draft:
            yield draft

    def publish(self, draft: Draft, write_again: Callable[[Draft], object]) -> None:
        present = self._present_hash()
        self._save(self._next_note(draft, present))
        with self.job.sender(self._store) as sender:  # Even with nothing to send, it clears what a crash left.
            if present != draft.hash.hexdigest():
                with contextlib.closing(_made_again(draft, write_again)) as chunks:
                    sender.send(self._path, chunks, draft.size, replace=present is not None, mode=self._mode)

    def _exists(self) -> bool:
        return self._store.stat(self._path) is not None

    def _unlink(self) -> None:
        with self.job.sender(self._store) as sender:
            if found := self._store.stat(self._path):
                sender.remove(found)

    def _present_hash(self) -> str | None:
        found, state = self._store.stat(self._path), xxhash.xxh3_128()
        if found is None or found.kind != "file":
            return "not a file" if found else None
        for chunk in self._store.read(self._path):
            state.update(chunk)
        return state.hexdigest()


def _made_again(first: Draft, write: Callable[[Draft], object]) -> Generator[bytes, None, None]:
    reading, writing = os.pipe()

    def make() -> str:
        with Draft(io.FileIO(writing, "w")) as draft:
            write(draft)
            return draft.hash.hexdigest()

    # The pipe closes first, which ends a writer whose reader has given up.
    with ThreadPoolExecutor(1) as thread, open(reading, "rb") as pipe:
        made = thread.submit(make)
        yield from iter(partial(pipe.read, _PIECE), b"")
        if made.result() != first.hash.hexdigest():
            raise StampsyncError("a file of the archive changed during the merge")
