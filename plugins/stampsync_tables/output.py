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
_ATTRIBUTE = "user.stampsync.merge"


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
        self._note = self._read_note()

    def holds_later_date(self) -> bool:
        self._check_owner()
        return self._note is not None and self.job.is_behind(self._note.date) and self.path.exists()

    def was_deleted(self) -> bool:
        return not self.path.exists() and not (self._note and self.job.is_behind(self._note.date))

    def remove(self) -> bool:
        """Tell whether it was there, as this date's."""
        self._check_owner()
        if self._note is None or self._note.date != self.job.date or (present := self._present_hash()) is None:
            return False
        if present not in self._note.hashes:
            raise StampsyncError(f"{self.path} is not as stampsync wrote it, so it was left; move it")
        self.path.unlink()
        disk.flush_name(self.path)
        return True

    @contextlib.contextmanager
    def draft(self, mode: int) -> Iterator[Draft]:
        disk.make_folder(self.path.parent)
        for feed in (self.job.feed, *self.job.former_names):
            self._draft_path(feed).unlink(missing_ok=True)
        try:
            with Draft(self._draft_path(self.job.feed), mode) as draft:
                yield draft
        finally:
            self._draft_path(self.job.feed).unlink(missing_ok=True)

    def publish(self, draft: Draft) -> None:
        new, present = draft.hash.hexdigest(), self._present_hash()
        # The very bytes that we would write count as ours, which is how an output with neither note is recovered.
        if present not in (None, new, *(self._note.hashes if self._note else ())):
            raise StampsyncError(f"{self.path} is not as stampsync wrote it, so it was left; move it, or change `to`")
        note = msgspec.json.encode(Note(self.job.feed, self.job.date, [new, present or new]))
        draft.flush()
        with contextlib.suppress(OSError, AttributeError):  # Not every system has extended attributes.
            os.setxattr(draft.fileno(), _ATTRIBUTE, note)
        disk.flush_file(draft.fileno())
        disk.replace_file(self._note_path, note)
        self._draft_path(self.job.feed).replace(self.path)
        disk.flush_name(self.path)

    def _read_note(self) -> Note | None:
        """The output's own copy comes first: the state folder may have been lost, or restored from an older day."""
        for read in (self._read_attribute, self._note_path.read_bytes):
            with contextlib.suppress(OSError, AttributeError, msgspec.DecodeError):
                return msgspec.json.decode(read(), type=Note)
        return None

    def _read_attribute(self) -> bytes:
        return os.getxattr(self.path, _ATTRIBUTE)

    def _check_owner(self) -> None:
        job, owner = self.job, self._note.feed if self._note and self.path.exists() else self.job.feed
        # A feed that was renamed while its ledger was lost does not know its former name.
        inherited = owner not in job.other_feeds and any(file.adopted_checksums for file in job.files)
        if owner != job.feed and owner not in job.former_names and not inherited:
            raise StampsyncError(f"{self.path} is the merge of feed '{owner}'; remove it, or change `to`")

    def _draft_path(self, feed: str) -> Path:
        """The same name on every run, so that the next one clears what a crash left."""
        return self.path.with_name(f".stampsync-merge-{_short_hash(f'{self.path.name} {feed}')}")

    def _present_hash(self) -> str | None:
        if not os.path.lexists(self.path):
            return None
        if self.path.is_symlink() or not self.path.is_file():
            return "not a file"
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def _short_hash(text: str) -> str:
    return xxhash.xxh3_64_hexdigest(os.fsencode(text))
