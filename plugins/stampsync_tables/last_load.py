"""How a watcher's last load of a date left the tables. If they are still so, only the new files need a look."""

from collections.abc import Mapping

from msgspec import Struct

from stampsync.plugin import Delivered
from stampsync_tables.routing import Router, described
from stampsync_tables.table import Table
from stampsync_tables.text import Malformed


class LastLoad(Struct):
    last_files: dict[str, Delivered]
    """By table. One that was emptied, or restored from a backup, lacks the record of the last."""
    filled: set[str]
    """The snapshots that this watcher has loaded. Another may lack rows, so no file may simply join it."""
    states: dict[str, object]
    files: int
    """How many of the date's files had been done."""

    @classmethod
    def take(cls, router: Router, last_files: dict[str, Delivered], filled: set[str], files: int) -> "LastLoad":
        return cls(last_files, filled, _states(router, last_files), files)

    def still_holds(self, router: Router) -> bool:
        try:
            return _states(router, self.last_files) == self.states
        except Malformed:  # One table has been made unfit, and the files of the others go on.
            return False


def _states(router: Router, last_files: Mapping[str, Delivered]) -> dict[str, object]:
    tables = {name: router.named(name) for name in sorted(last_files)}
    with router.database.transaction(described(tables.values())):
        return {name: _state(table, last_files[name]) for name, table in tables.items()}


def _state(table: Table, last: Delivered) -> object:
    """A snapshot that is made anew mends any loss of rows, so its rows are counted."""
    is_counted = table.replace == "table" and table.target.columns
    return table.records.find([last]), table.target.count_rows() if is_counted else table.target.has_rows()
