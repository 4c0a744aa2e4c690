"""From a name in the archive back to the file that a sender could have sent.

Each guess is proved by sending it through the feed's patterns and layout again.
"""

import datetime as dt
import itertools
import re
from collections.abc import Iterator, Mapping

from msgspec import Struct

from stampsync.plugin import StampsyncError
from stampsync.plugin.templates import template_parts
from stampsync.rules.calendars import DAY
from stampsync.rules.dates import folder_date, path_date, valid_date, without_date_folders
from stampsync.rules.names import DateAndTime, Layout, join, split_name, split_version
from stampsync.rules.patterns import DIRECTIVES, HOUR, Pattern, date_of, field_regex, folded, time_of
from stampsync.rules.roster import Roster, example_path
from stampsync.rules.selection import Selection

_UNKNOWN = "\ue000"
"""Stands for what the sender's path had, and the layout dropped."""
_STAMP = re.compile(r"_(\d{4})(\d\d)(\d\d)$")
_ANY_FILE = (Pattern("*"),)


class Origin(Struct, frozen=True):
    source: str
    date: dt.date
    fields: dict[str, str]
    """Less those that the name does not tell."""


class Tracer:
    def __init__(
        self, selection: Selection, layout: Layout, roster: Roster | None, last_year: int, offset: dt.timedelta
    ) -> None:
        self._selection, self._layout, self._last_year, self._offset = selection, layout, last_year, offset
        self._regex = _layout_regex(layout, roster)

    def origin(self, name: str) -> Origin | None:
        """Trace a first version's path that tells its date."""
        name = _as_laid_out(name)
        if (parts := self._parts(name)) is None:
            return None
        return next(filter(None, (self._prove(name, parts, date) for date in self._dates(name, parts))), None)

    def origins_near(self, name: str, date: dt.date) -> list[Origin]:
        """Trace a path as if it were of this date. If there are several, the days beside it fit as well."""
        name = _as_laid_out(name)
        if self._layout.is_default or (parts := self._parts(name)) is None:
            return []
        found = self._prove(name, parts, date)
        beside = (self._prove(name, parts, day) for day in (date - DAY, date + DAY))
        return [found, *filter(None, beside)] if found else []

    def _parts(self, name: str) -> Mapping[str, str] | None:
        if self._layout.is_default:
            return dict(zip(("folder", "stamped"), name.rpartition("/")[::2], strict=True))
        found = self._regex.fullmatch(name)
        return found.groupdict("") if found else None

    def _dates(self, name: str, parts: Mapping[str, str]) -> list[dt.date]:
        whole = parts.keys() & {"_Y", "_y"} and ("_j" in parts or ("_d" in parts and parts.keys() & {"_m", "_b", "_B"}))
        stamp = _STAMP.search(split_name(parts.get("stamped", ""))[0])
        sent = (join(parts.get("folder", ""), parts.get(key, "")) for key in ("name", "stamped") if key in parts)
        guesses = [
            date_of(parts) if whole else None,
            folder_date(name.rpartition("/")[0]),
            *(match.date for match in map(self._selection.match, sent) if match),
            valid_date(*stamp.groups()) if stamp else None,
            path_date(name, self._last_year),
        ]
        # A date in the name may be the file's own, or the one that its sender wrote.
        return list(dict.fromkeys(date for guess in filter(None, guesses) for date in (guess, guess + self._offset)))

    def _prove(self, name: str, parts: Mapping[str, str], date: dt.date) -> Origin | None:
        sent = date - self._offset
        for source in self._sources(parts, sent):
            match = self._selection.match(source)
            if match is None or (match.date or path_date(source, self._last_year) or sent) != sent:
                continue
            try:
                if folded(self._layout.name(source, date, match)) == folded(name):
                    told = {field: value for field, value in match.fields.items() if _UNKNOWN not in value}
                    return Origin(name if _UNKNOWN in source else source, date, told)
            except StampsyncError:
                continue
        return None

    def _sources(self, parts: Mapping[str, str], date: dt.date) -> Iterator[str]:
        time = time_of(parts) or time_of({"_H": parts.get(HOUR, "")}) or dt.time()
        for pattern in self._selection.include or _ANY_FILE:
            example = example_path(pattern, DateAndTime(date, time), parts)
            folder, _, name = re.sub(r"\*+|\?", _UNKNOWN, example.replace("**/", "")).rpartition("/")
            folders, names = [folder], [name]
            if "folder" in parts:
                plain = without_date_folders(parts["folder"])
                folders = [plain, parts["folder"], join(plain, f"date={date}"), f"date={date}/{plain}", folder]
            if "stamped" in parts:  # With the stamp first, a pattern would capture it as part of a field.
                stem, ext = split_name(parts["stamped"])
                names = [_STAMP.sub("", stem) + ext, parts["stamped"]]
            elif "name" in parts or "stem" in parts:
                names = [parts.get("name") or parts["stem"] + parts.get("ext", split_name(name)[1])]
            elif name.endswith(_UNKNOWN):
                names = [name + parts.get("ext", "")]
            yield from itertools.starmap(join, itertools.product(dict.fromkeys(folders), names))


def _as_laid_out(name: str) -> str:
    """Undo `set_apart`."""
    split = split_version(name)
    return split[0] if split and split[1] == 1 and split_version(split[0]) else name


def _layout_regex(layout: Layout, roster: Roster | None) -> re.Pattern[str]:
    seen: set[str] = set()

    def group(name: str, regex: str) -> str:
        repeated = name in seen
        seen.add(name)
        return f"(?:{regex})" if repeated else f"(?P<{name}>{regex})"

    regex = ""
    for literal, field, form in template_parts(layout.template.text):
        regex += re.escape(literal)
        for piece in re.findall("%-?.|[^%]+", form or "%Y-%m-%d") if field == "date" else ():
            if piece[0] != "%":
                regex += re.escape(piece)
            else:
                regex += group(f"_{piece[-1]}", DIRECTIVES[piece[-1]]) if piece[-1] in DIRECTIVES else ".+?"
        if field and field != "date":
            known = roster.values(field) if roster else ()
            regex += group(field, {"folder": ".*?", "ext": r"(?:\.\w+)*"}.get(field) or field_regex(known))
    # An empty {folder} takes its slash with it.
    return re.compile(regex.replace(".*?)/", ".*?)(?:^|(?<=/)|/)"), re.IGNORECASE | re.DOTALL)
