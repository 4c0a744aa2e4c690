"""Which files a feed expects on each date."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence

from stampsync.plugin import ConfigError
from stampsync.plugin.templates import template_parts
from stampsync.rules.patterns import Pattern, folded

MOST_EXPECTED = 1_000_000
Key = tuple[str, ...]
"""One expected file: its value of each field."""


class Roster:
    """Every combination of the fields' values is expected. With no fields, one file is."""

    def __init__(self, values: Mapping[str, Sequence[str]]) -> None:
        self.fields = list(values)
        self._spellings = {field: {folded(value): value for value in values[field]} for field in values}
        self.size = math.prod(len(spellings) for spellings in self._spellings.values())
        if self.size > MOST_EXPECTED:
            raise ConfigError(f"that is {self.size:,} files a day; the limit is {MOST_EXPECTED:,}")

    def __iter__(self) -> Iterator[Key]:
        return itertools.product(*(spellings.values() for spellings in self._spellings.values()))

    def respell(self, fields: Mapping[str, str]) -> dict[str, str]:
        """Give captured values the letter case that the config uses."""
        known = self._spellings
        return {
            field: known[field].get(folded(value), value) if field in known else value
            for field, value in fields.items()
        }

    def key(self, fields: Mapping[str, str]) -> Key:
        key = []
        for field, spellings in self._spellings.items():
            value = fields.get(field, "")
            key.append(spellings.get(folded(value), value))
        return tuple(key)

    def values(self, field: str) -> Collection[str]:
        return self._spellings.get(field, {}).values()

    def has(self, fields: Mapping[str, str]) -> bool:
        return all(folded(fields.get(field, "")) in spellings for field, spellings in self._spellings.items())

    def named(self, key: Key) -> dict[str, str]:
        return dict(zip(self.fields, key, strict=True))


def example_path(pattern: Pattern, date: object, fields: Mapping[str, str]) -> str:
    """Fill a pattern in, leaving its wildcards."""
    return "".join(
        literal + (format(date, form) if field == "date" else fields.get(field, "*") if field else "")
        for literal, field, form in template_parts(pattern.text.removeprefix("./").lstrip("/"))
    )
