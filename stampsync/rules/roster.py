"""Which files a feed expects on each date."""

import datetime as dt
import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence

from stampsync.plugin import ConfigError, StampsyncError
from stampsync.plugin.templates import template_parts
from stampsync.rules.names import Layout, split_name
from stampsync.rules.patterns import Match, Pattern

MOST_EXPECTED = 1_000_000
Key = tuple[str, ...]
"""One expected file: its value of each field."""

# Private-use characters stand for a pattern's variable parts while its name in the archive is worked out.
_ANY_FOLDERS, _ANY_TEXT, _ANY_CHARACTER, _FIRST_FIELD = "\ue000", "\ue001", "\ue002", 0xE010


class Roster:
    """Every combination of the fields' values is expected. With no fields, one file is."""

    def __init__(self, values: Mapping[str, Sequence[str]]) -> None:
        self.fields = list(values)
        self._spellings = {field: {value.casefold(): value for value in values[field]} for field in values}
        self.size = math.prod(len(spellings) for spellings in self._spellings.values())
        if self.size > MOST_EXPECTED:
            raise ConfigError(f"that is {self.size:,} files a day; the limit is {MOST_EXPECTED:,}")

    def __iter__(self) -> Iterator[Key]:
        return itertools.product(*(spellings.values() for spellings in self._spellings.values()))

    def respell(self, fields: Mapping[str, str]) -> dict[str, str]:
        """Give captured values the letter case that the config uses."""
        known = self._spellings
        return {
            field: known[field].get(value.casefold(), value) if field in known else value
            for field, value in fields.items()
        }

    def key(self, fields: Mapping[str, str]) -> Key:
        key = []
        for field, spellings in self._spellings.items():
            value = fields.get(field, "")
            key.append(spellings.get(value.casefold(), value))
        return tuple(key)

    def named(self, key: Key) -> dict[str, str]:
        return dict(zip(self.fields, key, strict=True))


def example_path(pattern: Pattern, date: dt.date, fields: Mapping[str, str]) -> str:
    """Fill a pattern in, leaving its wildcards."""
    return "".join(
        literal + (format(date, form) if field == "date" else fields.get(field, "*") if field else "")
        for literal, field, form in template_parts(pattern.text.removeprefix("./").lstrip("/"))
    )


def archive_regex(pattern: Pattern, layout: Layout, date: dt.date) -> re.Pattern[str] | None:
    """Match the archive paths that a pattern's files get on a date, capturing the fields that those still tell."""
    stand_ins = {field: chr(_FIRST_FIELD + index) for index, field in enumerate(pattern.fields)}
    path = ("**/" if pattern.any_depth else "") + example_path(pattern, date, stand_ins)
    path = re.sub(r"\*\*(?!/)", "**/*", path).replace("**/", f"{_ANY_FOLDERS}/")
    path = path.replace("*", _ANY_TEXT).replace("?", _ANY_CHARACTER)
    spellings = tuple(format(date, form) for _, field, form in template_parts(pattern.text) if field == "date")
    try:
        folder, slash, name = layout.name(path, date, Match(stand_ins, date, spellings)).rpartition("/")
    except StampsyncError:
        return None
    stem, ext = split_name(name)
    stamp, iso = date.strftime("%Y%m%d"), date.isoformat()
    regex = re.escape(folder + slash + stem) + r"(?:_v\d+)?" + re.escape(ext)
    # A wildcard may have held the extension, or the date, which then was not stamped again.
    regex = regex.replace(f"{_ANY_TEXT}_{stamp}", _ANY_TEXT if iso in folder else f"{_ANY_TEXT}{stamp}{_ANY_TEXT}")
    regex = regex.replace(re.escape(iso), "[-_./]?".join(iso.split("-")))
    regex = regex.replace(f"{_ANY_FOLDERS}/", "(?:.*/)?").replace(_ANY_FOLDERS, ".*")
    regex = regex.replace(_ANY_TEXT, "[^/]*").replace(_ANY_CHARACTER, "[^/]")
    for field, stand_in in stand_ins.items():
        regex = regex.replace(stand_in, f"(?P<{field}>[^/]+?)", 1).replace(stand_in, f"(?P={field})")
    return re.compile(regex, re.IGNORECASE | re.DOTALL)
