"""Which misnamed or unfinished file in a source was meant to be which expected file. In doubt, none was."""

import datetime as dt
import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from stampsync.plugin.templates import template_parts
from stampsync.rules.calendars import Calendar
from stampsync.rules.dates import dates_in, path_date, path_time
from stampsync.rules.patterns import HOUR, Pattern, folded
from stampsync.rules.roster import Key, Roster, example_path
from stampsync.rules.selection import is_unfinished

MOST_PATHS = 2000
_DAILY = Calendar()
_LONGEST_PATH = 300
_LEAST_LIKENESS = 0.75
_VALUE, _DATE = "\1", "\0"
"""They stand for a roster's value and for a date among the words of a name."""
_WORD = re.compile(rf"[^\W\d_]+|\d+|{_DATE}")
_EXTENSIONS = re.compile(r"(?:\.[a-z][a-z0-9]*){1,3}\Z")

Expected = tuple[dt.date, Key]


def near_misses(
    paths: Iterable[str], patterns: Sequence[Pattern], roster: Roster, today: dt.date, calendar: Calendar = _DAILY
) -> dict[Expected, str]:
    """Give a short reason for each expected file that one of the first `MOST_PATHS` was meant to be, by period.

    `paths` are those below the source that no feed takes or excludes. `today` is the clock's.
    """
    reader, reasons = _NameReader(patterns, roster, today), dict[Expected, str]()
    for path in islice(paths, MOST_PATHS):
        if len(path) <= _LONGEST_PATH and (expected := reader.meant_by(path)):
            what = "is an unfinished upload" if is_unfinished(path) else "is in the source, and may be misnamed"
            period = calendar.first_day(expected[0] + calendar.date_offset)
            reasons.setdefault((period, expected[1]), f"{path} {what}")
    return reasons


class _NameReader:
    def __init__(self, patterns: Sequence[Pattern], roster: Roster, today: dt.date) -> None:
        self._patterns, self._roster, self._today = patterns, roster, today
        self._date_finders = {form: Pattern(f"**{{date:{form}}}**") for form in _date_forms(patterns)}
        self._values: dict[tuple[str, ...], list[tuple[str, str]]] = {}
        for field in roster.fields:
            for value in roster.values(field):
                self._values.setdefault(tuple(_WORD.findall(folded(value))), []).append((field, value))
        self._most_words = max(map(len, self._values), default=0)

    def meant_by(self, path: str) -> Expected | None:
        for name in _finished_names(path) if is_unfinished(path) else [path]:
            if match := next(filter(None, (pattern.match(name) for pattern in self._patterns)), None):
                # A well-formed name says whose file it is, however like another's it may be.
                if name == path or not self._roster.has(match.fields):
                    return None
                date = match.date or path_date(name, self._today.year + 1) or self._today
                return date, self._roster.key(match.fields)
        return self._guess(path)

    def _guess(self, path: str) -> Expected | None:
        dates, rest = self._without_dates(path)
        _, values = self._without_values(rest)
        fields = dict(values)
        if len(dates) > 1 or not len(values) == len(fields) == len(self._roster.fields) or not self._roster.has(fields):
            return None
        if self._roster.is_hourly:
            times = (match.time for finder in self._date_finders.values() if (match := finder.match(path)))
            if (time := next(filter(None, times), path_time(path))) is None:
                return None
            fields[HOUR] = f"{time.hour:02}"
        date = min(dates, default=self._today)
        for pattern in self._patterns:
            if dates or "{date" not in pattern.text:
                expected, with_folders = example_path(pattern, date, fields), "/" in path and not pattern.any_depth
                if _are_alike(self._words(path, with_folders), self._words(expected, with_folders)):
                    return date, self._roster.key(fields)
        return None

    def _words(self, path: str, with_folders: bool) -> list[str]:
        """List a name's words, less its extensions, with marks in place of its dates and the roster's values."""
        _, rest = self._without_dates(path if with_folders else path.rpartition("/")[2])
        return self._without_values(_EXTENSIONS.sub("", rest))[0]

    def _without_dates(self, path: str) -> tuple[set[dt.date], str]:
        dates, rest = set(), folded(path)
        for form, finder in self._date_finders.items():
            if (match := finder.match(rest)) and match.date:
                spelt = match.spellings[0] if match.spellings else format(match.date, form).lower()
                rest, count = re.subn(rf"(?<!\d){re.escape(spelt)}(?!\d)", _DATE, rest)
                dates |= {match.date} if count else set()
        for date in dates_in(rest):
            rest = re.sub(rf"{date.year}\D?0?{date.month}\D?0?{date.day}", _DATE, rest)
            dates.add(date)
        return dates, rest

    def _without_values(self, text: str) -> tuple[list[str], set[tuple[str, str]]]:
        """Take the longest value first, so that `New York` is not read as `York`."""
        words, rest, values = tuple(_WORD.findall(text)), [], set[tuple[str, str]]()
        while words:
            value = next((words[:n] for n in range(self._most_words, 0, -1) if words[:n] in self._values), None)
            values.update(self._values[value] if value else ())
            rest.append(_VALUE if value else words[0])
            words = words[len(value) if value else 1 :]
        return rest, values


def _date_forms(patterns: Sequence[Pattern]) -> list[str]:
    """List the formats that spell a whole date or, if none does, a month."""
    forms = {form for pattern in patterns for _, field, form in template_parts(pattern.text) if field == "date"}
    monthly = sorted(form for form in forms if re.search("%[Yy]", form) and re.search("%[mbBj]", form))
    has_days = "" in forms or any(re.search("%[dj]", form) for form in forms)
    return [form for form in monthly if re.search("%[dj]", form) or not has_days]


def _finished_names(path: str) -> Iterator[str]:
    """Guess what an upload will be renamed to, without knowing which marks make a name temporary."""
    folder, slash, name = path.rpartition("/")
    name = re.sub(r"^\W+", "", name)
    for extensions in range(3):
        if not is_unfinished(finished := folder + slash + name.rsplit(".", extensions)[0]):
            yield finished


def _are_alike(words: list[str], expected: list[str]) -> bool:
    if not set(filter(str.isdigit, expected)).issubset(words):  # `branch_8` is no misspelling of `branch_7`.
        return False
    for change, first, last, start, end in difflib.SequenceMatcher(None, expected, words).get_opcodes():
        if change == "insert" and words[start:end] != [_DATE] and _VALUE in words[max(0, start - 1) : end + 1]:
            return False  # `ST007B` is not store `ST007`.
        if change == "replace" and not _are_spelt_alike(words[start:end], expected[first:last]):
            return False  # However much else they share, `south` is not `north`.
    return _are_spelt_alike(words, expected)


def _are_spelt_alike(words: list[str], expected: list[str]) -> bool:
    letters, expected_letters = ("".join(filter(str.isalpha, some)) for some in (words, expected))
    return difflib.SequenceMatcher(None, letters, expected_letters).ratio() > _LEAST_LIKENESS
