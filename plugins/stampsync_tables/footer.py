"""What follows a table's rows: the footer that the settings describe, and totals or notes that they do not."""

import re
from collections.abc import Sequence
from decimal import Decimal

from stampsync_tables.boundaries import end_of_rows
from stampsync_tables.cells import NUMBERS, are_values, column, kind
from stampsync_tables.dialect import Dialect, Row
from stampsync_tables.options import footer_parts
from stampsync_tables.spellings import number_readings

LONGEST_FOOTER = 1000
MOST_TRAILING_ROWS = 30
SAMPLE = 50

_TOTAL = (
    r"(?:(grand|sub|overall|net)[ -]?)?"
    r"(?:totals?|sum|summe|gesamt(?:summe)?|totaal|totale|totalt|summa|suma|razem|итого|всего|合计|总计|合計)\b"
)
_TRAILER = r"trl|tlr|trlr|trailer|ftr|footer|eof|(?:record|row)[ _]?count"
_PERHAPS_TRAILER = r"t|z|end|count|records|rows"
_NOTE = r"[*#†‡©]+\s*\w+\W+\w|[(\[]\w[)\]] \w|(?:foot)?(?:notes?|sources?)\b ?\d*:|\W*end of \w|[^:]{2,30}: \S.* "
_WILDCARDS = {"*": ".*?", "?": ".", "{rows}": r" *(?<!\d)(?P<rows>\d{1,18})(?!\d)"}


class Footer:
    """Quotes do not count, nor do delimiters at the end of the line."""

    def __init__(self, pattern: str, dialect: Dialect) -> None:
        self.dialect = dialect
        parts = footer_parts(pattern)
        regex = "".join(_WILDCARDS.get(part) or re.escape(self._unquoted(part)) for part in parts)
        self._regex = re.compile(regex)
        words = [word for part in parts if part not in _WILDCARDS for word in re.findall(r"\w+", part)]
        self._needle = max(words, key=len, default="").encode()

    def find(self, text: bytes) -> int | None:
        """Where the footer starts in whole lines that begin at the start of a row."""
        if self._needle in text:
            start = 0
            for line in text.splitlines(keepends=True):
                if self.match(line) and end_of_rows(text[:start], self.dialect) == start:
                    return start
                start += len(line)
        return None

    def match(self, line: bytes) -> re.Match[str] | None:
        if self._needle not in line or len(line) > LONGEST_FOOTER:
            return None
        text = self._unquoted(line.decode()).rstrip()
        return self._regex.fullmatch(text) or self._regex.fullmatch(text.rstrip(self.dialect.delimiter + " "))

    def _unquoted(self, text: str) -> str:
        return text.replace(self.dialect.quote, "")


def may_trail(row: Row) -> bool:
    """A quick test, which nearly every record fails."""
    label = _label(row)
    return kind(label) == "word" and (row.filled == 1 or _is_labelled(label) or not _has_other_words(row))


def first_trailing(rows: Sequence[Row], width: int, whole: bool, expected: bool) -> tuple[Row, str] | None:
    """The first of the last rows that are no records, and what it looks like.

    `whole` tells that these are all of the table's rows, and `expected` that the settings speak of a total.
    """
    records = list(rows)
    while records and len(rows) - len(records) < MOST_TRAILING_ROWS and _stands_out(records[-1]):
        records.pop()
    found = None
    for at in range(len(rows) - 1, max(len(records) - 1, 0) - 1, -1):
        row, above = rows[at], [one for one in rows[:at] if len(one.cells) == width]
        # Totals and notes are compared with the records, and not only with each other.
        if row.filled > 1 and any(_is_summary(row, some, whole, expected) for some in (above, records[:at] or above)):
            found = row, "a total" if _is_total(row) else "a trailer"
        elif row.filled == 1 and (_is_note(row, records, width) or _is_bare_total(row)):
            found = row, "a total" if _is_total(row) else "a note"
        elif not found or row.filled > 1:
            break
    return found


def _stands_out(row: Row) -> bool:
    return row.filled == 1 or _is_labelled(_label(row))


def _label(row: Row) -> str:
    return next((cell.strip() for cell in row.cells if kind(cell) != "empty"), "")


def _is_total(row: Row) -> bool:
    return bool(re.match(_TOTAL, _label(row).lstrip("*-= "), re.IGNORECASE))


def _is_labelled(label: str) -> bool:
    return bool(re.match(rf"{_TOTAL}|(?:{_TRAILER}|{_PERHAPS_TRAILER}):?$", label.lstrip("*-= "), re.IGNORECASE))


def _has_other_words(row: Row) -> bool:
    return sum(kind(cell) == "word" for cell in row.cells) > 1


def _is_bare_total(row: Row) -> bool:
    return len(row.cells) > 1 and bool(re.fullmatch(f"{_TOTAL}:?", _label(row), re.IGNORECASE))


def _is_summary(row: Row, above: Sequence[Row], whole: bool, expected: bool) -> bool:
    """A label alone proves nothing, since a firm may be called Total."""
    label, sample, words = _label(row), above[-SAMPLE:], _has_other_words(row)
    if not may_trail(row):
        return False
    if not sample:  # a day with no records may still have its total
        nothing = not any(cell.strip(" 0.,-") for cell in row.cells if cell.strip() != label)
        return nothing and bool(re.fullmatch(f"(?:{_TOTAL}|{_TRAILER}):?", label, re.IGNORECASE))
    labels = column(sample, [cell.strip() for cell in row.cells].index(label))
    under_values = are_values(labels) and not re.search(r"\d", label[:6])
    if not _is_labelled(label):
        return under_values and any(_sums(row, above, whole, exact=True))
    if under_values:
        return True
    new_label = label not in labels
    gap = len(row.cells) < len(sample[-1].cells) or any(
        kind(cell) == "empty" and len(column(sample, at)) == len(sample) for at, cell in enumerate(row.cells)
    )
    if not _is_total(row):
        if re.fullmatch(f"(?:{_TRAILER}):?", label, re.IGNORECASE):
            return new_label and (gap or not words or _counts(row, above))
        return new_label and not words and (gap or (len(set(labels)) == 1 and _counts(row, above)))
    bare = re.fullmatch(f"{_TOTAL}(:?)", label, re.IGNORECASE)
    if bare and (bare[1] or bare[2] or (not words and (gap or not labels or (expected and new_label)))):
        return True
    sums = _sums(row, above, whole, exact=not new_label)
    return bool(sums) and (all(sums) if words else any(sums))


def _counts(row: Row, above: Sequence[Row]) -> bool:
    """Whether a cell is the number of rows, perhaps with the lines around them."""
    return any(cell.strip().lstrip("0") == str(len(above) + more) for cell in row.cells for more in range(4))


def _sums(row: Row, above: Sequence[Row], whole: bool, exact: bool) -> list[bool]:
    """For each of the row's numbers: whether it is, or with rows out of sight could be, the sum of its column."""
    results = []
    for index, cell in enumerate(row.cells):
        if kind(cell) in NUMBERS and above and (whole or not exact):
            results.append(any(_is_sum_of(*one, column(above, index), whole) for one in number_readings(cell).items()))
    return results


def _is_sum_of(mark: str, total: Decimal, cells: Sequence[str], whole: bool) -> bool:
    numbers = [number_readings(cell).get(mark, Decimal(0)) for cell in cells]
    if not whole:
        return min(numbers, default=0) < 0 or 0 < sum(numbers) <= total
    rounding = Decimal(1).scaleb(int(total.as_tuple().exponent)) if total != int(total) else 0
    return bool(total) and abs(total - sum(numbers)) <= rounding


def _is_note(row: Row, records: Sequence[Row], width: int) -> bool:
    """A row of one cell. One that is short of fields is refused anyway, and may be a record that was cut off."""
    text, sample = _label(row), records[-SAMPLE:]
    if len(row.cells) != width or not sample or kind(text) != "word" or any(one.filled == 1 for one in sample):
        return False
    others = column(sample, [cell.strip() for cell in row.cells].index(text))
    longest = max((len(cell.split()) for cell in others), default=0)
    if are_values(others) and not re.search(r"^\S*\d\S*$", text):
        return True
    if re.match(_NOTE, text, re.IGNORECASE) and not any(re.match(_NOTE, cell, re.IGNORECASE) for cell in others):
        return True
    return len(text.split()) > longest + (0 if row.start > sample[-1].end else 3)
