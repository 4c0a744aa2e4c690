"""What follows a table's rows: the footer that the settings describe, and totals or notes that they do not."""

import itertools
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Literal, NamedTuple

from stampsync_tables.boundaries import end_of_rows
from stampsync_tables.cells import NUMBERS, are_values, are_words, column, is_value, kind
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
_SAYS_TOTAL = re.compile(rf"^\W*{_TOTAL}|\b{_TOTAL}:?$", re.IGNORECASE)
_TRAILER = r"trl|tlr|trlr|trailer|ftr|footer|eof|(?:record|row)[ _]?count"
_PERHAPS_TRAILER = r"t|z|end|count|records|rows"
_NOTE = r"[*#†‡©]|[(\[]\w[)\]] \w|\W*end of \w|[^:]{2,30}:( |$)"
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


class Trailing(NamedTuple):
    row: Row
    what: Literal["total", "trailer", "note", "subtotal", "total that does not add up"]


def may_trail(row: Row, before: Row | None) -> bool:
    """A quick test, which nearly every record fails."""
    if _stands_out(row) or _names_a_total(row) or before is None:
        return True
    return row.filled < before.filled or (kind(row.cells[0]) == "word" and is_value(before.cells[0]))


def first_trailing(rows: Sequence[Row], width: int, whole: bool, expected: bool) -> Trailing | None:
    """The first of the last rows that are no records.

    `whole` tells that these are all of the table's rows, and `expected` that the settings speak of a total.
    """
    count = len(rows)
    while count and len(rows) - count < MOST_TRAILING_ROWS and _stands_out(rows[count - 1]):
        count -= 1
    found = None
    for at in reversed(range(max(count - 1, 0), len(rows))):
        # A total is compared with the records, and also with the subtotals below them.
        row, records, above = rows[at], rows[: min(at, count)], [one for one in rows[:at] if len(one.cells) == width]
        if any(_is_summary(row, some, whole) for some in (records or above, above)):
            found = Trailing(row, "trailer" if _is_labelled(_label(row)) and not _is_total(row) else "total")
        elif len(row.cells) == width and _is_note(row, records[-SAMPLE:]):  # a short row may have been cut off
            found = Trailing(row, "note")
        elif expected and not found and _may_be_firm_or_total(row, records[-SAMPLE:]):
            return Trailing(row, "total that does not add up")
        elif not found or row.filled > 1:
            break
    return found


def first_subtotal(rows: Sequence[Row], whole: bool, trailing: Trailing | None) -> Trailing | None:
    """In a table that ends in a total: the first row that is called one too, and sums the rows since the last such."""
    named = [at for at, row in enumerate(rows) if _names_a_total(row)]
    if trailing:  # Where rows are out of sight, the subtotal just above the total may be the only one to be seen.
        first = rows.index(trailing.row)
        named = [at for at in named if at < first or (not whole and at < named[-1])]
    elif len(rows) - 1 not in named:
        return None
    for before, at in itertools.pairwise([-1, *named]):
        row, group, is_in_sight = rows[at], rows[before + 1 : at], whole or before >= 0
        # With one row above it, or some out of sight, a firm called Total could match by chance.
        is_telling = group and ((is_in_sight and len(group) > 1) or _has_gap(row, group[-SAMPLE:]))
        if is_telling and any(_sums(row, group, is_in_sight, exact=False)):
            return Trailing(row, "subtotal")
    return None


def _names_a_total(row: Row) -> bool:
    """As in `Subtotal`, `Total North`, and the `North Total` that Excel writes."""
    return bool(_SAYS_TOTAL.search(_label(row)))


def _stands_out(row: Row) -> bool:
    label = _label(row)
    return row.filled == 1 or label.endswith(":") or _is_labelled(label)


def _label(row: Row) -> str:
    return next((cell.strip() for cell in row.cells if kind(cell) != "empty"), "")


def _is_total(row: Row) -> bool:
    return bool(re.match(_TOTAL, _label(row).lstrip("*-= "), re.IGNORECASE))


def _is_labelled(label: str) -> bool:
    return bool(re.match(rf"{_TOTAL}|(?:{_TRAILER}|{_PERHAPS_TRAILER}):?$", label.lstrip("*-= "), re.IGNORECASE))


def _beside_label(row: Row, rows: Sequence[Row]) -> list[str]:
    """What other rows have in the column of this one's label."""
    return column(rows, [kind(cell) == "empty" for cell in row.cells].index(False))


def _has_gap(row: Row, sample: Sequence[Row]) -> bool:
    """Whether it lacks a value that all of these have."""
    cells = row.cells + [""] * (len(sample[-1].cells) - len(row.cells))
    return any(kind(cell) == "empty" and len(column(sample, at)) == len(sample) for at, cell in enumerate(cells))


def _is_summary(row: Row, above: Sequence[Row], whole: bool) -> bool:
    """A label alone proves nothing, since a firm may be called Total."""
    label, sample = _label(row), above[-SAMPLE:]
    if not label or len(row.cells) == 1:
        return False
    if not sample:  # a day with no records may still have its total
        nothing = not any(cell.strip(" 0.,-") for cell in row.cells if cell.strip() != label)
        return nothing and bool(re.fullmatch(f"(?:{_TOTAL}|{_TRAILER}):?", label, re.IGNORECASE))
    labels, gap = _beside_label(row, sample), _has_gap(row, sample)
    words = sum(kind(cell) == "word" for cell in row.cells) > 1
    new_label = label not in labels
    under_values = are_values(labels) and kind(label) == "word" and not re.search(r"\d", label[:6])
    if not _is_labelled(label):
        if words or not (under_values or gap) or len(above) < 2:
            return False
        sums = _sums(row, above, whole, exact=True)
        return any(sums) if under_values else bool(sums) and all(sums) and (not row.cells[0].strip() or " " in label)
    if under_values:
        return True
    if re.fullmatch(f"(?:{_TRAILER}):?", label, re.IGNORECASE):
        return new_label and (gap or not words or _counts(row, above))
    if not _is_total(row):
        return new_label and not words and (gap or (len(set(labels)) == 1 and _counts(row, above)))
    bare = re.fullmatch(f"{_TOTAL}(:?)", label, re.IGNORECASE)
    if bare and (bare[1] or bare[2] or (not words and (gap or not labels))):
        return True
    sums = _sums(row, above, whole, exact=not new_label)
    return any(sums) and (bool(bare and not words) or (len(above) > 1 and (not words or all(sums))))


def _may_be_firm_or_total(row: Row, sample: Sequence[Row]) -> bool:
    label, *rest = row.cells
    return bool(re.fullmatch(_TOTAL, label, re.IGNORECASE)) and are_values(rest) and label not in column(sample, 0)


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


def _is_note(row: Row, sample: Sequence[Row]) -> bool:
    text = _label(row)
    if not sample or kind(text) != "word" or not _has_gap(row, sample):
        return False
    others = _beside_label(row, sample)
    if re.match(_NOTE, text, re.IGNORECASE) and not any(re.match(_NOTE, cell, re.IGNORECASE) for cell in others):
        return True
    set_apart = row.start > sample[-1].end and all(one.end == other.start for one, other in itertools.pairwise(sample))
    if row.filled > 1:
        return set_apart and are_words(row.cells)
    if are_values(others) and not re.fullmatch(r"\S*\d\S*", text):
        return True
    extra_words = len(text.split()) - max((len(cell.split()) for cell in others), default=0)
    is_sentence = bool(re.search(r" [a-z]+ | [a-z]+\.$", text))
    return extra_words > (0 if set_apart else 1 if is_sentence else 3)
