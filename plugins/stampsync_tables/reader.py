"""Cuts a CSV file into blocks of whole rows, and reads each block strictly. Blocks can be read on any thread.

Arrow is fast but forgives broken quoting, so a regular expression vouches for a block first. Any block that
either of them refuses goes to the standard library's strict reader, which has the last word.
"""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from stampsync.plugin import counted
from stampsync_tables.boundaries import before_total, end_of_rows
from stampsync_tables.header import find_header
from stampsync_tables.options import Options
from stampsync_tables.text import Malformed, TextFile

BLOCK_SIZE = 1 << 20
MAX_ROW = 16 << 20
MAX_COLUMNS = 4000
MAX_TIDY_COLUMNS = 200  # beyond this, the expression that counts fields outgrows RE2's fast engine

csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_ROW))


class Block(NamedTuple):
    text: bytes
    offset: int


class Reader:
    def __init__(self, path: Path, options: Options) -> None:
        self.file = TextFile(path, options.encoding)
        self.header = find_header(self.file, options)
        self.delimiter, self.width = self.header.delimiter, len(self.header.cells)
        self.total_row = options.total_row
        if self.width > MAX_COLUMNS:
            raise Malformed(f"there are {self.width:,} columns, and the limit is {MAX_COLUMNS:,}")

    def blocks(self, growth: int = 0) -> Iterator[Block]:
        """`growth` is the bytes that each row will gain. Where that could swell a block manyfold, they are smaller."""
        size = min(BLOCK_SIZE, max(BLOCK_SIZE // 16, 8 * BLOCK_SIZE * self.width // (self.width + growth)))
        offset = skip = self.header.size
        rest = b""
        for chunk in self.file.chunks(size):
            text, skip = rest + chunk[skip:], max(0, skip - len(chunk))
            end = end_of_rows(text, self.delimiter + " " * self.header.spaced)
            if end := self._before_total(text, end):  # a total is held back until it proves not to be the last row
                yield Block(text[:end], offset)
            rest, offset = text[end:], offset + end
            if len(rest) > MAX_ROW:
                raise Malformed(f"this row is over {MAX_ROW >> 20} MiB long; is a quote left open?", offset)
        end = self._before_total(rest, len(rest))
        if end:
            yield Block(rest[:end], offset)
        if end < len(rest) and self.total_row == "refuse":
            raise Malformed('the last row looks like a total; set `total_row` to "skip" or "keep"', offset + end)

    def tidy(self, block: Block) -> bytes | None:
        """The block as merge would write it, if that needs no parsing: one line a row, and no needless quotes."""
        if self.delimiter != "," or self.header.spaced or not 1 < self.width <= MAX_TIDY_COLUMNS:
            return None
        first = r'(?:[!#-+\--~][^,"\r\n]*|"[^,"\r\n]*,(?:[^"\r\n]|"")*")'  # not blank, so neither is the row
        field = r'(?:[^,"\r\n]*|"[^,"\r\n]*(?:,|"")(?:[^"\r\n]|"")*")'
        if not _matches(block.text, rf"(?:{first}(?:,{field}){{{self.width - 1}}}\r?\n)*"):
            return None
        return block.text.replace(b"\r", b"") if b"\r" in block.text else block.text

    def columns(self, block: Block) -> list[pa.StringArray]:
        """The fields as typed, less the blank rows."""
        mark = rf"\x{ord(self.delimiter):02x}"
        field = rf'(?:"(?:[^"]|"")*"|[^"{mark}\r\n][^{mark}\r\n]*|)'
        rows_of_fields = rf"{field}(?:[{mark}\r\n]{field})*"
        if not self.header.spaced and (b'"' not in block.text or _matches(block.text, rows_of_fields)):
            try:
                return _without_blank_rows(self._parse(block.text))
            except pa.ArrowInvalid:
                pass
        rows = [cells for _, cells in self._rows(block)]
        return [pa.array([cells[index] for cells in rows], pa.string()) for index in range(self.width)]

    def fault(self, block: Block, row: int, problem: str) -> Malformed:
        """The error for one row of `columns`."""
        return Malformed(problem, block.offset, [line for line, _ in self._rows(block)][row])

    def _before_total(self, text: bytes, end: int) -> int:
        return end if self.total_row == "keep" else before_total(text, end, self.delimiter)

    def _parse(self, text: bytes) -> list[pa.StringArray]:
        names = [str(index) for index in range(self.width)]
        if text.startswith(b"\xef\xbb\xbf"):
            text = b"\n" + text  # or Arrow would take it for a byte-order mark, and drop it
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 1),
            pyarrow.csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
        return [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]

    def _rows(self, block: Block) -> Iterator[tuple[int, list[str]]]:
        """Each row that is not blank, with the number of the block's lines before it."""
        lines = map(bytes.decode, block.text.splitlines(keepends=True))
        reader = csv.reader(lines, delimiter=self.delimiter, strict=True, skipinitialspace=self.header.spaced)
        line = 0
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    if len(cells) != self.width:
                        found = f"{counted(len(cells), 'field')}, but the header on line {self.header.line}"
                        raise Malformed(f"this row has {found} has {self.width}", block.offset, line)
                    yield line, cells
                line = reader.line_num
        except csv.Error as error:
            cut_off = "end of data" in str(error)
            problem = "the file ends inside quotes" if cut_off else "text follows a closing quote; is one left open?"
            raise Malformed(problem, block.offset, line) from None


def _matches(text: bytes, pattern: str) -> bool:
    return bool(pc.match_substring_regex(pa.scalar(text, pa.binary()), rf"\A{pattern}\z").as_py())


def _without_blank_rows(columns: list[pa.StringArray]) -> list[pa.StringArray]:
    blank = None
    for column in columns:
        empty = pc.or_(pc.equal(column, ""), pc.utf8_is_space(column))
        blank = empty if blank is None else pc.and_(blank, empty)
        if not blank.true_count:
            return columns
    return [column.filter(pc.invert(blank)) for column in columns]
