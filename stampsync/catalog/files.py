"""From a date's rows to its current files."""

from bisect import bisect_left, insort
from collections.abc import Collection, Hashable, Iterable
from functools import lru_cache
from operator import attrgetter
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from stampsync.ledger.arrivals import Recorded, unpack_fields
from stampsync.plugin import Delivered
from stampsync.rules.names import unversioned, versioned
from stampsync.rules.same_file import SameFile
from stampsync.rules.selection import Selection


class File(Struct, gc=False):
    """The current version of one of a date's files."""

    key: str
    """The same for every version: the first one's path."""
    fields: dict[str, str]
    current: Recorded
    """The row that brought its present content; a duplicate of that brings nothing."""
    versions: list[Recorded]
    is_lost: bool = False
    """The ledger has it, and the archive does not."""

    @property
    def is_pruned(self) -> bool:
        return self.current.gone == "pruned"

    @property
    def first_delivered(self) -> float:
        return min(row.time for row in self.versions)

    @property
    def aliases(self) -> set[str]:
        """Other keys that it may have gone by, under other settings or before a ledger was lost."""
        return {name for row in self.versions for name in (row.name or "", *unversioned(row.path))} - {self.key}


Keyed = TypeVar("Keyed", File, Delivered)
_key = attrgetter("key")
Change = tuple[File | None, File]
"""A file as it was, if it was there, and as it is."""


class CurrentFiles:
    def __init__(self, same_file: SameFile, selection: Selection) -> None:
        self._same_file, self._selection = same_file, selection
        self._files: dict[Hashable, File] = {}
        self._keys: dict[str, str] = {}
        self._sendings: dict[Hashable, Hashable] = {}
        self.in_order: list[File] = []
        """Of key."""

    def add(self, rows: Iterable[Recorded]) -> list[Change]:
        """`rows` are one date's, in the order in which they were recorded."""
        same_file, files, keys = self._same_file, self._files, self._keys
        before: dict[Hashable, File | None] = {}
        for row in (row for row in rows if row.gone != "moved"):
            key, fields = row.path if same_file.adds else row.name or "", fields_of(row, self._selection)
            if same_file.adds:  # What a writer added after delivery is in one file with what came before.
                key = keys.get(versioned(row.name or "", row.grew_from), key) if row.grew_from else key
                keys[row.path] = key
            identity = key if same_file.adds else same_file.key(key, fields)
            if row.outcome != "adopted":  # After an edit of the layout, one file's versions have different names.
                sending = (row.source, row.checksum) if same_file.adds else row.source
                identity = self._sendings.setdefault(sending, identity)
            file = files.get(identity)
            if before.setdefault(identity, file) is file:  # Whoever has the file as it was must not see it change.
                file = files[identity] = (
                    replace(file, versions=[*file.versions]) if file else File(key, fields, row, [])
                )
            assert file is not None
            if file.versions and _replaces(row, file.current):
                file.key, file.fields, file.current = key, fields, row
            file.versions.append(row)
        changes = [(old, files[identity]) for identity, old in before.items()]
        rearrange(self.in_order, [old for old, _ in changes if old], [new for _, new in changes])
        return changes


def current_files(rows: Iterable[Recorded], same_file: SameFile, selection: Selection) -> list[File]:
    files = CurrentFiles(same_file, selection)
    files.add(rows)
    return files.in_order


def place_of(file: Keyed, in_order: list[Keyed]) -> int:
    return in_order.index(file, bisect_left(in_order, file.key, key=_key))


def rearrange(in_order: list[Keyed], gone: Iterable[Keyed], new: Collection[Keyed]) -> None:
    """Keep a list in order of key. To sort it takes a look at each file, which a few new ones are not worth."""
    for file in gone:
        del in_order[place_of(file, in_order)]
    if len(new) > 100:
        in_order += new
        in_order.sort(key=_key)
    else:
        for file in new:
            insort(in_order, file, key=_key)


def fields_of(row: Recorded, selection: Selection) -> dict[str, str]:
    """The feed's patterns may have gained a field since the row was recorded."""
    fields = _unpacked(row.fields)
    if not selection.field_set <= fields.keys() and (match := selection.match(row.source)):
        return match.fields | fields
    return fields


def _replaces(row: Recorded, current: Recorded) -> bool:
    if row.outcome == "adopted":  # It may be recorded after a later version was delivered.
        return row.version >= current.version if row.name == current.name else row.time > current.time
    return row.outcome == "delivered" or row.path != current.path


_unpacked = lru_cache(maxsize=1 << 15)(unpack_fields)
