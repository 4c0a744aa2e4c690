"""Which paths in a landing folder are a feed's data."""

import re
from collections.abc import Collection, Sequence
from functools import cached_property

from msgspec import Struct

from stampsync.rules.patterns import Match, Pattern

_UNFINISHED = (
    *(".tmp", ".temp", ".part", ".partial", ".filepart", ".crdownload", ".download", ".opdownload", ".incomplete"),
    *(".writing", "._copying_", ".uploading", ".transferring", ".inprogress", ".in-progress", ".in_progress", "~"),
)
_LITTER = (
    *("thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "__macosx", "@eadir", "#recycle", "$recycle.bin"),
    *("system volume information", "lost+found", "_temporary"),
)
_LEFT_ALONE = re.compile(
    rf"({'|'.join(map(re.escape, _UNFINISHED))}|:zone\.identifier)$|^(~\$)|(\.tmp)[-._]\w*\d\w*$"
    rf"|^({'|'.join(map(re.escape, _LITTER))})$"
)
_ENDINGS = (*_UNFINISHED, *_LITTER, ":zone.identifier")
_NO_FIELDS = Match({})


def why_left_alone(name: str) -> str | None:
    """Give the part of a file's or folder's name that marks it as temporary, or as a desktop's litter."""
    name = name.lower()
    if name.endswith(_ENDINGS) or "~$" in name or ".tmp" in name:
        return found[found.lastindex or 0] if (found := _LEFT_ALONE.search(name)) else None
    return None


def is_unfinished(path: str) -> bool:
    return why_left_alone(path.rpartition("/")[2]) not in (None, *_LITTER)


class Selection(Struct, frozen=True, dict=True):
    include: Sequence[Pattern] = ()
    exclude: Sequence[Pattern] = ()
    own_paths: Collection[str] = ()
    """The config and the state, where they lie in the source."""

    def match(self, path: str) -> Match | None:
        if path in self.own_paths:
            return None
        for pattern in self.exclude:
            if pattern.match(path):
                return None
        mark = why_left_alone(path[path.rfind("/") + 1 :])
        for pattern in self.include:
            if (not mark or mark in pattern.text.lower()) and (match := pattern.match(path)):
                return match
        return None if self.include or mark else _NO_FIELDS

    def enters(self, folder: str) -> bool:
        mark = why_left_alone(folder.rpartition("/")[2])
        if folder in self.own_paths or (mark and not any(mark in pattern.text.lower() for pattern in self.include)):
            return False
        return not any(pattern.covers_folder(folder) for pattern in self.exclude)

    def may_have_files_in(self, folder: str) -> bool:
        """A folder that cannot be read is no trouble if nothing in it could be ours."""
        if any(pattern.match(f"{folder}/\0") for pattern in self.exclude):
            return False
        return not self.include or any(pattern.may_match_in(folder) for pattern in self.include)

    @property
    def fields(self) -> list[str]:
        """The fields that every pattern captures."""
        first = self.include[0].fields if self.include else []
        return [field for field in first if all(field in pattern.fields for pattern in self.include)]

    @cached_property
    def field_set(self) -> frozenset[str]:
        return frozenset(self.fields)
