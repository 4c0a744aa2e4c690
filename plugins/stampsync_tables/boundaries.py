"""Where rows end, found from the last few of them. Each text here starts at the start of a row."""

import functools
import re

TAIL = 2048


def end_of_rows(text: bytes, before_field: str) -> int:
    """Where the last whole row ends. A quote opens a field only at a line's start or after `before_field`."""
    last_quote = text.rfind(b'"')
    if last_quote < 0:
        return max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
    closing_quote, rows = _patterns(before_field)
    # Scanning the whole block would take longer than parsing it, so start from a place known to be outside quotes.
    known = closing_quote.search(text, max(0, last_quote - TAIL))
    for start in (known.end(), 0) if known else (0,):
        if found := rows.match(text, start):
            return found.end()
    return 0


def before_total(text: bytes, end: int, delimiter: str) -> int:
    """Move `end` back over a last row like `Total,,12`: that label, and a cell left empty."""
    mark = delimiter.encode()
    start = max(0, end - TAIL)
    lines = text[start:end].splitlines(keepends=True)
    while lines and not lines[-1].strip(b" \t\r\n" + mark):
        lines.pop()
    if len(lines) <= bool(start) or lines[-1].count(b'"') % 2:  # only the end of a row is in sight
        return end
    label, *cells = (cell.strip(b'" \r\n') for cell in lines.pop().split(mark))
    is_total = re.fullmatch(rb"(grand )?totals?:?", label, re.IGNORECASE) and b"" in cells
    return start + sum(map(len, lines)) if is_total else end


@functools.cache
def _patterns(before_field: str) -> tuple[re.Pattern[bytes], re.Pattern[bytes]]:
    ends = re.escape(before_field) + r"\r\n"
    quoted, stray_quote = rf'(?<![^{ends}])"(?>(?:[^"]+|"")*)"', rf'(?<=[^{ends}])"'
    rows = rf'(?:(?>(?:[^"\r\n]+|{quoted}|{stray_quote})*)[\r\n])+'
    return re.compile(rf'[^"{ends}]"(?=[{ends}])'.encode()), re.compile(rows.encode())
