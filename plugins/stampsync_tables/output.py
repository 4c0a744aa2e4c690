"""A merged file on disk: replaced whole, and only while it still holds what stampsync wrote there."""

import contextlib
import datetime as dt
import hashlib
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import xxhash

from stampsync.plugin import Job, StampsyncError, disk

WRITEBACK_SIZE = 16 << 20


class Note(msgspec.Struct):
    feed: str
    date: dt.date
    hashes: list[str]
    """Of the new output and the one before: a crash may leave either under the name."""


class Draft(io.BufferedWriter):
    """Hashes what is written, and starts it on its way to the disk so that the last flush is short."""

    def __init__(self, path: Path, mode: int) -> None:
        super().__init__(io.FileIO(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "w"))
        self.hash, self._written, self._sent = xxhash.xxh3_128(), 0, 0

    def write(self, data: Any) -> int:
        self.hash.update(data)
        self._written += (size := super().write(data))
        if self._written - self._sent > WRITEBACK_SIZE and hasattr(os, "posix_fadvise"):
            os.posix_fadvise(self.fileno(), self._sent, self._written - self._sent, os.POSIX_FADV_DONTNEED)
            self._sent = self._written
        return size


class Output:
    def __init__(self, folder: Path, to: str, job: Job) -> None:
        self.path, self.job = folder / Path(to).expanduser(), job
        # Relative, so that the note still applies when the config, state and outputs move together.
        self._note_path = job.state / f"{_short_hash(os.path.relpath(self.path, folder))}.json"
        # The same name on every run, so that the next one clears what a crash left.
        self._draft_path = self.path.with_name(f".stampsync-merge-{_short_hash(f'{self._note_path} {job.feed}')}")
        try:
            self._note: Note | None = msgspec.json.decode(self._note_path.read_bytes(), type=Note)
        except (FileNotFoundError, msgspec.DecodeError):
            self._note = None
        if self._note and self._note.feed != job.feed and self.path.exists():
            raise StampsyncError(f"{self.path} is the merge of feed '{self._note.feed}'; remove it, or change `to`")

    def holds_later_date(self) -> bool:
        return self._note is not None and self._note.date > self.job.date and self.path.exists()

    @contextlib.contextmanager
    def draft(self, mode: int) -> Iterator[Draft]:
        disk.make_folder(self.path.parent)
        self._draft_path.unlink(missing_ok=True)
        try:
            with Draft(self._draft_path, mode) as draft:
                yield draft
        finally:
            self._draft_path.unlink(missing_ok=True)

    def publish(self, draft: Draft) -> None:
        draft.flush()
        disk.flush_file(draft.fileno())
        new, present = draft.hash.hexdigest(), self._present_hash()
        # The very bytes that we would write count as ours, which is how a lost note is recovered.
        if present not in (None, new, *(self._note.hashes if self._note else ())):
            raise StampsyncError(f"{self.path} is not as stampsync wrote it, so it was left; move it, or change `to`")
        disk.replace_file(
            self._note_path, msgspec.json.encode(Note(self.job.feed, self.job.date, [new, present or new]))
        )
        if present != new:
            self._draft_path.replace(self.path)
        disk.flush_name(self.path)

    def _present_hash(self) -> str | None:
        if not os.path.lexists(self.path):
            return None
        if self.path.is_symlink() or not self.path.is_file():
            return "not a file"
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def _short_hash(text: str) -> str:
    return xxhash.xxh3_64_hexdigest(os.fsencode(text))
