"""Dates as people type them, and as paths spell them."""

import datetime as dt
import re
from collections.abc import Iterable
from functools import lru_cache

from msgspec import Struct

from stampsync.plugin import ConfigError

LONGEST_RANGE = 3660
_DATE_FOLDER = re.compile(r"(?:^|/)date=(\d{4})-?(\d\d)-?(\d\d)(?=/|$)", re.IGNORECASE | re.ASCII)
MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_DAY, _MONTH, _NAME = r"(?:[12]\d|3[01]|0?[1-9])", r"(?:1[0-2]|0?[1-9])", f"(?:{'|'.join(MONTHS)})[a-z]*"
_DATES = re.compile(
    rf"""(?=[\d{"".join(month[0] for month in MONTHS)}])  # It spares most characters the rest.
      (?<!\d)(?:
        (20\d\d)(?:
            (\d\d)(\d\d)(?=(?:(?:[01]\d|2[0-3])(?:[0-5]\d(?:[0-5]\d(?:\d{{3}})?)?)?)?(?!\d))  # Perhaps with a time.
          | (?: -(\d\d?)-(\d\d?) | /(\d\d?)/(\d\d?) | _(\d\d)_(\d\d) | \.(\d\d)\.(\d\d)
              | /month=(\d\d?)/day=(\d\d?) )(?!\d)
        )
        # A date with its year last is passed over, or the year and the time after it would read as a date.
      | (?: {_DAY}[-_.]{_MONTH} | {_MONTH}[-_.]{_DAY} )[-_.]20\d\d(?:[-_.T\ ]\d+)
      | (?: {_DAY}(?:st|nd|rd|th)?[-_.\ ]?{_NAME} | (?<![a-z]){_NAME}[-_.\ ]?{_DAY}(?:st|nd|rd|th)?(?=\D) )
        [-_.,\ ]*20\d\d(?:[-_.T\ ]\d+)
    )""",
    re.VERBOSE | re.ASCII | re.IGNORECASE,
)
_TIME = re.compile(r"[-_./T ]?(?:hour=)?([01]\d|2[0-3])(?:[-_.:h]?([0-5]\d)(?:[-_.:]?([0-5]\d))?|(?!\d))", re.ASCII)


class _Found(Struct, gc=False):
    start: int
    end: int
    is_year_first: bool
    date: dt.date | None


@lru_cache(maxsize=1024)
def valid_date(year: str, month: str, day: str) -> dt.date | None:
    try:  # A sender's `date=9999-12-31` would overflow each later deadline check.
        return dt.date(int(year), int(month), int(day)) if 1900 <= int(year) <= 2999 else None
    except ValueError:
        return None


def parse_date(text: str, today: dt.date) -> dt.date:
    """Read a date argument."""
    word = text.strip().lower()
    if word in ("today", "yesterday"):
        return today - dt.timedelta(days=word == "yesterday")
    if re.fullmatch(r"\d\d?[-/.]\d\d?[-/.]\d{2,4}", word):
        raise ConfigError(f"'{text}' is ambiguous; put the year first, as in 2024-01-15")
    found = re.fullmatch(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)", word) or re.fullmatch(r"(\d{4})(\d\d)(\d\d)", word)
    date = valid_date(*found.groups()) if found else None
    if date is None:
        raise ConfigError(f"'{text}' is not a date; write 2024-01-15, 20240115, 2024/01/15, today or yesterday")
    return date


def folder_date(folder: str) -> dt.date | None:
    """Give the date of the innermost `date=` part."""
    found = _DATE_FOLDER.findall(folder)
    return valid_date(*found[-1]) if found else None


def without_date_folders(folder: str) -> str:
    return _DATE_FOLDER.sub("", folder).strip("/")


@lru_cache(maxsize=8192)
def _find_dates(text: str) -> list[_Found]:
    """A file's path is searched once, though it is dated, named and judged at different times."""
    return [
        _Found(*one.span(), bool(one[1]), valid_date(*filter(None, one.groups())) if one[1] else None)
        for one in _DATES.finditer(text)
    ]


def dates_in(text: str) -> set[dt.date]:
    """Find every year-first date from 2000 on."""
    return {one.date for one in _find_dates(text) if one.date} if "20" in text else set()


def has_date(text: str, date: dt.date, start: int, end: int) -> bool:
    """Tell whether a part of a text spells a date, with its year first."""
    for one in _find_dates(text) if "20" in text else ():
        if one.date == date and start <= one.start and one.end <= end:
            return True
    return False


def path_time(path: str) -> dt.time | None:
    """Give the time of day that follows a path's last year-first date."""
    times = [_TIME.match(path, one.end) for one in _find_dates(path) if one.is_year_first]
    return dt.time(int(found[1]), int(found[2] or 0), int(found[3] or 0)) if times and (found := times[-1]) else None


def path_date(path: str, last_year: int) -> dt.date | None:
    """Give the date that a path tells by itself: its `date=` folder, or else its one year-first date."""
    if "20" not in path and "=" not in path:
        return None
    if "=" in path and (date := folder_date(path.rpartition("/")[0])):
        return date
    dates = {one.date for one in _find_dates(path) if one.date and one.date.year <= last_year}
    return dates.pop() if len(dates) == 1 else None


def without_dates(path: str) -> str:
    """Leave out each date, with the time of day that follows it."""
    if "20" not in path:
        return path
    for one in reversed(_find_dates(path)):
        time = _TIME.match(path, one.end)
        path = path[: one.start] + path[time.end() if time else one.end :]
    return path


def with_date(path: str, old: dt.date, new: dt.date, patterns: Iterable[str]) -> str:
    """Spell another date wherever a path spells one, in a usual way or as a pattern does."""
    own = [form for text in patterns for form in re.findall(r"\{date:([^}]*?)[-_. T]?(?:%H[^}]*)?\}", text)]
    usual = [f"%Y{mark}%m{mark}%d" for mark in ("", *"-_./")]
    for form in dict.fromkeys([*usual, *filter(lambda form: "%d" in form or "%j" in form, own)]):
        path = re.sub(rf"(?<!\d){re.escape(format(old, form))}", format(new, form), path, flags=re.IGNORECASE)
    for form in dict.fromkeys(form for form in own if re.search("%[Yy]", form) and not re.search("%[dj]", form)):
        path = re.sub(rf"(?<!\d){re.escape(format(old, form))}(?!\d)", format(new, form), path, flags=re.IGNORECASE)
    return path


def days(first: dt.date, last: dt.date) -> list[dt.date]:
    return [first + dt.timedelta(days=offset) for offset in range((last - first).days + 1)]


class Dates(Struct, frozen=True):
    """The dates that a run is asked for. One date also takes undated files; a range does not."""

    first: dt.date
    last: dt.date
    is_range: bool = False

    @classmethod
    def parse(cls, first: dt.date | str | None, last: dt.date | str | None, today: dt.date) -> "Dates | None":
        if first is None:
            if last is not None:
                raise ConfigError("--to needs --date")
            return None
        start, end = (
            parse_date(f"{day:%Y%m%d}" if isinstance(day, dt.date) else day, today) for day in (first, last or first)
        )
        if end < start:
            raise ConfigError(f"--to {end} is before --date {start}")
        if (end - start).days >= LONGEST_RANGE:
            raise ConfigError(f"a range can have at most {LONGEST_RANGE:,} days")
        return cls(start, end, last is not None)

    def __contains__(self, date: dt.date) -> bool:
        return self.first <= date <= self.last
