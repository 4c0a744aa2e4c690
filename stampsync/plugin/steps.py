"""The step contract: work that follows delivery, and reads only the archive."""

import datetime as dt
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from msgspec import Struct

DATE_FIELDS = ("feed", "date", "now")
"""What `Job.values` holds."""
FILE_FIELDS = (*DATE_FIELDS, "name", "stem", "ext", "path")
"""What `Delivered.values` holds, beside the captured fields."""


class Delivered(Struct, frozen=True):
    """The latest version of one archived file."""

    key: str
    """Its first version's path in the archive: the same for every version."""
    location: str
    """This version's full path or URL."""
    size: int
    checksum: str
    values: Mapping[str, object]
    """For templates. `name` is the sender's name for it, and `now` the time of delivery."""
    new: bool
    """True until this step has reported it as done."""
    fetch: Callable[[], AbstractContextManager[Path]]
    """Gives a local path to read: the archive's own file, or a temporary download."""


class Job(Struct, frozen=True):
    """One date of one feed. At least one of its files is new."""

    feed: str
    date: dt.date
    files: Sequence[Delivered]
    """All of the date's files, in order of key, less those that this step has parked."""
    values: Mapping[str, object]
    """For templates. `now` is the time of the date's latest delivery."""
    state: Path
    """A folder, beside the ledger, in which steps of this type may keep notes. It may not exist yet."""


class Done(Struct, frozen=True):
    """These files are dealt with, durably. It becomes one `step` event."""

    files: Sequence[Delivered]
    output: str | None = None
    rows_read: int | None = None
    rows_written: int | None = None


class Parked(Struct, frozen=True):
    """The step cannot read this file. It is not offered again until it, or the step's settings, change."""

    file: Delivered
    reason: str


class Step(ABC):
    @abstractmethod
    def run(self, job: Job) -> Iterator[Done | Parked]:
        """Yield results as they become true; raise for a passing fault, and the rest is offered again.

        A crash can come between the work and its record, so doing a file twice must be harmless.
        """

    def check(self) -> None:
        """Raise if the step could not run now. Change nothing."""
