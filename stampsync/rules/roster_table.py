"""From the text of a roster file, as a spreadsheet saves it, to its rows."""

import csv
import datetime as dt
import io
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice

from stampsync.plugin import ConfigError
from stampsync.rules.dates import MONTHS
from stampsync.rules.patterns import folded
from stampsync.rules.roster import ALWAYS, Row

_DELIMITERS = ",;\t|:~^"
_DATE_COLUMNS = ("from", "until")
_MOST_ROWS_ABOVE = 50
_TIME = re.compile(r"[T\s,]+\d\d?:\d\d.*")
_MONTH_NAMES = "january february march april may june july august sept september october november december"
_MONTH_NUMBERS = {name: MONTHS.index(name[:3]) + 1 for name in (*MONTHS, *_MONTH_NAMES.split())}
_NO_PART_OF_A_DATE = re.compile(r"st|nd|rd|th|of|(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?")


def read_rows(text: str, captured: Sequence[str]) -> tuple[list[str], list[Row]]:
    """Give those of the captured fields that have a column, and the rows. Raise ConfigError for any doubt."""
    if "\0" in text:
        raise ConfigError('it is not UTF-8 text; save it as "CSV UTF-8"')
    delimiter, header_line, header = _find_header(text, captured)
    fields = [field for field in captured if _heading(field) in header]
    wanted = [*map(_heading, fields), *_DATE_COLUMNS]
    for name in (name for name in wanted if header.count(name) > 1):
        raise ConfigError(f"line {header_line}: two columns are headed '{name}'")
    width, count = len(header), len(fields)
    places = [header.index(name) if name in header else width for name in wanted]
    lines: dict[int, list[str]] = {}
    for line, cells in _records(text, delimiter, strict=True):
        if line <= header_line or not "".join(cells).strip() or cells[0].startswith(("# ", "```")):
            continue
        if len(cells) > width and "".join(cells[width:]).strip():
            raise ConfigError(f"line {line} has more cells than the header")
        values = [cells[place].strip() if place < len(cells) else "" for place in places]
        if values[0].lower() != wanted[0]:  # A header that is repeated is no entry.
            _check_values(line, fields, values)
            lines[line] = values
    if not lines:  # A file that was cut short must not make every date complete.
        raise ConfigError("it has no rows below its header")
    return fields, _with_dates(lines, count)


def _records(text: str, delimiter: str, *, strict: bool) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict)
    try:
        for cells in reader:
            yield reader.line_num, cells
    except csv.Error as error:
        if strict:
            raise ConfigError(f"line {reader.line_num}: {error}; is a quote left open?") from None


def _heading(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", folded(cell).strip().strip("\ufeff"))


def _find_header(text: str, captured: Sequence[str]) -> tuple[str, int, list[str]]:
    """It is the row, under any delimiter, that names the most columns of ours. A title above it names fewer."""
    fields = set(map(_heading, captured))
    rows = [
        (delimiter, line, list(map(_heading, cells)))
        for delimiter in _DELIMITERS
        if delimiter == "," or delimiter in text
        for line, cells in islice(_records(text, delimiter, strict=False), _MOST_ROWS_ABOVE)
    ]
    if not (headers := [row for row in rows if fields.intersection(row[2])]):
        raise ConfigError(f"no column is headed {' or '.join(map(repr, captured))}")
    return max(headers, key=lambda row: (len(fields.union(_DATE_COLUMNS).intersection(row[2])), -row[1]))


def _check_values(line: int, fields: Sequence[str], values: Sequence[str]) -> None:
    for field, value in zip(fields, values, strict=False):
        if not value:
            raise ConfigError(f"line {line} has no {field}")
        if "\ufffd" in value:
            raise ConfigError(f"line {line}: '{value}' is not UTF-8 text; save the file as \"CSV UTF-8\"")
        if "/" in value or "\n" in value:
            raise ConfigError(f"line {line}: {value!r} cannot be part of a file's name")


def _with_dates(lines: dict[int, list[str]], count: int) -> list[Row]:
    readings = {text: _readings(text) for text in {text for row in lines.values() for text in row[count:]} if text}
    # A spreadsheet spells all its dates alike, so 13/02/2024 tells what 01/02/2024 is.
    numeric = [set(found) for found in readings.values() if found and "plain" not in found]
    orders = set.intersection(*numeric) if numeric else set()
    dates = {text: _fitting(found, orders) for text, found in readings.items()}

    def date(line: int, text: str) -> dt.date | None:
        if text and len(dates[text]) != 1:
            problem = "is ambiguous" if dates[text] else "is not a date"
            raise ConfigError(f"line {line}: '{text}' {problem}; write it with the year first, as in 2024-01-15")
        return dates[text][0] if text else None

    rows = []
    for line, values in lines.items():
        start, end = span = (date(line, values[-2]), date(line, values[-1])) if dates else ALWAYS
        if start and end and end < start:
            raise ConfigError(f"line {line}: `until` {end} is before `from` {start}")
        rows.append((tuple(values[:count]), span))
    return rows


def _fitting(readings: dict[str, dt.date], orders: Collection[str]) -> list[dt.date]:
    return list({date for order, date in readings.items() if order in orders} or set(readings.values()))


def _readings(text: str) -> dict[str, dt.date]:
    """Give the date under each order of day, month and year that fits; under "plain" if its spelling tells."""
    bare = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", _TIME.sub("", text)).lower()
    words = [word for word in re.findall(r"[0-9]+|[^\W\d_]+", bare) if not _NO_PART_OF_A_DATE.fullmatch(word)]
    if len(words) != 3:
        return {}
    if len(words[0]) == 4 and words[0].isdigit():
        orders = {"plain": "ymd"}
    elif not (words[0] + words[1]).isdigit():
        orders = {"plain": "dmy" if words[0].isdigit() else "mdy"}
    else:
        orders = {order: order for order in ("dmy", "mdy", "ymd")}
    dates = {name: _date(**dict(zip(order, words, strict=True))) for name, order in orders.items()}
    return {name: date for name, date in dates.items() if date}


def _date(y: str, m: str, d: str) -> dt.date | None:
    try:
        year = int(y) if len(y) == 4 else int(y) + (2000 if int(y) < 69 else 1900)
        return dt.date(year, _MONTH_NUMBERS.get(m) or int(m), int(d)) if len(y) in (2, 4) else None
    except (ValueError, OverflowError):
        return None
