"""The name that a file gets in the archive."""

import datetime as dt
import re
from collections.abc import Collection
from functools import lru_cache

from msgspec import Struct

from stampsync.plugin import ConfigError, StampsyncError, Template, tells_dates_apart
from stampsync.rules.dates import folder_date, has_date, path_time, without_date_folders
from stampsync.rules.patterns import Match

DEFAULT_LAYOUT = "{folder}/date={date}/{stamped}"
NAME_FIELDS = ("name", "stem", "ext")
LONGEST_NAME = 255

_WRAPPERS = frozenset(["gz", "bz2", "xz", "zst", "lz4", "br", "z", "zip", "7z", "gpg", "pgp", "asc", "age", "enc"])
_CODECS = frozenset(["snappy", "gz", "gzip", "zstd", "lz4"])


@lru_cache(maxsize=256)
def _is_extension(word: str) -> bool:
    return len(word) <= 8 and word.isalnum() and not word.isdigit()


def split_name(name: str) -> tuple[str, str]:
    """Split `a.b.csv.gz` into `a.b` and `.csv.gz`."""
    stem, _, last = name.rpartition(".")
    if not stem or not _is_extension(last):
        return name, ""
    while "." in stem:
        rest, _, word = stem.rpartition(".")
        if not (rest and _is_extension(word) and (last.lower() in _WRAPPERS or word.lower() in _CODECS)):
            break
        stem, last = rest, word
    return stem, name[len(stem) :]


def name_values(name: str) -> dict[str, str]:
    stem, ext = split_name(name)
    return {"name": name, "stem": stem, "ext": ext}


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def versioned(path: str, version: int) -> str:
    return path if version == 1 else _numbered(path, version)


def _numbered(path: str, version: int) -> str:
    folder, _, name = path.rpartition("/")
    stem, ext = split_name(name)
    return join(folder, f"{stem}_v{version}{ext}")


def split_version(path: str) -> tuple[str, int] | None:
    """Give the name and number of which a path may be a version. A sender's own name can end in `_v2` too."""
    for mark in re.finditer(r"_v([1-9]\d{0,8})", path) if "_v" in path else ():
        name, version = path[: mark.start()] + path[mark.end() :], int(mark[1])
        if _numbered(name, version) == path:
            return name, version
    return None


def unversioned(path: str) -> list[str]:
    """List the names under which the ledger may have a path."""
    return [path, split[0]] if (split := split_version(path)) and split[1] > 1 else [path]


def set_apart(name: str) -> str:
    """Mark a sender's own `x_v2.csv` as a first version, so that it is not taken for the second of `x.csv`."""
    return _numbered(name, 1)


def origin(source_path: str) -> str:
    """Give the sender's folder."""
    return without_date_folders(source_path.rpartition("/")[0])


def check_length(path: str) -> str:
    if len(path) > LONGEST_NAME // 4:
        for part in path.encode(errors="surrogateescape").split(b"/"):
            if len(part) > LONGEST_NAME:
                raise StampsyncError(
                    f"its name in the archive would be too long ({len(part)} bytes; the limit is {LONGEST_NAME})"
                )
    return path


class DateAndTime(Struct, frozen=True):
    """In a template it is a date, unless its format asks for the time."""

    date: dt.date
    time: dt.time

    def __format__(self, form: str) -> str:
        return format(dt.datetime.combine(self.date, self.time), form) if form else str(self.date)


class Layout:
    def __init__(self, text: str = DEFAULT_LAYOUT, captured: Collection[str] = ()) -> None:
        self.template = Template(text, ["date", "folder", "stamped", *NAME_FIELDS, *captured])
        self._has_time = bool(re.search("%[HIMSp]", text))
        self.is_default = text == DEFAULT_LAYOUT
        if text.startswith("/") or text.endswith("/") or any(part.startswith(".") for part in text.split("/")):
            raise ConfigError(f"'{text}' must be a file's path inside the destination, with no hidden part")
        if not self.template.fields:
            raise ConfigError(f"'{text}' gives every file one name; use {{stamped}}, {{name}} or another field")
        self.joins_dates = "stamped" not in self.template.fields and not tells_dates_apart(text)
        """One file's versions may then be of several dates."""

    def name(self, path: str, date: dt.date, match: Match) -> str:
        """Give the path of a file's first version in the archive."""
        folder, _, name = path.rpartition("/")
        stamped = stamped_name(path, date, match.spellings)
        if self.is_default:
            # Under `date_offset` a sender's folder spells another day, and so cannot stand for the date's own.
            spellings = match.spellings if match.date == date else ()
            return check_length(f"{_dated_folder(folder, date, spellings)}/{stamped}")
        time = (match.time or path_time(path)) if self._has_time else None
        values = {
            "date": DateAndTime(date, time) if time else date,
            "folder": without_date_folders(folder),
            "stamped": stamped,
        }
        rendered = self.template.render({**match.fields, **values, **name_values(name)})
        parts = [part for part in rendered.split("/") if part]
        if not parts or any(part.startswith(".") for part in parts):  # A captured `..` would lead out of the archive.
            raise StampsyncError(f"the layout gives it a hidden or outside path, '{rendered}'")
        return check_length("/".join(parts))


def stamped_name(path: str, date: dt.date, spellings: tuple[str, ...] = ()) -> str:
    """Give a path's last part, with the date added unless it has it."""
    start = path.rfind("/") + 1
    stem, ext = split_name(name := path[start:])
    return name if _spells(path, start, start + len(stem), date, spellings) else f"{stem}_{_stamp(date)}{ext}"


def _spells(text: str, start: int, end: int, date: dt.date, spellings: tuple[str, ...]) -> bool:
    for spelling in spellings:
        if spelling in text[start:end]:
            return True
    return has_date(text, date, start, end)


@lru_cache(maxsize=1024)
def _stamp(date: dt.date) -> str:
    return date.isoformat().replace("-", "")


@lru_cache(maxsize=1024)
def _dated_folder(folder: str, date: dt.date, spellings: tuple[str, ...]) -> str:
    told = folder_date(folder)
    if told == date or (told is None and _spells(folder, 0, len(folder), date, spellings)):
        return folder
    return join(without_date_folders(folder), f"date={date}")
