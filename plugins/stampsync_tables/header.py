"""Finds a file's delimiter and header from its first lines. Only what cannot be a table's row is skipped."""

import contextlib
import csv
import itertools
import re
from typing import NamedTuple

from stampsync_tables.options import Options
from stampsync_tables.text import Malformed, TextFile

DELIMITERS = ",;\t|"
MAX_LINES_ABOVE = 100
MAX_SAMPLE = 1 << 20
ROWS_COMPARED = 10


class Header(NamedTuple):
    delimiter: str
    spaced: bool
    """Whether a space follows every delimiter, and so is part of it."""
    cells: list[str]
    line: int
    size: int
    """Bytes from the start of the text to the first row below the header."""


class Row(NamedTuple):
    cells: list[str]
    filled: int
    start: int
    end: int


class Reading(NamedTuple):
    """One delimiter's idea of the header. A greater `merit` is a likelier one."""

    merit: tuple[float, ...]
    delimiter: str
    row: Row
    spaced: bool


def find_header(file: TextFile, options: Options) -> Header:
    lines = _first_lines(file, MAX_LINES_ABOVE + (options.header_line or 0))
    declared = re.fullmatch(rb'"?sep=([^\w"\r\n\x80-\xff])"?[,;\t ]*\s*', lines[0], re.IGNORECASE) if lines else None
    start = options.header_line - 1 if options.header_line else int(bool(declared))
    delimiters = options.delimiter or (declared[1].decode() if declared else DELIMITERS)
    sample = b"".join(lines[start:])
    readings = [
        reading
        for delimiter in delimiters
        if delimiter.encode() in sample
        and (reading := _read(_rows(lines, start, delimiter), delimiter, titles=not options.header_line))
    ]
    if readings:
        best, *others = sorted(readings, key=lambda reading: reading.merit, reverse=True)
        if others and others[0].merit == best.merit:
            problem = f"the delimiter could be {best.delimiter!r} or {others[0].delimiter!r}; set `delimiter`"
            raise Malformed(problem, 0, best.row.start)
        _, delimiter, row, spaced = best
        if spaced and (rows := _rows(lines, row.start, delimiter, spaced)):
            row = rows[0]
    elif rows := _rows(lines, start, delimiters[0]):
        delimiter, row, spaced = delimiters[0], rows[0], False  # a table of one column
    elif sample.strip(b" \r\n" + delimiters.encode()):
        raise Malformed("the header has a quote that is not closed properly", 0, start)
    else:
        raise Malformed("there is no header")
    return Header(delimiter, spaced, row.cells, row.start + 1, sum(map(len, lines[: row.end])))


def _first_lines(file: TextFile, count: int) -> list[bytes]:
    sample = b""
    for chunk in file.chunks(1 << 14):
        sample += chunk
        if max(sample.count(b"\n"), sample.count(b"\r")) > count or len(sample) > MAX_SAMPLE:
            if whole_lines := sample.splitlines(keepends=True)[:-1]:
                return whole_lines[:count]
            raise Malformed(f"the first line is over {MAX_SAMPLE >> 20} MiB long, so it is no header")
    return sample.splitlines(keepends=True)


def _rows(lines: list[bytes], start: int, delimiter: str, spaced: bool = False) -> list[Row]:
    """The first rows that are not blank, as far as this delimiter can read them."""
    reader = csv.reader(map(bytes.decode, lines[start:]), delimiter=delimiter, strict=True, skipinitialspace=spaced)
    rows, line, wide = [], start, 0
    with contextlib.suppress(csv.Error):
        for cells in reader:
            if filled := sum(map(bool, map(str.strip, cells))):
                rows.append(Row(cells, filled, line, start + reader.line_num))
            line, wide = start + reader.line_num, wide + (filled > 1)
            if wide > ROWS_COMPARED:
                break
    return rows


def _read(rows: list[Row], delimiter: str, titles: bool) -> Reading | None:
    above = len(list(itertools.takewhile(lambda row: _is_title(row, rows), rows))) if titles else 0
    if above == len(rows) or len(rows[above].cells) < 2:
        return None
    header, below = rows[above], rows[above + 1 :]
    share = sum(len(row.cells) == len(header.cells) for row in below) / len(below) if below else 1
    prose = _is_prose(header)
    if above:
        # In a list of one column, the first value with a comma in it also looks like a header under titles.
        last = rows[above - 1]
        set_apart = header.start > last.end or len(last.cells) > 1 or last.cells[0].startswith("#")
        numbers = [bool(re.fullmatch(r"[-+\d.,/: ]*\d[-+\d.,/: ]*", cell)) for cell in header.cells]
        if numbers[0] or not (set_apart or (below and share >= 0.5 and not prose and not any(numbers))):
            return None
    merit = (share >= 0.5, share == 1 or not prose, -header.start, share, not prose, len(header.cells))
    # A value that needed quotes proves nothing: its quote has to touch the delimiter to be seen.
    plain = [cell for row in below for cell in row.cells[1:] if cell and {delimiter, '"', "\n"}.isdisjoint(cell)]
    spaced = prose and bool(plain) and all(cell.startswith(" ") for cell in plain)
    return Reading(merit, delimiter, header, spaced)


def _is_title(row: Row, rows: list[Row]) -> bool:
    first = row.cells[0].strip()
    if row.filled == 1:
        return bool(first)
    stands_alone = all(other.start != row.end for other in rows)
    remark = first.startswith("# ") or first.endswith(":") or (_is_prose(row) and stands_alone)
    return remark and row.filled < max(other.filled for other in rows)


def _is_prose(row: Row) -> bool:
    """Whether a space follows each delimiter, as it does each comma of a sentence."""
    return all(cell.startswith(" ") for cell in row.cells[1:] if cell)
