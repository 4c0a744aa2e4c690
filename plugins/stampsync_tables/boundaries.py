"""Where rows end, found from the last few of them. Each text here starts at the start of a row."""

import functools
import re

from stampsync_tables.dialect import BadQuote, Dialect

TAILS = (16, 2048)


def end_of_rows(text: bytes, dialect: Dialect) -> int:
    """Where the last whole row ends."""
    last_line_end = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
    if not dialect.has_plain_quoting(text):
        return _end_by_reading(text[:last_line_end], dialect)
    last_quote = text.rfind(b'"') if dialect.quote else -1
    if last_quote < 0:
        return last_line_end
    closing_quote, rows = _patterns(dialect.delimiter + " " * dialect.spaced)
    # Scanning the whole block would take longer than parsing it, so start from a place known to be outside quotes.
    for tail in TAILS:
        known = closing_quote.search(text, max(0, last_quote - tail))
        if known and (found := rows.match(text, known.end())):
            return found.end()
    return found.end() if (found := rows.match(text)) else 0


def _end_by_reading(text: bytes, dialect: Dialect) -> int:
    if not any(mark and mark.encode() in text for mark in (dialect.quote, dialect.escape)):
        return len(text)
    lines = text.splitlines(keepends=True)
    try:
        for _ in dialect.rows(lines):
            pass
    except BadQuote as error:
        if error.at_end:
            return sum(map(len, lines[: error.lines]))
    return len(text)  # any other fault is reported when the block is read


@functools.cache
def _patterns(before_field: str) -> tuple[re.Pattern[bytes], re.Pattern[bytes]]:
    """A quote opens a field only at a line's start or after `before_field`."""
    ends = re.escape(before_field) + r"\r\n"
    quoted, stray_quote = rf'(?<![^{ends}])"(?>(?:[^"]+|"")*)"', rf'(?<=[^{ends}])"'
    rows = rf'(?:(?>(?:[^"\r\n]+|{quoted}|{stray_quote})*)[\r\n])+'
    return re.compile(rf'[^"{ends}]"(?=[{ends}])'.encode()), re.compile(rows.encode())
