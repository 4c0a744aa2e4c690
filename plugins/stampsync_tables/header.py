"""Finds a file's delimiter and header from its first lines. Only what cannot be a table's row is skipped."""

import contextlib
import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple

from stampsync.plugin import printable
from stampsync_tables import doubts
from stampsync_tables.cells import are_words, trimmed
from stampsync_tables.dialect import BadQuote, Dialect, Row
from stampsync_tables.options import Options, fold, folded
from stampsync_tables.text import Malformed, TextFile, Undecodable

DELIMITERS = ",;\t|"
MAX_LINES_ABOVE, MAX_LINES_ABOVE_NAMED = 100, 1000
MAX_SAMPLE = 1 << 20
ROWS_COMPARED = 10


class Header(NamedTuple):
    dialect: Dialect
    cells: list[str]
    width: int
    """How many fields a row has. It differs from the header's where only one of them ends in a delimiter."""
    line: int | None
    """None if the names are not from the file."""
    size: int
    """Bytes from the start of the text to the first row."""


class Reading(NamedTuple):
    """One delimiter's idea of the first row. A greater `merit` is a likelier one."""

    merit: tuple[float, ...]
    dialect: Dialect
    row: Row


def find_header(file: TextFile, options: Options, of_workbook: bool = False) -> Header:
    search = bool(options.columns) and options.header is not False and not options.header_line
    reach = MAX_LINES_ABOVE_NAMED if search or options.comment else options.header_line or 0
    lines = _first_lines(file, MAX_LINES_ABOVE + reach, options)
    declared = re.fullmatch(rb'"?sep=([^\w"\r\n\x80-\xff])"?[,;\t ]*\s*', lines[0], re.IGNORECASE) if lines else None
    start = options.header_line - 1 if options.header_line else int(bool(declared))
    given = options.delimiter or (declared and declared[1].decode())
    quote = '"' if options.quote is None else options.quote
    dialects = [
        Dialect(delimiter, quote, options.escape or "", options.comment or "", of_workbook=of_workbook)
        for delimiter in ([given] if given else DELIMITERS)
        if delimiter not in (quote, options.escape)
    ]
    if not dialects:
        raise Malformed("the delimiter is also `quote` or `escape`; set `delimiter`", 0)
    found = _named(lines, start, dialects, options) if search else _guessed(lines, start, dialects, options)
    sample = lines[start : start + 20]
    if found and found.row.start > start and len(found.row.cells) > 2:
        # A title may share a mark with the values, as times do. If the header has it too, the title is the header.
        sample = [*itertools.islice(filter(bytes.strip, lines[start : found.row.start]), 1), lines[found.row.start]]
    if not (given or (found and search)) and (problem := doubts.odd_delimiter(map(bytes.decode, sample))):
        raise Malformed(problem, 0, start)
    if found is None:
        if options.header is False and options.columns and not _quote_fault(lines, start, dialects[0]):
            return Header(dialects[0], options.columns, len(options.columns), None, sum(map(len, lines[:start])))
        raise _no_header(lines, start, dialects, options)
    return _confirmed(found, lines, options)


def _confirmed(found: Reading, lines: list[bytes], options: Options) -> Header:
    _, dialect, first = found
    if options.quote is None:
        doubts.require_usual_quote(first)
    if options.header is False:
        below = _rows(lines, first.start, dialect)
        cells = options.columns or [f"column_{number}" for number, _ in enumerate(first.cells, 1)]
        line, end = None, first.start
    else:
        below = _rows(lines, first.end, dialect, MAX_LINES_ABOVE if "" in first.cells[1:] else ROWS_COMPARED)
        cells, line, end = first.cells, first.start + 1, first.end
        if missing := _missing(first, options):
            raise Malformed(f"the header lacks {_listed(missing)}, which `columns` names", 0, first.start)
        if options.header is None and not options.columns and not options.header_line:
            doubts.require_header(first, below)
    if below and options.total_row != "keep" and doubts.is_header_record(below[0], below[1:]):
        if options.total_row == "refuse":
            problem = 'this looks like a header record; skip it with `comment`, or set `total_row` to "keep"'
            raise Malformed(problem, 0, below[0].start)
        end, below = below[0].end, below[1:]
    return Header(dialect, cells, _width(cells, below), line, sum(map(len, lines[:end])))


def _width(cells: list[str], below: list[Row]) -> int:
    """All rows must agree with the first: a spare field in some may come from a delimiter within a value."""
    names = trimmed(cells)
    for row in below:
        if trimmed(row.cells) != names:
            spare = len(row.cells) >= len(names) and len(trimmed(row.cells)) <= len(cells)
            return len(row.cells) if spare else len(cells)
    return len(cells)


def _first_lines(file: TextFile, count: int, options: Options) -> list[bytes]:
    lines, size = list[bytes](), 0
    try:
        for chunk in file.chunks(1 << 14):
            if not size and not options.header_line:
                doubts.require_table(chunk[:1000])
            lines[-1:] = b"".join([*lines[-1:], chunk]).splitlines(keepends=True)
            size += len(chunk)
            if len(lines) - (not chunk.endswith((b"\r", b"\n"))) > count or size > MAX_SAMPLE:
                if len(lines) > 1:
                    return lines[:-1][:count]
                raise Malformed(f"the first line is over {MAX_SAMPLE >> 20} MiB long, so it is no header")
    except Undecodable:
        if not options.delimiter and not options.encoding:  # a thorn between words passes for a foreign letter
            start = next(file.raw(1 << 14)).decode("latin-1").splitlines()
            if problem := doubts.odd_delimiter(start):
                raise Undecodable(problem, 0, "", start[0]) from None
        raise
    return lines


def _rows(lines: list[bytes], start: int, dialect: Dialect, count: int = ROWS_COMPARED) -> list[Row]:
    """The first rows, as far as this dialect can read them. Titles are not counted."""
    rows, wide = [], 0
    with contextlib.suppress(BadQuote):
        for row in dialect.rows(itertools.islice(lines, start, None), start):
            rows.append(row)
            if (wide := wide + (row.filled > 1)) > count:
                break
    return rows


def _named(lines: list[bytes], start: int, dialects: list[Dialect], options: Options) -> Reading | None:
    """Each line is tried afresh, since those above the header may have quotes that are never closed."""
    for at in range(start, len(lines)):
        readings = []
        for dialect in (one._replace(spaced=spaced) for one in dialects for spaced in (False, True)):
            with contextlib.suppress(BadQuote):
                row = next(dialect.rows(lines[at : at + ROWS_COMPARED], at), None)
                if row and row.start == at and not _missing(row, options):
                    readings.append(Reading((len(row.cells),), dialect._replace(spaced=False), row))
        if readings:
            best = max(readings, key=lambda reading: reading.merit)
            return _guessed(lines, at, [best.dialect], options, titles=False)
    return None


def _missing(row: Row, options: Options) -> list[str]:
    if not options.columns:
        return []
    rename, names = folded(options.rename), set(map(fold, row.cells))
    names |= {fold(rename[name]) for name in names if name in rename}
    return [name for name in options.columns if fold(name) not in names]


def _guessed(
    lines: list[bytes], start: int, dialects: list[Dialect], options: Options, titles: bool = True
) -> Reading | None:
    titles = titles and not options.header_line and options.header is not False
    sample = b"".join(lines[start : start + MAX_LINES_ABOVE]) if not options.comment else b"".join(lines)
    readings = [
        reading
        for dialect in dialects
        if dialect.delimiter.encode() in sample
        and (reading := _read(_rows(lines, start, dialect), dialect, titles, options))
    ]
    if not readings:  # a table of one column
        rows = _rows(lines, start, dialects[0], 0)
        return Reading((), dialects[0], rows[0]) if rows else None
    best, *others = sorted(readings, key=lambda reading: reading.merit, reverse=True)
    if others and others[0].merit == best.merit:
        problem = f"the delimiter could be {best.dialect.delimiter!r} or {others[0].dialect.delimiter!r}"
        raise Malformed(f"{problem}; set `delimiter`", 0, best.row.start)
    if best.dialect.spaced and (rows := _rows(lines, best.row.start, best.dialect, 0)):
        return best._replace(row=rows[0])
    return best


def _read(rows: list[Row], dialect: Dialect, titles: bool, options: Options) -> Reading | None:
    above = len(list(itertools.takewhile(lambda row: _is_title(row, rows), rows))) if titles else 0
    if above == len(rows) or len(rows[above].cells) < 2:
        return None
    header, below = rows[above], rows[above + 1 :]
    least = len(trimmed(header.cells))
    fitting = sum(len(row.cells) >= least and not any(row.cells[len(header.cells) :]) for row in below)
    share = fitting / len(below) if below else 1
    prose = _is_prose(header)
    if above:
        # In a list of one column, the first value with a comma in it also looks like a header under titles.
        last = rows[above - 1]
        set_apart = header.start > last.end or len(last.cells) > 1 or last.cells[0].startswith("#")
        numbers = [bool(re.fullmatch(r"[-+\d.,/: ]*\d[-+\d.,/: ]*", cell)) for cell in header.cells]
        years = all(re.fullmatch(r"(19|20)\d\d", cell) for cell in itertools.compress(header.cells, numbers))
        if not set_apart and (numbers[0] or not (below and share >= 0.5 and not prose and years)):
            return None
    merit: tuple[float, ...] = (
        share >= 0.5,
        share == 1 or not prose,
        -header.start,
        share,
        not prose,
        len(header.cells),
    )
    if options.header is False:  # values may hold any delimiter, so only the number of fields tells
        merit = (least <= len(options.columns) <= len(header.cells), share >= 0.5)
    # A value that needed quotes proves nothing: its quote has to touch the delimiter to be seen.
    marks = {dialect.delimiter, dialect.quote, "\n"}
    plain = [cell for row in below for cell in row.cells[1:] if cell and marks.isdisjoint(cell)] if prose else []
    spaced = bool(plain) and all(cell.startswith(" ") for cell in plain) and not dialect.of_workbook
    return Reading(merit, dialect._replace(spaced=spaced), header)


def _is_title(row: Row, rows: list[Row]) -> bool:
    first, stands_alone = row.cells[0].strip(), all(other.start != row.end for other in rows)
    if row.filled == 1:
        return bool(first) or stands_alone
    if first.upper() == "HDR" and row is rows[0] and len(rows) > 2:
        return are_words(rows[1].cells) and not are_words(rows[2].cells)
    remark = first.startswith("# ") or first.endswith(":") or (_is_prose(row) and stands_alone)
    return remark and row.filled < max(other.filled for other in rows)


def _is_prose(row: Row) -> bool:
    """Whether a space follows each delimiter, as it does each comma of a sentence."""
    return all(cell.startswith(" ") for cell in row.cells[1:] if cell)


def _quote_fault(lines: list[bytes], start: int, dialect: Dialect) -> BadQuote | None:
    try:
        next(dialect.rows(lines[start:], start), None)
    except BadQuote as error:
        return error
    return None


def _no_header(lines: list[bytes], start: int, dialects: list[Dialect], options: Options) -> Malformed:
    if options.columns and options.header is not False:
        rows = [row for dialect in dialects for row in _rows(lines, start, dialect, MAX_LINES_ABOVE)]
        if rows:
            nearest = min(rows, key=lambda row: (len(_missing(row, options)), row.start))
            if len(missing := _missing(nearest, options)) < len(options.columns):
                return Malformed(f"the header lacks {_listed(missing)}, which `columns` names", 0, nearest.start)
            problem = f"no line has the `columns` {_listed(missing)}; if there is no header, set `header = false`"
            return Malformed(problem, 0, nearest.start)
    if fault := _quote_fault(lines, start, dialects[0]):
        problem = "the header has a quote that is not closed properly; set `quote`, or if it is no header, `columns`"
        return Malformed(problem, 0, fault.lines)
    return Malformed("there is no header")


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f"'{printable(name)}'" for name in names)
