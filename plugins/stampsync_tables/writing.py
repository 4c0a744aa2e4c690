"""Columns as text. CSV has commas, LF, and quotes only where needed; Arrow's own writer quotes every string."""

import re
import struct
from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

NEEDS_QUOTES = '[,"\r\n]'
NULL, FIELD_END, ROW_END = b"\xfd", b"\xfe", b"\xff"
"""UTF-8 has none of these bytes, so no value can be taken for them."""


def csv_line(values: Iterable[str | None]) -> bytes:
    texts = (value or "" for value in values)
    fields = ('"' + text.replace('"', '""') + '"' if re.search(NEEDS_QUOTES, text) else text for text in texts)
    return ",".join(fields).encode() + b"\n"


def csv_lines(columns: Sequence[pa.StringArray], ending: bytes) -> bytes:
    """Join the columns into rows, and follow each row with `ending`."""
    fields = [_quoted(column) for column in columns]
    if len(fields) == 1 and ending == b"\n":
        # Alone on its line, an empty value is a blank line, and `\.` is where PostgreSQL stops reading.
        fields[0] = pc.replace_substring_regex(fields[0].fill_null(""), r"^(\\\.|)$", r'"\1"', max_replacements=1)
    fields[-1] = pc.binary_join_element_wise(fields[-1], ending.decode(), "", null_handling="replace")
    return characters(pc.binary_join_element_wise(*fields, ",", null_handling="replace"))


def joined(columns: Sequence[pa.StringArray]) -> bytes:
    """The values as they are, with `FIELD_END` between those of a row and `ROW_END` after each row."""
    fields = [column.view(pa.binary()) for column in columns]
    fields[-1] = pc.binary_join_element_wise(fields[-1], b"", ROW_END, null_handling="replace", null_replacement=NULL)
    return characters(pc.binary_join_element_wise(*fields, FIELD_END, null_handling="replace", null_replacement=NULL))


def _quoted(column: pa.StringArray) -> pa.StringArray:
    text = characters(column)
    present = [mark for mark in ',"\r\n' if mark.encode() in text]
    if not present:
        return column
    escaped = pc.replace_substring(column, '"', '""') if '"' in present else column
    needed = (
        pc.match_substring(column, present[0]) if len(present) == 1 else pc.match_substring_regex(column, NEEDS_QUOTES)
    )
    return pc.if_else(needed, pc.binary_join_element_wise('"', escaped, '"', ""), column)


def as_one_value(text: bytes) -> pa.BinaryArray:
    """A scalar would be a copy."""
    return pa.Array.from_buffers(
        pa.binary(), 1, [None, pa.py_buffer(struct.pack("2i", 0, len(text))), pa.py_buffer(text)]
    )


def characters(column: pa.StringArray) -> bytes:
    """All of a column's values, end to end, as Arrow already holds them."""
    _, offsets, data = column.buffers()
    if not len(column) or data is None:
        return b""
    ends = memoryview(offsets).cast("B")[: 4 * (column.offset + len(column) + 1)].cast("i")
    return bytes(data[ends[column.offset] : ends[-1]])
