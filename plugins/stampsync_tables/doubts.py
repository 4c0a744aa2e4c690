"""Signs that a file's first lines are not what they would be taken for. Each parks it, and names what settles it."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from stampsync.plugin import printable
from stampsync_tables.cells import NUMBERS, are_values, are_words, column, is_value, kind, trimmed
from stampsync_tables.dialect import Row
from stampsync_tables.text import Malformed

_OTHER_FORMATS = {
    "an HTML or XML page": re.compile(rb"(?im)<(!doctype|\?xml|!--|(html|head|body)[ >]|[^\r\n]*</\w+>\s*$)"),
    "a PGP message or a key": re.compile(rb"-----BEGIN "),
    "JSON": re.compile(rb'(\[\s*)?\{\s*"[^"]*"\s*:|\[\s*\['),
    "a PDF": re.compile(rb"%PDF-"),
    "a zip inside another file": re.compile(rb"PK\x03\x04"),
}
_ODD_DELIMITER = re.compile(r"[~^\xa6\xa7\xac\xb6\xfe\x01-\x08\x14\x1c-\x1f#@!*:=|]+")
_UNIT = re.compile(r"\(.*\)|\[.*\]|%|[$€£¥]|°?[a-zµ]{1,2}([/^]\w+)?|°[CF]|EUR|USD|GBP|CHF|pcs|units?")
_HEADER_LABELS = ("HDR", "HEADER", "HEAD", "H")


def require_table(start: bytes) -> None:
    for name, sign in _OTHER_FORMATS.items():
        if sign.match(start.lstrip()):
            raise Malformed(f"this is {name}, not a table", 0, len(start[: -len(start.lstrip())].splitlines()))


def odd_delimiter(start: Iterable[str]) -> str | None:
    """The problem, if each line would pass for one value, or be cut at the commas in its values."""
    filled = (line.rstrip("\r\n") for line in start if line.strip())
    if (first := next(filled, None)) is None or re.search("[,;\t]", first):
        return None
    lines = [first, *itertools.islice(filled, 9)]
    marks = Counter(mark for mark in _ODD_DELIMITER.findall(lines[0][1:-1]) if mark.strip("|"))
    for mark, times in marks.most_common(1):
        in_names = mark in ":#@!*=" and times == 1  # as in `Order #1`
        among_bars = "|" in lines[0] and "|" not in mark
        fitting = sum(line.count(mark) >= lines[0].count(mark) for line in lines[1:])
        is_beside_quote = any(mark + quote in line for line in lines[1:] for quote in "\"'")  # a value may span lines
        if not in_names and not among_bars and (is_beside_quote or fitting * 2 >= len(lines) - 1):
            return f'the fields seem parted by "{printable(mark)}"; set `delimiter`'
    if len(lines) > 1 and not re.search("[,;\t|]", "".join(lines)) and _are_spaced(lines):
        return "the fields seem parted by spaces; set `delimiter`, to a comma if it is one column"
    return None


def _are_spaced(lines: Sequence[str]) -> bool:
    if all(re.search(r"\S  +\S", line) for line in lines):
        return True
    names, *rows = map(str.split, lines)
    aligned = len(names) > 2 and len(rows) > 1 and all(len(row) == len(names) for row in rows)
    return aligned and any(map(are_values, zip(*rows, strict=True)))


def require_usual_quote(first: Row) -> None:
    for mark in "'\xfe~":
        if len(first.cells) > 1 and all(len(cell) > 1 and cell[0] == cell[-1] == mark for cell in first.cells):
            raise Malformed(f"the fields seem quoted with {mark}; set `quote`", 0, first.start)


def require_header(header: Row, below: Sequence[Row]) -> None:
    """For a header that was guessed."""
    if lower := _lower_header(header, below):
        problem = f"the header could be this line or line {lower.start + 1}; name its `columns`, or set `header_line`"
        raise Malformed(problem, 0, header.start)
    below = [row for row in below[:10] if row.cells != header.cells]
    if any(map(is_value, header.cells)) and is_header_record(header, below):
        problem = "this looks like a header record; skip it with `comment`, or keep it with `header = true`"
        raise Malformed(problem, 0, header.start)
    if not below and len(header.cells) == 1 and len(header.cells[0].split()) > 2:
        raise Malformed(
            "this is one line of text, not a table; if it is a header, set `header = true`", 0, header.start
        )
    if _is_record(header.cells, below):
        raise Malformed(
            "this looks like a record, not a header; set `header = false` and `columns`, or else `header = true`",
            0,
            header.start,
        )
    if below and _is_second_heading(below[0], below[1:]):
        problem = "this looks like units or a second header; skip it with `comment`, or keep it with `header = true`"
        raise Malformed(problem, 0, below[0].start)


def is_header_record(first: Row, below: Sequence[Row]) -> bool:
    """Whether it is a line such as `HDR,20240115,ACME`, which tells of the file."""
    label = first.cells[0].strip().upper()
    if label not in _HEADER_LABELS or not below or label in map(str.upper, column(below, 0)):
        return False
    if all(len(row.cells) != len(first.cells) for row in below):
        return True
    for index, cell in enumerate(first.cells):
        others = column(below, index)
        if len(others) == len(below) and _sort(cell) not in map(_sort, others):
            return True
    return False


def _sort(cell: str) -> str:
    return "date" if re.fullmatch(r"(19|20)\d\d[01]\d[0-3]\d\d*", cell) else kind(cell).replace("integer", "decimal")


def _lower_header(header: Row, below: Sequence[Row]) -> Row | None:
    """Under `key,value` lines or the names of groups, a full row of words heads the values."""
    names = trimmed(header.cells)
    gaps = [index for index, name in enumerate(header.cells) if index and not name.strip()]
    starts = {row.start for row in below}
    for at, row in enumerate(below):
        spare = row.cells[len(names) :] + (_at(row, gaps) if gaps else [])
        wider = bool(spare) and any(map(str.strip, spare))
        set_apart = row.start > (below[at - 1] if at else header).end and row.end in starts
        if not (wider or set_apart) or trimmed(row.cells) == names:
            continue
        cells = trimmed(row.cells)
        if len(cells) < 2 or any(kind(cell) != "word" for cell in cells):
            continue
        valued = sum(are_values(column(below[at + 1 : at + 11], index)) for index in range(len(cells)))
        if wider and (valued or len(cells) > len(names) + 1) and all(one.filled < row.filled for one in below[:at]):
            return row
        if valued and set_apart:
            return row
    return None


def _at(row: Row, indexes: Sequence[int]) -> list[str]:
    return [row.cells[index] for index in indexes if index < len(row.cells)]


def _is_record(cells: Sequence[str], below: Sequence[Row]) -> bool:
    """A record's cells are like those under them. Years and counting numbers also head columns of numbers."""
    if not re.search(r"[\d@]|://", "".join(cells)):
        if {cell for row in below for cell in row.cells}.isdisjoint(cells):
            return False
        repeats = any(_is_usual(cell, below, index) for index, cell in enumerate(cells))
        return repeats and not any(are_values(column(below, index)) for index, cell in enumerate(cells) if cell)
    years = [index for index, cell in enumerate(cells) if _is_year(cell)]
    over_years = bool(below) and all(all(map(_is_year, column(below, index) or [""])) for index in years)
    headings = years if not over_years and years != [0] else []
    judged = [(cell.strip(), column(below, index)) for index, cell in enumerate(cells) if index not in headings]
    if not below:
        return 2 * sum(is_value(cell) for cell, _ in judged) >= len(cells)
    alike = [kind(cell) for cell, others in judged if _is_like(cell, others)]
    if not any(others for cell, others in judged if is_value(cell)):  # nothing is known of what they would head
        alike += [kind(cell) for cell, _ in judged if is_value(cell)]
    named = sum(kind(cell) == "word" and are_values(others) for cell, others in judged)
    return len([one for one in alike if one not in ("integer", "word")]) >= named and bool(alike)


def _is_usual(cell: str, below: Sequence[Row], index: int) -> bool:
    """`London` over a column that is mostly `London`."""
    times = sum(row.cells[index : index + 1] == [cell] for row in below)
    return bool(cell.strip()) and times > 1 and 2 * times >= len(below)


def _is_like(cell: str, others: Sequence[str]) -> bool:
    if kind(cell) == "word":  # a code such as ST001
        shape = re.sub(r"\d+", "0", cell)
        alike = sum(shape == re.sub(r"\d+", "0", other) for other in others) if "0" in shape else 0
    else:
        alike = sum(kind(other) == kind(cell) or {kind(other), kind(cell)} <= {*NUMBERS} for other in others)
    return alike > 0 and 2 * alike >= len(others)


def _is_year(cell: str) -> bool:
    return bool(re.fullmatch(r"19\d\d|20\d\d|2100", cell.strip()))


def _is_second_heading(row: Row, below: Sequence[Row]) -> bool:
    """A row with words over the columns of values. One such word alone may be a value that is not known yet."""
    if not below or not are_words(row.cells):
        return False
    words = [cell.strip() for at, cell in enumerate(row.cells) if cell.strip() and are_values(column(below, at))]
    if len(words) == row.filled and all(_UNIT.fullmatch(word) or word == "-" for word in words):
        return True
    return len(below) > 1 and len({word for word in words if kind(word) == "word"}) > 1
