"""A merged file: replaced whole, and only while it still holds what stampsync wrote there."""

import contextlib
import datetime as dt
import hashlib
import io
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import xxhash

from stampsync.plugin import Job, StampsyncError, disk

WRITEBACK_SIZE = 16 << 20
_KEPT_IN_CACHE = 256 << 20
_ATTRIBUTE = "user.stampsync.merge"


class Note(msgspec.Struct):
    feed: str
    date: dt.date
    hashes: list[str]
    """Of the new output and the one before: a crash may leave either under the name."""


class Draft(io.BufferedWriter):
    """Counts and hashes what is written."""

    def __init__(self, file: io.FileIO) -> None:
        super().__init__(file)
        self.hash, self.size = xxhash.xxh3_128(), 0

    def write(self, data: Any) -> int:
        self.hash.update(data)
        self.size += (size := super().write(data))
        return size


class _DraftOnDisk(Draft):
    """Starts what is written on its way to the disk, so that the last flush is short."""

    _sent = 0

    def write(self, data: Any) -> int:
        size = super().write(data)
        if self.size - self._sent > WRITEBACK_SIZE and hasattr(os, "posix_fadvise"):
            # It also drops the pages that have got there since, or a huge output would push its inputs from the cache.
            os.posix_fadvise(self.fileno(), min(self._sent, _KEPT_IN_CACHE), 0, os.POSIX_FADV_DONTNEED)
            self._sent = self.size
        return size


class Output(ABC):
    can_be_opened = False

    def __init__(self, location: str, name: str, job: Job) -> None:
        """Its note is kept under `name`."""
        self.location, self.job, self._key = location, job, short_hash(name)
        self._note = self._read_note()

    def holds_later_date(self) -> bool:
        self._check_owner()
        return self._note is not None and self.job.is_behind(self._note.date) and self._exists()

    def holds_this_date(self) -> bool:
        self._check_owner()
        return self._note is not None and self._note.date == self.job.date

    def was_deleted(self) -> bool:
        return not self._exists() and not (self._note and self.job.is_behind(self._note.date))

    def remove(self) -> bool:
        """Tell whether it was there, as this date's."""
        if not (self._note and self.holds_this_date()):
            return False
        if (present := self._present_hash()) is not None:
            if present not in self._note.hashes:
                raise StampsyncError(f"{self.location} is not as stampsync wrote it, so it was left; move it")
            self._unlink()
        # Under this date's note, no earlier date would think that the output is its to make.
        self._save(msgspec.json.encode(Note(self.job.feed, dt.date.min, [])))
        return present is not None

    def open_if_it_has(self, hashed: str) -> contextlib.AbstractContextManager[BinaryIO | None]:
        return contextlib.nullcontext()

    @abstractmethod
    def draft(self, mode: int) -> contextlib.AbstractContextManager[Draft]: ...

    @abstractmethod
    def publish(self, draft: Draft, write_again: Callable[[Draft], object]) -> None: ...

    @abstractmethod
    def _exists(self) -> bool: ...

    @abstractmethod
    def _unlink(self) -> None: ...

    @abstractmethod
    def _present_hash(self) -> str | None: ...

    def _next_note(self, draft: Draft, present: str | None) -> bytes:
        new = draft.hash.hexdigest()
        # The very bytes that we would write count as ours, which is how an output with no note is recovered.
        if present not in (None, new, *(self._note.hashes if self._note else ())):
            advice = "move it, or change `to`"
            raise StampsyncError(f"{self.location} is not as stampsync wrote it, so it was left; {advice}")
        return msgspec.json.encode(Note(self.job.feed, self.job.date, [new, present or new]))

    def _save(self, note: bytes) -> None:
        self.job.notes.put(self._key, note.decode())

    def _read_note(self) -> Note | None:
        return _decoded(lambda: self.job.notes.get(self._key) or "")

    def _check_owner(self) -> None:
        job, owner = self.job, self._note.feed if self._note and self._exists() else self.job.feed
        if owner == job.feed or owner in job.former_names:
            return
        # A feed that was renamed while its ledger was lost does not know its former name.
        if owner in job.other_feeds or not any(file.adopted_checksums for file in job.files):
            raise StampsyncError(f"{self.location} is the merge of feed '{owner}'; remove it, or change `to`")


class LocalOutput(Output):
    can_be_opened = True

    def __init__(self, folder: Path, to: str, job: Job) -> None:
        self.path = folder / Path(to).expanduser()
        self._opened: tuple[BinaryIO, object] | None = None
        # Relative, so that the note still applies when the config, state and outputs move together.
        super().__init__(str(self.path), os.path.relpath(self.path, folder), job)

    def open_if_it_has(self, hashed: str) -> contextlib.AbstractContextManager[BinaryIO | None]:
        with contextlib.suppress(OSError), contextlib.ExitStack() as unless_it_has:
            if self.path.is_file():
                self._opened = (file := unless_it_has.enter_context(self.path.open("rb"))), _last_write(file)
                if _hash_of(file) == hashed:
                    unless_it_has.pop_all()
                    return file
        self._opened = None
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def draft(self, mode: int) -> Iterator[Draft]:
        disk.make_folder(self.path.parent)
        for feed in (self.job.feed, *self.job.former_names):
            self._draft_path(feed).unlink(missing_ok=True)
        path = self._draft_path(self.job.feed)
        try:
            with _DraftOnDisk(io.FileIO(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "w")) as draft:
                yield draft
        finally:
            path.unlink(missing_ok=True)

    def publish(self, draft: Draft, write_again: Callable[[Draft], object]) -> None:
        if self._opened and _last_write(self._opened[0]) != self._opened[1]:
            raise StampsyncError(f"{self.location} was written to while its rows were being copied")
        note = self._next_note(draft, self._present_hash())
        draft.flush()
        with contextlib.suppress(OSError, AttributeError):  # Not every system has extended attributes.
            os.setxattr(draft.fileno(), _ATTRIBUTE, note)
        disk.flush_file(draft.fileno())
        self._save(note)
        self._draft_path(self.job.feed).replace(self.path)
        disk.flush_name(self.path)

    def _read_note(self) -> Note | None:
        """The output's own copy comes first: the ledger may have been lost, or restored from an older day."""
        of_format_1 = self.job.state / f"{self._key}.json"
        return (
            _decoded(lambda: os.getxattr(self.path, _ATTRIBUTE))
            or super()._read_note()
            or _decoded(of_format_1.read_bytes)
        )

    def _exists(self) -> bool:
        return self.path.exists()

    def _unlink(self) -> None:
        self.path.unlink()
        disk.flush_name(self.path)

    def _draft_path(self, feed: str) -> Path:
        """The same name on every run, so that the next one clears what a crash left."""
        return self.path.with_name(f".stampsync-merge-{short_hash(f'{self.path.name} {feed}')}")

    def _present_hash(self) -> str | None:
        if not os.path.lexists(self.path):
            return None
        if self.path.is_symlink() or not self.path.is_file():
            return "not a file"
        with self.path.open("rb") as file:
            return _hash_of(file)


def _hash_of(file: io.BufferedReader) -> str:
    return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def _last_write(file: BinaryIO) -> object:
    """Not its ctime, which changes when a reader moves it away."""
    stat = os.fstat(file.fileno())
    return stat.st_size, stat.st_mtime_ns


def _decoded(read: Callable[[], bytes | str]) -> Note | None:
    try:
        return msgspec.json.decode(read(), type=Note)
    except (OSError, AttributeError, msgspec.DecodeError):
        return None


def short_hash(text: str) -> str:
    return xxhash.xxh3_64_hexdigest(os.fsencode(text))
