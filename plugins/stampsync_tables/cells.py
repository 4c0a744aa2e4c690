"""What a cell looks like. This only tells records from headers and totals; it never decides a column's type."""

import functools
import re
from collections.abc import Iterable, Sequence
from typing import Literal

from stampsync_tables.dialect import Row

Kind = Literal["empty", "integer", "decimal", "date", "address", "word"]

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_KINDS = re.compile(
    r"(?P<empty>[-_=.?*\u2013\u2014]*|#?n/?a|null|nan|none|\\n)"
    r"|(?P<integer>[-+]?\d+)"
    rf"|(?P<date>(?:\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|\d{{4}}-\d\d|\d\d?[- ]?{_MONTH}[- ]?\d{{2,4}}"
    rf"|{_MONTH} \d\d?,? \d{{4}})(?:[ t]\d\d?:.*)?|\d\d?:\d\d(?::[\d.]+)?(?: ?[ap]m)?)"
    r"|(?P<decimal>[-+(]?[$€£¥]? ?-?[.,]?\d[\d.,' \xa0]*(?:e[-+]?\d+)?[$€£¥%]?[-)]?)"
    r"|(?P<address>[^@\s]+@[^@\s]+|https?://\S+)",
    re.IGNORECASE,
)
NUMBERS = ("integer", "decimal")


@functools.lru_cache(maxsize=1024)
def _kind(cell: str) -> Kind:
    found = _KINDS.fullmatch(cell.strip())
    return found.lastgroup if found else "word"  # type: ignore[return-value]


def kind(cell: str) -> Kind:
    """Names and usual values come again in every file, so their kinds are remembered."""
    return _kind(cell) if len(cell) < 200 else "word"


def is_value(cell: str) -> bool:
    """Whether it is a number, a date or an address, as a name seldom is."""
    return kind(cell) not in ("empty", "word")


def are_values(cells: Sequence[str]) -> bool:
    return bool(cells) and all(map(is_value, cells))


def are_words(cells: Iterable[str]) -> bool:
    return not any(map(is_value, cells))


def column(rows: Iterable[Row], index: int) -> list[str]:
    """The cells of one column that say something."""
    return [row.cells[index].strip() for row in rows if index < len(row.cells) and kind(row.cells[index]) != "empty"]


def trimmed(cells: Sequence[str]) -> list[str]:
    """Without spaces, a byte-order mark, or the empty cells at the end."""
    result = [cell.strip().lstrip("\ufeff") for cell in cells]
    while result and not result[-1]:
        result.pop()
    return result
