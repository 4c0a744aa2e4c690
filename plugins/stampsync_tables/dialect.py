"""How a file spells its rows, and the strict reading of them, which has the last word on every block."""

import csv
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from stampsync_tables.text import Malformed

MAX_ROW = 16 << 20
CELL_BREAKS = {"\n": "\uffff", "\r": "\ufffe"}
"""In the text of a workbook, where a line is a row. XML can hold neither character."""
_STAND_IN = "\ud800"
"""For a delimiter of several characters, which `csv` does not take. Decoded text cannot hold it."""

csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_ROW))


class Row(NamedTuple):
    cells: list[str]
    filled: int
    start: int
    """How many lines come before it."""
    end: int


class BadQuote(Malformed):
    def __init__(self, problem: str, line: int, at_end: bool) -> None:
        super().__init__(problem, 0, line)
        self.at_end = at_end


class Dialect(NamedTuple):
    delimiter: str
    quote: str = '"'
    escape: str = ""
    comment: str = ""
    spaced: bool = False
    """Whether a space follows every delimiter, and so is part of it."""
    of_workbook: bool = False

    def has_plain_quoting(self, text: bytes) -> bool:
        """Whether the usual rules for quotes tell where this text's rows end."""
        odd = (self.escape, self.comment, *(CELL_BREAKS.values() if self.of_workbook else ()))
        usual = len(self.delimiter.encode()) == 1 and self.quote in ('"', "")
        return usual and not any(mark and mark.encode() in text for mark in odd)

    def rows(self, lines: Iterable[bytes], first_line: int = 0) -> Iterator[Row]:
        """Each row that is neither blank nor a comment. The lines have their ends."""
        start = end = first_line
        long = len(self.delimiter) > 1
        restored = {_STAND_IN: self.delimiter} if long else {}
        restored |= {mark: text for text, mark in CELL_BREAKS.items()} if self.of_workbook else {}
        table = str.maketrans(restored)

        def feed() -> Iterator[str]:
            nonlocal start, end
            for line in map(bytes.decode, lines):
                end += 1
                if self.comment and end == start + 1 and line.startswith(self.comment):
                    start = end
                else:
                    line = line.replace(self.delimiter, _STAND_IN) if long else line
                    yield self._keep_idle_escapes(line) if self.escape and self.escape in line else line

        reader = csv.reader(
            feed(),
            delimiter=_STAND_IN if long else self.delimiter,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            escapechar=self.escape or None,
            skipinitialspace=self.spaced,
            strict=True,
        )
        try:
            for cells in reader:
                cells = [cell.translate(table) for cell in cells] if table else cells
                if filled := len([*filter(str.strip, cells)]):
                    yield Row(cells, filled, start, end)
                start = end
        except csv.Error as error:
            at_end = "end of data" in str(error)
            problem = "the file ends inside quotes" if at_end else "text follows a closing quote"
            raise BadQuote(problem, start, at_end) from None

    def _keep_idle_escapes(self, line: str) -> str:
        r"""`csv` would turn `C:\temp` into `C:temp`. An escape only counts before a character that needs one."""
        special = f"{self.delimiter}{self.quote}{self.escape}{_STAND_IN}\"'\r\n"
        return re.sub(
            f"{re.escape(self.escape)}(.?)",
            lambda found: found[0] if found[1] and found[1] in special else self.escape + found[0],
            line,
            flags=re.DOTALL,
        )
