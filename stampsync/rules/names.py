"""The name that a file gets in the archive."""

import datetime as dt
import re
from collections.abc import Collection
from functools import lru_cache

from stampsync.plugin import ConfigError, StampsyncError, Template
from stampsync.rules.dates import dates_in, folder_date, without_date_folders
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
    if version == 1:
        return path
    folder, _, name = path.rpartition("/")
    stem, ext = split_name(name)
    return join(folder, f"{stem}_v{version}{ext}")


def unversioned(path: str) -> list[str]:
    """List the names of which a path may be a version. A sender's own name can end in `_v2`, so it is one of them."""
    marks = re.finditer(r"_v([1-9]\d*)", path)
    cuts = ((path[: mark.start()] + path[mark.end() :], int(mark[1])) for mark in marks)
    return [path, *(name for name, version in cuts if versioned(name, version) == path)]


def origin(source_path: str) -> str:
    """Two arrivals are versions of one file only if this is the same for both."""
    return without_date_folders(source_path.rpartition("/")[0])


def check_length(path: str) -> str:
    if len(path) > LONGEST_NAME // 4:
        for part in path.encode(errors="surrogateescape").split(b"/"):
            if len(part) > LONGEST_NAME:
                raise StampsyncError(
                    f"its name in the archive would be too long ({len(part)} bytes; the limit is {LONGEST_NAME})"
                )
    return path


class Layout:
    def __init__(self, text: str = DEFAULT_LAYOUT, captured: Collection[str] = ()) -> None:
        self.template = Template(text, ["date", "folder", "stamped", *NAME_FIELDS, *captured])
        self.is_default = text == DEFAULT_LAYOUT
        if text.startswith("/") or text.endswith("/") or any(part.startswith(".") for part in text.split("/")):
            raise ConfigError(f"'{text}' must be a file's path inside the destination, with no hidden part")
        if not self.template.fields:
            raise ConfigError(f"'{text}' gives every file one name; use {{stamped}}, {{name}} or another field")

    def name(self, path: str, date: dt.date, match: Match) -> str:
        """Give the path of a file's first version in the archive."""
        folder, _, name = path.rpartition("/")
        stem, ext = split_name(name)
        stamped = name if _spells(stem, date, match.spellings) else f"{stem}_{_stamp(date)}{ext}"
        if self.is_default:
            return check_length(f"{_dated_folder(folder, date, match.spellings)}/{stamped}")
        values = {"date": date, "folder": without_date_folders(folder), "stamped": stamped}
        rendered = self.template.render({**match.fields, **values, "name": name, "stem": stem, "ext": ext})
        parts = [part for part in rendered.split("/") if part]
        if not parts or any(part.startswith(".") for part in parts):  # A captured `..` would lead out of the archive.
            raise StampsyncError(f"the layout gives it a hidden or outside path, '{rendered}'")
        return check_length("/".join(parts))


def _spells(text: str, date: dt.date, spellings: tuple[str, ...]) -> bool:
    for spelling in spellings:
        if spelling in text:
            return True
    return "20" in text and date in dates_in(text)


@lru_cache(maxsize=1024)
def _stamp(date: dt.date) -> str:
    return date.isoformat().replace("-", "")


@lru_cache(maxsize=1024)
def _dated_folder(folder: str, date: dt.date, spellings: tuple[str, ...]) -> str:
    told = folder_date(folder)
    if told == date or (told is None and _spells(folder, date, spellings)):
        return folder
    return join(without_date_folders(folder), f"date={date}")
