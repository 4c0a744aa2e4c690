"""What `copy` remembers, so that no file goes twice. It outlasts a change of the step's name, options or keys."""

import datetime as dt
import os

import msgspec

from stampsync.plugin import Delivered, Job, checksum_of


class _OfFile(msgspec.Struct, omit_defaults=True):
    round: int = 0
    """How often someone has asked for it to be sent again."""
    begun: list[str] = []
    """The places that it may or may not have reached."""


class _OfPlace(msgspec.Struct):
    """The last file that was about to be put there."""

    file: str
    feed: str
    date: dt.date
    size: int
    checksum: str


class CopyNotes:
    """For one delivery of one file, and one `to`."""

    def __init__(self, job: Job, file: Delivered, to: str) -> None:
        now = file.values["now"]
        delivered = now.timestamp() if isinstance(now, dt.datetime) else now
        self._job = job
        self._id = _hashed(f"{job.date} {file.key} {file.checksum} {delivered} {to}")
        self._own = msgspec.json.decode(job.notes.get(f"file {self._id}") or "{}", type=_OfFile)

    @property
    def was_asked_for(self) -> bool:
        return self._own.round > 0

    @property
    def is_in_doubt(self) -> bool:
        return not all(map(self._was_sent, self._own.begun))

    def ask_again(self) -> None:
        """It is kept, because the file may have to queue until a later run. Of one in doubt, only that part goes."""
        self._save(_OfFile(self._own.round + (not self.is_in_doubt)))

    def was_sent(self, location: str) -> bool:
        return self._was_sent(_hashed(location))

    def was_begun(self, location: str) -> bool:
        return _hashed(location) in self._own.begun

    def intend(self, location: str, size: int, checksum: str | None) -> None:
        """With no checksum, take the intent back."""
        last = checksum and _OfPlace(self._id, self._job.feed, self._job.date, size, checksum)
        self._job.notes.put(f"place {_hashed(location)}", msgspec.json.encode(last).decode() if last else None)
        self._set_begun(location, bool(checksum))

    def mark_sent(self, location: str) -> None:
        self._job.notes.put(f"sent {self._id} {_hashed(location)}", str(self._own.round))
        self._set_begun(location, False)

    def checksum_at(self, location: str, size: int) -> str | None:
        """Give the checksum that would show a file of this size to be this one. An earlier payment may look alike."""
        last = self._last_at(location)
        return last.checksum if last and (last.file, last.size) == (self._id, size) else None

    def later_date_is_at(self, location: str) -> bool:
        job, last = self._job, self._last_at(location)
        return last is not None and last.feed in (job.feed, *job.former_names) and job.is_behind(last.date)

    def _last_at(self, location: str) -> _OfPlace | None:
        note = self._job.notes.get(f"place {_hashed(location)}")
        return msgspec.json.decode(note, type=_OfPlace) if note else None

    def _was_sent(self, place: str) -> bool:
        return self._job.notes.get(f"sent {self._id} {place}") == str(self._own.round)

    def _set_begun(self, location: str, is_begun: bool) -> None:
        others = [one for one in self._own.begun if one != _hashed(location)]
        self._save(_OfFile(self._own.round, others + [_hashed(location)] * is_begun))

    def _save(self, own: _OfFile) -> None:
        self._own = own
        self._job.notes.put(f"file {self._id}", None if own == _OfFile() else msgspec.json.encode(own).decode())


def _hashed(text: str) -> str:
    return checksum_of([os.fsencode(text)], "sha256")[-32:]
