"""Where a block's quotes, delimiters and line ends are, so that its rows can be checked and copied without parsing."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stampsync_tables.places import (
    Places,
    after,
    as_bytes,
    as_flags,
    before,
    between_pairs,
    next_of,
    offsets,
    previous_of,
    where,
)
from stampsync_tables.writing import FIELD_END, ROW_END


class Marks:
    def __init__(self, text: bytes, delimiter: str) -> None:
        """`text` is whole rows of UTF-8, the delimiter is one byte, and the quote is `"`."""
        text = text.lstrip(b"\r\n")
        self._text = text if text.endswith(b"\n") else text + b"\n"
        self._bytes, self._delimiter = np.frombuffer(self._text, np.uint8), delimiter

        self._quotes, delimiters = self._places('"'), self._places(delimiter)
        line_ends = self._places("\n") | self._places("\r")
        inside = between_pairs(self._quotes)
        self._quoted_delimiters, self._quoted_line_ends = delimiters & inside, line_ends & inside
        self._delimiters, line_ends = delimiters & ~inside, line_ends & ~inside
        self._spare_line_ends = line_ends & before(line_ends)  # the CR of a CRLF, and what precedes an empty line
        self._row_ends = line_ends & ~self._spare_line_ends
        self.rows = int(np.bitwise_count(self._row_ends).sum())
        self._field_ends = self._delimiters | line_ends
        self._field_starts = after(self._field_ends)
        self._field_starts[0] |= 1

        opening, after_closing = self._quotes & inside, after(self._quotes & ~inside)
        self._doubled = opening & after_closing
        self._quoted_starts, self._quoted_ends = opening & ~self._doubled, after_closing & ~self._doubled
        stray = self._quoted_starts & ~self._field_starts | self._quoted_ends & ~self._field_ends
        self.is_well_quoted = not stray.any() and not inside[-1] >> 63
        """Whether each quote starts a field, ends one, or is doubled within one. The methods rely on that."""

    def rows_of_several_lines(self, least: int) -> list[bytes]:
        """Those that have at least this many delimiters within their values."""
        if not (self._quoted_line_ends.any() and self._quoted_delimiters.any()):
            return []
        row_starts = after(self._row_ends)
        row_starts[0] |= 1
        starts = offsets(previous_of(row_starts, self._quoted_line_ends))
        ends, delimiters = offsets(next_of(self._row_ends, self._quoted_line_ends)), offsets(self._quoted_delimiters)
        counts = delimiters.searchsorted(ends) - delimiters.searchsorted(starts)
        return [self._text[start:end] for start, end in np.column_stack([starts, ends])[counts >= least].tolist()]

    def are_full_rows(self, width: int) -> bool:
        """Whether each row has this many fields, and a character that shows it not to be blank."""
        marks = self._quotes | self._delimiters | self._quoted_delimiters
        visible = where(self._bytes.view(np.int8) > ord(" ")) & ~marks  # beyond ASCII there are more spaces
        if (self._row_ends & ~next_of(self._row_ends, visible)).any():
            return False
        separators = _only(self._delimiters | self._row_ends, self._bytes).replace(b"\r", b"\n")
        return separators == (self._delimiter.encode() * (width - 1) + b"\n") * self.rows

    def joined(self) -> bytes:
        """The values, as `writing.joined` gives them."""
        data = _put(FIELD_END, self._delimiters, _put(ROW_END, self._row_ends, self._bytes))
        return _only(~(self._quotes & ~self._doubled | self._spare_line_ends), data)

    def csv(self, ending: bytes) -> bytes:
        """The rows, as `writing.csv_lines` gives them."""
        commas = self._quoted_delimiters if self._delimiter == "," else self._places(",")
        special = commas | self._quoted_line_ends | self._doubled  # the fields that hold these need quotes
        ends = next_of(self._field_ends, special)
        is_unchanged = np.array_equal(ends, self._quoted_ends)
        starts = self._quoted_starts if is_unchanged else previous_of(self._field_starts, special)
        needless_starts, needless_ends = self._quoted_starts & ~starts, self._quoted_ends & ~ends
        # A comma takes the place of the quote before it, so that `","` is cut once and not twice.
        moved = needless_ends & self._delimiters
        data = _put(ROW_END, self._row_ends, self._bytes)
        if self._delimiter != "," or moved.any():
            data = _put(b",", self._delimiters | before(moved), data)
        cut = needless_starts | moved | before(needless_ends & ~moved) | self._spare_line_ends
        text = _only(~cut, data)
        if (lacking := starts & ~self._quoted_starts | ends & ~self._quoted_ends).any():
            at = offsets(lacking)
            text = np.insert(np.frombuffer(text, np.uint8), at - offsets(cut).searchsorted(at), ord('"')).tobytes()
        return text.replace(ROW_END, ending)

    def _places(self, mark: str) -> Places:
        return where(self._bytes == ord(mark))


def _put(byte: bytes, places: Places, data: NDArray[np.uint8]) -> NDArray[np.uint8]:
    changed = data ^ np.uint8(ord(byte))  # `np.where` takes several times as long as these three steps
    changed *= as_flags(places, len(data))
    changed ^= data
    return changed


def _only(places: Places, data: NDArray[np.uint8]) -> bytes:
    values = pa.Array.from_buffers(pa.uint8(), len(data), [None, pa.py_buffer(data)])
    chosen = values.filter(pa.Array.from_buffers(pa.bool_(), len(data), [None, pa.py_buffer(as_bytes(places))]))
    return bytes(chosen.buffers()[1][: len(chosen)])
