"""Which arrivals are the same file."""

import datetime as dt
from collections.abc import Callable, Hashable, Mapping, Sequence

from msgspec import Struct

from stampsync.rules.names import origin, stamped_name
from stampsync.rules.patterns import folded
from stampsync.rules.roster import Roster


class SameFile(Struct, frozen=True):
    fields: Sequence[str] | None = None
    """The feed's `same_file`."""
    roster: Callable[[], Roster] | None = None
    """Gives the roster as it is now."""
    adds: bool = False
    """Other bytes under one name are a further file, and no correction."""

    @property
    def joins_names(self) -> bool:
        return self.fields is not None or self.roster is not None

    def key(self, name: str, fields: Mapping[str, str]) -> Hashable:
        """Of one date's arrivals, those with one key are versions of one file. `name` is the archive's."""
        if (values := self._values(fields)) is not None:
            return values
        return folded(name) if self.roster and self.roster().has(fields) else name

    def may_share_name(self, *arrivals: tuple[str, dt.date, Mapping[str, str]]) -> bool:
        """Tell whether two arrivals that the layout gives one name are one sender's file. Each has its source path."""
        one, other = (self._aliases(*arrival) for arrival in arrivals)
        return not one.isdisjoint(other)

    def _aliases(self, path: str, date: dt.date, fields: Mapping[str, str]) -> set[Hashable]:
        # A correction for a past date is often dropped under the name that the archive shows.
        stamped = stamped_name(path, date)
        names = (folded(f"{origin(path)}/{name}") for name in (path.rpartition("/")[2], stamped))
        return {*names, values} if (values := self._values(fields)) is not None else set(names)

    def _values(self, fields: Mapping[str, str]) -> tuple[str, ...] | None:
        if self.fields is None or not all(field in fields for field in self.fields):
            return None
        return tuple(folded(fields[field]) for field in self.fields)
