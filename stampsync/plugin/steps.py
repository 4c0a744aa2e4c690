"""The step contract: work that follows delivery, and reads only the archive."""

import datetime as dt
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from msgspec import Struct, field

from stampsync.plugin.ciphers import Decrypter, contents_of
from stampsync.plugin.errors import PluginError, Unreadable
from stampsync.plugin.payload import checksum_of
from stampsync.plugin.sending import Sender
from stampsync.plugin.storage import Store

if TYPE_CHECKING:
    from stampsync.plugin.contents import Member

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
    adopted: bool = False
    """It was found in the archive, so another tool, or a run whose ledger is lost, may have dealt with it."""
    adopted_checksums: Collection[str] = ()
    """Of those of its versions, this one or earlier, that were found in the archive."""
    replaces: Collection[str] = ()
    """Other keys that its earlier versions went by."""
    decrypter: Decrypter | None = None
    stamp: int | None = None
    """It differs once the archive's copy, its `values` or the keys do. With None, nobody can tell."""
    time: float = 0
    """Of its delivery. Order by this: `now` has only whole seconds."""
    modified_ns: int | None = None
    """The sender's mtime, which a local copy has until someone writes to it."""

    def require_unchanged(self, fetched: Path) -> None:
        """Read what `fetch` gave, and raise `Unreadable` unless it is what was delivered."""
        with fetched.open("rb") as file:
            checksum = checksum_of(iter(lambda: file.read(1 << 20), b""), self.checksum.partition(":")[0])
        if checksum != self.checksum:
            raise Unreadable("the archive's copy has changed since it was delivered; see `stampsync verify`")

    def contents(self, fetched: Path, members: Collection[str] = ()) -> AbstractContextManager[list["Member"]]:
        """Open what `fetch` gave, decrypted and unpacked. Raise `Unreadable` before any byte of a bad message."""
        return contents_of(fetched, str(self.values.get("name", "")), self.decrypter, members)


class Notes:
    """Text that the steps of one type keep for themselves. A run's are in the ledger; these are in memory."""

    def __init__(self) -> None:
        self._notes: dict[str, str | None] = {}

    def get(self, key: str) -> str | None:
        return self._notes.get(key)

    def put(self, key: str, note: str | None) -> None:
        """It is durable when this returns. None deletes it."""
        self._notes[key] = note


def _no_sender(store: Store) -> NoReturn:
    raise PluginError("this job comes from no run, so it cannot send")


class Job(Struct, frozen=True):
    """One date of one feed. At least one of its files is new."""

    feed: str
    date: dt.date
    files: Sequence[Delivered]
    """All of the date's files, in order of key, less those that this step has parked."""
    values: Mapping[str, object]
    """For templates. `now` is the time of the date's latest delivery."""
    state: Path
    """A folder on this machine for steps of this type. It may not exist yet. What must last goes in `notes`."""
    former_names: Collection[str] = ()
    """What the feed was called before. A step's own records may still be under these."""
    other_feeds: Collection[str] = ()
    """The names of the config's other feeds."""
    rank: Callable[[dt.date], tuple[object, ...]] = lambda date: (date,)
    """Orders the feed's dates. One that has not come ranks as the day on which its files were delivered."""
    patience: float = 600
    """Seconds to wait for a lock, or for a server that makes no progress."""
    again: bool = False
    """Someone has asked for the work to be done anew, even where the step's own records have it as done."""
    notes: Notes = field(default_factory=Notes)
    sender: Callable[[Store], AbstractContextManager[Sender]] = _no_sender
    """Begins writing to a store, and closes it afterwards."""
    held: set[str] = set()
    """Shared by the step's jobs of one turn, which come oldest first: outputs that an earlier file still waits for."""
    memo: dict[str, Any] | None = None
    """What the step left here in its last job for this date. Only a watcher has one, and it empties it after ten
    minutes, after a failure, and when anything has happened to the date's files but deliveries."""
    fall_back: Callable[[Collection[str], Callable[["Job"], Collection[str]]], None] = lambda outputs, outputs_of: None
    """Call it in `withdraw`, before emptying outputs that hold only the newest date. Each is then offered the newest
    other date for whose job `outputs_of` names it."""

    def is_behind(self, other: dt.date) -> bool:
        """For an output that holds only the newest date: tell whether `other` is newer than this one."""
        return other != self.date and self.rank(other) > self.rank(self.date)


class Done(Struct, frozen=True):
    """These files are dealt with, durably. It becomes one `step` event."""

    files: Sequence[Delivered]
    output: str | None = None
    rows_read: int | None = None
    rows_written: int | None = None
    skipped: bool = False
    """There was nothing to do for them, so there is no event."""


class Parked(Struct, frozen=True):
    """The step cannot read this file. It is offered again when it or the settings change, or its date is run."""

    file: Delivered
    reason: str


class Waiting(Struct, frozen=True):
    """The step cannot take this file yet, through nobody's fault. It is offered again in the next turn."""

    file: Delivered
    reason: str


class Step(ABC):
    per_file: bool = False
    """True if it takes each file by itself. It then runs even while the date's other files are in doubt."""
    can_undo: bool = False
    """True if `withdraw` takes files out of what it has made. It is then offered the date's other files again."""
    repeats_harmlessly: bool = True
    """False if `rerun` must repeat it only when it is named."""
    writes_to: str = ""
    """A path that it writes to. No step can bound a call on a share that hangs, so the run then gives it up."""

    @abstractmethod
    def run(self, job: Job) -> Iterator[Done | Parked | Waiting]:
        """Yield results as they become true; raise for a passing fault, and the rest is offered again.

        A crash can come between the work and its record, so doing a file twice must be harmless.
        """

    def forgotten(self, job: Job) -> Sequence[Delivered]:
        """List the files that were done, and whose result has since been deleted. They are offered as new.

        It is asked when a date is run again by name, so perhaps with no file new.
        """
        return ()

    def withdraw(self, job: Job, files: Sequence[Delivered]) -> Iterator[Done]:
        """Take out what came from these files, which cannot be fetched. `job.files` has those that are left, if any."""
        return iter(())

    def stores(self) -> Sequence[Store]:
        """List the stores that it writes to, for `stampsync check` to try."""
        return ()

    def check(self) -> Iterable[str] | None:
        """Raise if the step could not run now, and give any warnings. Change nothing."""
        return None
