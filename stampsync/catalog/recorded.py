"""A date's files by the ledger, kept up to date by reading only its new rows."""

from collections.abc import Callable

from stampsync.catalog.files import Change, CurrentFiles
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


def _mark(row: Recorded) -> tuple[object, ...]:
    return row.id, row.time, row.path
