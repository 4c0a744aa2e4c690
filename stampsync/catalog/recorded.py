"""A date's files by the ledger, kept up to date by reading only its new rows."""

import datetime as dt
from collections.abc import Callable, Hashable, Mapping

from stampsync.catalog.files import Change, CurrentFiles, File
from stampsync.config import Feed
from stampsync.ledger.arrivals import Recorded

DATES_KEPT = 3
"""Of one feed, from one pass to the next."""


class RecordedDay:
    def __init__(self, feed: Feed, rows_from: Callable[[int], list[Recorded]], basis: Callable[[], object]) -> None:
        """`basis` gives all else that the files depend on."""
        self.files = CurrentFiles(feed.same_file, feed.selection)
        self._rows_from, self._find_basis, self._basis = rows_from, basis, basis()
        self.rows = rows_from(0)
        self.files.add(self.rows)

    def catch_up(self) -> list[Change] | None:
        """Give None if more has happened than new rows. It is then of no further use."""
        last = self.rows[-1:]
        rows = self._rows_from(last[0].id if last else 0)
        # A ledger that was restored gives the same ids to other rows.
        if [*map(_mark, rows[: len(last)])] != [*map(_mark, last)] or self._find_basis() != self._basis:
            return None
        self.rows += (new := rows[len(last) :])
        return self.files.add(new)


class FilesByIdentity:
    """Only a pass may ask, as it is not safe for several threads."""

    def __init__(self, feed: Feed, read_day: Callable[[dt.date], RecordedDay]) -> None:
        self._same_file, self._read_day = feed.same_file, read_day
        self._kept: dict[dt.date, tuple[RecordedDay, dict[Hashable, File]]] = {}

    def of(self, date: dt.date) -> Mapping[Hashable, File]:
        """Map each `same_file` key to the last of the date's recorded files that has it."""
        recorded, files = self._kept.pop(date, (None, {}))
        if recorded is None or (changes := recorded.catch_up()) is None:
            recorded, files = self._read_day(date), {}
            changes = [(None, file) for file in recorded.files.in_order]
        for old, new in changes:
            identity = self._same_file.key(new.current.name or "", new.fields)
            if (other := files.get(identity, old)) is old or (other and other.key <= new.key):
                files[identity] = new
        self._kept = dict([*self._kept.items(), (date, (recorded, files))][-DATES_KEPT:])
        return files


def _mark(row: Recorded) -> tuple[object, ...]:
    return row.id, row.time, row.path
