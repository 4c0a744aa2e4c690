"""From a date's rows to its current files."""

from collections.abc import Hashable, Iterable
from functools import lru_cache

from msgspec import Struct

from stampsync.ledger.arrivals import Recorded, unpack_fields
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
    def first_delivered(self) -> float:
        return min(row.time for row in self.versions)

    @property
    def aliases(self) -> set[str]:
        """Other keys that it may have gone by, under other settings or before a ledger was lost."""
        return {name for row in self.versions for name in (row.name or "", *unversioned(row.path))} - {self.key}


def current_files(rows: Iterable[Recorded], same_file: SameFile, selection: Selection) -> list[File]:
    """`rows` are one date's, in the order in which they were recorded. The files are in order of key."""
    files: dict[Hashable, File] = {}
    keys: dict[str, str] = {}
    for row in rows:
        key, fields = row.path if same_file.adds else row.name or "", fields_of(row, selection)
        if same_file.adds:  # What a writer added after delivery is in one file with what came before.
            key = keys[row.path] = keys.get(versioned(row.name or "", row.grew_from), key) if row.grew_from else key
        identity = key if same_file.adds else same_file.key(key, fields)
        if (file := files.get(identity)) is None:
            files[identity] = File(key, fields, row, [row])
        elif _replaces(row, file.current):
            files[identity] = File(key, fields, row, [*file.versions, row])
        else:
            file.versions.append(row)
    return sorted(files.values(), key=lambda file: file.key)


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
