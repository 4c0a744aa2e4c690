"""Cuts a file's text into blocks of whole rows, from below its header to above its footer."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from stampsync.plugin import counted
from stampsync_tables.boundaries import end_of_rows
from stampsync_tables.dialect import MAX_ROW, BadQuote, Row
from stampsync_tables.footer import Footer, first_subtotal, first_trailing, may_trail
from stampsync_tables.header import Header
from stampsync_tables.options import Options
from stampsync_tables.text import Malformed, TextFile

LAST_BLOCK = 64 << 10
"""A smaller one is joined to the block before it, so that a total is seen with the rows above it."""
GLANCE = 200


class Block(NamedTuple):
    text: bytes
    offset: int


class Body:
    def __init__(self, file: TextFile, header: Header, options: Options) -> None:
        self.file, self.header, self.dialect, self.total_row = file, header, header.dialect, options.total_row
        self._footer = Footer(options.footer, self.dialect) if options.footer else None
        self._must_count = "{rows}" in (options.footer or "")
        self._stated: tuple[int, int] | None = None
        """The footer's count of rows, and its offset."""
        delimiter = self.dialect.delimiter.encode()
        self._blank = b" \t\r\n" + (delimiter if len(delimiter) == 1 else b"")

    def blocks(self, size: int) -> Iterator[Block]:
        held, whole = None, True
        for block in self._above_footer(size):
            if not block.text.lstrip(self._blank):
                continue
            if held and held.offset + len(held.text) == block.offset and _fit_together(held, block, size):
                block = Block(held.text + block.text, held.offset)
            elif held:
                yield held
                whole = False
            held = block
        if held:
            yield from self._without_total(held, whole)

    def require_count(self, rows: int) -> None:
        """Call this with the number of rows in all of the blocks."""
        if self._must_count and self._stated is None:
            raise Malformed(f"no line matches `footer`, so the file may be cut off after its {counted(rows, 'row')}")
        if self._stated and self._stated[0] != rows:
            problem = f"the `footer` counts {counted(self._stated[0], 'row')}, but the file has {rows:,}"
            raise Malformed(problem, self._stated[1])

    def _above_footer(self, size: int) -> Iterator[Block]:
        offset = skip = self.header.size
        rest, chunks = b"", self.file.chunks(size)
        for chunk in chunks:
            text, skip = rest + chunk[skip:], max(0, skip - len(chunk))
            lines = text[: max(text.rfind(b"\n"), text.rfind(b"\r")) + 1] if self._footer else b""
            if self._footer and self._footer.find(lines) is not None:
                rest = text
                break
            end = end_of_rows(text, self.dialect)
            yield Block(text[:end], offset)
            rest, offset = text[end:], offset + end
            if len(rest) > MAX_ROW:
                raise Malformed(f"this row is over {MAX_ROW >> 20} MiB long; is a quote left open?", offset)
        start = self._footer.find(rest) if self._footer else None
        yield Block(rest[:start], offset)
        if self._footer and start is not None:
            self._read_footer(self._footer, itertools.chain([rest[start:]], chunks), offset + start)

    def _read_footer(self, footer: Footer, chunks: Iterator[bytes], offset: int) -> None:
        """Read to the end, where a compressed file shows its damage, and where a truer footer may be."""
        lines = (line for chunk in chunks for line in chunk.splitlines())
        first = footer.match(next(lines))
        if first and self._must_count:
            self._stated = int(first["rows"]), offset
        delimiter, rows_between = self.dialect.delimiter.encode(), False
        for line in lines:
            if not footer.match(line):
                rows_between |= line.count(delimiter) >= self.header.width - 1 and bool(line.strip(self._blank))
            elif rows_between:
                raise Malformed("`footer` matches this line and a later one, with rows between them", offset)

    def _without_total(self, block: Block, whole: bool) -> Iterator[Block]:
        found = None
        if self.total_row != "keep" and self.header.width > 1 and self._may_end_in_total(block.text):
            rows = self._rows(block.text)
            found = first_trailing(rows, self.header.width, whole, self.total_row == "skip")
            found = first_subtotal(rows, whole, found) or found
        if found is None:
            yield block
            return
        row, what = found
        yield Block(b"".join(block.text.splitlines(keepends=True)[: row.start]), block.offset)
        if what == "subtotal":
            problem = 'this looks like a subtotal; skip such rows with `comment`, or set `total_row` to "keep"'
            raise Malformed(problem, block.offset, row.start)
        if what not in ("total", "trailer"):  # too like a record with few values to be dropped on a guess
            problem = f'this looks like a {what}; describe it in `footer`, or set `total_row` to "keep"'
            raise Malformed(problem, block.offset, row.start)
        if self.total_row == "refuse":
            problem = (
                f'the last row looks like a {what}; set `total_row` to "skip" or "keep", or describe it in `footer`'
            )
            raise Malformed(problem, block.offset, row.start)

    def _may_end_in_total(self, text: bytes) -> bool:
        reach, rows = GLANCE, list[Row]()
        while len(rows) < 2 and reach < 8 * (len(text) + GLANCE):
            rows = self._rows(text[end_of_rows(text[:-reach], self.dialect) :])
            reach *= 8
        before, last = [None, None, *rows][-2:]
        return last is not None and may_trail(last, before)

    def _rows(self, text: bytes) -> list[Row]:
        with contextlib.suppress(BadQuote):  # it is reported when the block is read
            return list(self.dialect.rows(text.splitlines(keepends=True)))
        return []


def _fit_together(first: Block, second: Block, size: int) -> bool:
    return len(second.text) < min(size, LAST_BLOCK) and len(first.text) < 2 * size
