"""Which paths in a landing folder are a feed's data."""

from collections.abc import Collection, Sequence
from functools import cached_property

from msgspec import Struct

from stampsync.rules.patterns import Match, Pattern

_UNFINISHED = (".tmp", ".part", ".partial", ".filepart", ".crdownload")
_NO_FIELDS = Match({})


def is_unfinished(path: str) -> bool:
    return path.lower().endswith(_UNFINISHED) or ("~$" in path and path.startswith("~$", path.rfind("/") + 1))


class Selection(Struct, frozen=True, dict=True):
    include: Sequence[Pattern] = ()
    exclude: Sequence[Pattern] = ()
    own_paths: Collection[str] = ()
    """The config and the state, where they lie in the source."""

    def match(self, path: str) -> Match | None:
        if is_unfinished(path) or path in self.own_paths:
            return None
        for pattern in self.exclude:
            if pattern.match(path):
                return None
        for pattern in self.include:
            if match := pattern.match(path):
                return match
        return None if self.include else _NO_FIELDS

    @property
    def fields(self) -> list[str]:
        """The fields that every pattern captures."""
        first = self.include[0].fields if self.include else []
        return [field for field in first if all(field in pattern.fields for pattern in self.include)]

    @cached_property
    def field_set(self) -> frozenset[str]:
        return frozenset(self.fields)
