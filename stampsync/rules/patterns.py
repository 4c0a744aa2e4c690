"""Globs with named fields, such as `store_{store}_{date:%Y%m%d}.csv`. Letter case and Unicode form are ignored."""

import datetime as dt
import re
import unicodedata
from collections.abc import Collection, Mapping

from msgspec import Struct

from stampsync.plugin import FILE_FIELDS, ConfigError
from stampsync.plugin.templates import template_parts
from stampsync.rules.dates import MONTHS, valid_date

_RESERVED = {*FILE_FIELDS, "stamped", "folder"} - {"date"}
_MONTH = f"(?:{'|'.join(MONTHS)})"
DIRECTIVES = {"Y": "[0-9]{4}", "y": "[0-9]{2}", "j": "[0-9]{3}", "b": _MONTH, "B": f"{_MONTH}[a-z]*"}
DIRECTIVES |= dict.fromkeys("mdHMS", "[0-9]{2}|(?<![0-9])[0-9](?![0-9])")
_ANY_YEAR_FIRST = ["%Y", "[-_./]?", "%m", "[-_./]?", "%d"]
_GLOBS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
HOUR = "hour"
"""The field that an hourly feed's patterns capture from `%H`."""
MOST_WILDCARDS = 8
_HARMLESS_WILDCARDS = 3


class Match(Struct, gc=False):
    fields: dict[str, str]
    date: dt.date | None = None
    spellings: tuple[str, ...] = ()
    """The pieces of the path that spell the whole date."""
    time: dt.time | None = None


class Pattern:
    """`known` lists values of fields, which settles where `{a}_{b}` splits when a value holds a `_`."""

    def __init__(self, text: str, known: Mapping[str, Collection[str]] = {}, *, hourly: bool = False) -> None:
        self.text, self.is_hourly = text, hourly
        self.any_depth = "/" not in text
        self.fields: list[str] = []
        self._groups: set[str] = set()
        self._spellings: list[str] = []
        parts = template_parts(composed(text).removeprefix("./").lstrip("/"))
        wildcards = sum(len(re.findall(r"\*+", part[0])) + (part[1] not in (None, "date")) for part in parts)
        if not parts or text.endswith("/"):
            raise ConfigError(f"'{text}' matches no file; for all that is in a folder, write 'folder/**'")
        if wildcards > MOST_WILDCARDS:  # Each one multiplies the work that a long name can cause.
            raise ConfigError(f"'{text}' has more than {MOST_WILDCARDS} wildcards and fields")
        regex = ""
        for literal, field, form in parts:
            regex += glob_regex(literal)
            if field == "date":
                regex += self._date_regex(form)
            elif field is not None:
                regex += self._field_regex(field)
        self._dated = any(group.startswith("_") for group in self._groups)
        if self._dated and not (self._groups & {"_Y", "_y"} and self._groups & {"_m", "_b", "_B", "_j"}):
            raise ConfigError(f"'{text}': the date needs a year and a month")
        if hourly and ("_H" not in self._groups or HOUR in self.fields):
            raise ConfigError(f"'{text}': an hourly feed takes the hour from %H, as in {{date:%Y%m%d_%H}}")
        self._captured, self.fields = self.fields, [*self.fields, *[HOUR] * hourly]
        self._plain_regex, self._may_split_wrongly = regex, wildcards > 1
        self._outline = _outline(parts) if wildcards > _HARMLESS_WILDCARDS else None
        self.learn(known)

    def learn(self, known: Mapping[str, Collection[str]]) -> None:
        regex = self._plain_regex
        for field, values in known.items() if self._may_split_wrongly else ():
            regex = regex.replace(f"(?P<{field}>{field_regex(())})", f"(?P<{field}>{field_regex(values)})")
        self._regex = re.compile(regex, re.IGNORECASE | re.DOTALL)

    def match(self, path: str) -> Match | None:
        path = composed(path)
        start = path.rfind("/") + 1 if self.any_depth else 0
        if self._outline and not self._outline.fullmatch(path, start):
            return None
        found = self._regex.fullmatch(path, start)
        if found is None:
            return None
        fields = {field: found[field] for field in self._captured}
        if not self._dated:
            return Match(fields)
        date = date_of(found.groupdict())
        time = time_of(found.groupdict()) if "_H" in self._groups else None
        if self.is_hourly:
            if time is None:
                return None
            fields[HOUR] = f"{time.hour:02}"
        return Match(fields, date, tuple(found[group] for group in self._spellings), time) if date else None

    def without_date(self, path: str) -> str:
        """Leave out the parts of a path that this pattern reads as its date and time."""
        found = self._dated and self.match(path) and self._regex.fullmatch(path, self.any_depth and path.rfind("/") + 1)
        if not found:
            return path
        dated = {place for group in self._groups if group[0] == "_" for place in range(*found.span(group))}
        return "".join(char for place, char in enumerate(path) if place not in dated)

    def covers_folder(self, folder: str) -> bool:
        """Tell whether it names a folder outright, or all that is under it."""
        if self.text.endswith("/**"):
            return self.match(f"{folder}/\0") is not None
        return not re.search("[*?{]", self.text) and self.match(folder) is not None

    def may_match_in(self, folder: str) -> bool:
        fixed, folder = folded(re.split("[*?{]", self.text.removeprefix("./").lstrip("/"))[0]), f"{folded(folder)}/"
        return self.any_depth or folder.startswith(fixed) or fixed.startswith(folder)

    def _group(self, name: str, regex: str) -> str:
        if name in self._groups:
            return f"(?P={name})"
        self._groups.add(name)
        return f"(?P<{name}>{regex})"

    def _field_regex(self, field: str) -> str:
        if field in _RESERVED or field.startswith("_"):
            raise ConfigError(f"'{self.text}': {{{field}}} has a meaning of its own; give the field another name")
        if field not in self.fields:
            self.fields.append(field)
        return self._group(field, field_regex(()))

    def _date_regex(self, form: str) -> str:
        regex = ""
        for piece in re.findall(r"%.?|[^%]+", form, re.DOTALL) if form else _ANY_YEAR_FIRST:
            if not piece.startswith("%"):
                regex += re.escape(piece) if form else piece
            elif piece[1:] in DIRECTIVES:
                regex += self._group(f"_{piece[1]}", DIRECTIVES[piece[1]])
            else:
                raise ConfigError(f"'{self.text}': {piece} is not one of %{', %'.join(DIRECTIVES)}")
        if form and not (re.search("%[Yy]", form) and re.search("%[dj]", form)):
            return regex
        self._spellings.append(f"_whole{len(self._spellings)}")
        return self._group(self._spellings[-1], regex)


def composed(text: str) -> str:
    """macOS spells `ö` as two characters, and other systems as one."""
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def folded(text: str) -> str:
    return composed(text).casefold()


def field_regex(values: Collection[str]) -> str:
    splittable = sorted((composed(value) for value in values if not value.isalnum()), key=len, reverse=True)
    return "|".join([*map(re.escape, splittable), "[^/]+?"])


def glob_regex(glob: str) -> str:
    return "".join(_GLOBS.get(piece) or re.escape(piece) for piece in re.split(r"(\*\*/|\*\*|\*|\?)", glob))


def _outline(parts: list[tuple[str, str | None, str]]) -> re.Pattern[str]:
    """Match more loosely and without backtracking, so that a name of 200 underscores is refused at once."""
    pieces = [""]
    for literal, field, form in parts:
        first, *rest = map(glob_regex, re.split(r"\*\*/|\*+", literal))
        pieces[-1] += first
        pieces += rest
        if field == "date":
            pieces += ["" if re.search("%[bB]", form) else "[0-9]{2}", ""]
        elif field:
            pieces.append("")
    head, *middle, tail = pieces
    return re.compile(head + "".join(f"(?>.*?{piece})" for piece in middle) + f".*{tail}", re.IGNORECASE | re.DOTALL)


def date_of(parts: Mapping[str, str]) -> dt.date | None:
    year = parts.get("_Y") or f"20{parts['_y']}"
    if "_j" in parts:
        start = valid_date(year, "1", "1")
        date = start and start + dt.timedelta(days=int(parts["_j"]) - 1)
        return date if date and date.year == int(year) else None
    month = parts.get("_m") or str(MONTHS.index((parts.get("_b") or parts["_B"]).casefold()[:3]) + 1)
    return valid_date(year, month, parts.get("_d", "1"))


def time_of(parts: Mapping[str, str]) -> dt.time | None:
    try:
        return dt.time(int(parts["_H"]), int(parts.get("_M", 0)), int(parts.get("_S", 0)))
    except (KeyError, ValueError):
        return None
