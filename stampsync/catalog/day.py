"""What the catalogue has for one date."""

import datetime as dt
from collections.abc import Collection, Mapping

from msgspec import Struct
from msgspec.structs import replace

from stampsync.catalog.files import File
from stampsync.catalog.recorded import RecordedDay
from stampsync.ledger.arrivals import Recorded
from stampsync.plugin import Entry, StampsyncError, Unreachable


class Day(Struct):
    """A date's files, after the archive was compared with the ledger."""

    date: dt.date
    files: list[File]
    unrecorded: list[Recorded] = []
    """Among the files' versions, and not in the ledger yet."""
    unreadable: str | None = None
    """Why the comparison could not be made."""
    doubt: str | None = None
    """Why a file that was not counted may belong to it."""
    listed: Mapping[str, Entry] = {}
    """By path: what the archive was found to hold, perhaps of other dates too."""
    recorded: RecordedDay | None = None
    """What the ledger had then."""

    def having(self, files: list[File], lost: Collection[int]) -> "Day":
        marked = [replace(file, is_lost=True) if file.current.id in lost else file for file in files] if lost else files
        return replace(self, files=marked)

    @property
    def arrived(self) -> list[File]:
        """Those that count for the roster."""
        return [file for file in self.files if not file.is_lost]

    @property
    def unpruned(self) -> list[File]:
        """Those that steps must take."""
        return [file for file in self.files if not file.is_pruned]

    @property
    def held(self) -> list[File]:
        return [file for file in self.arrived if not file.is_pruned]

    @property
    def is_pruned(self) -> bool:
        return "pruned" in [file.versions[0].gone for file in self.files]

    def require_readable(self) -> None:
        if self.unreadable:
            raise Unreachable(self.unreadable)

    def require_whole(self) -> None:
        """What is made from all of a date's files must not be made from some."""
        self.require_readable()
        if self.is_pruned:
            raise StampsyncError(
                "some of the date's files were pruned, so what was made from them is kept as it is; "
                "withdraw any file that came after that"
            )
        if self.doubt:
            raise StampsyncError(f"the date's files are in doubt: {self.doubt}")
