"""Reads the blocks of a table strictly. Blocks can be read on any thread.

Arrow is fast but forgives broken quoting, so a regular expression or the block's `Marks` vouch for it first. Any block
that they or Arrow refuse goes to the standard library's strict reader, which has the last word.
"""

import functools
import re
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from stampsync.plugin import counted
from stampsync_tables.blocks import Block, Body
from stampsync_tables.cells import are_words, is_value, kind, trimmed
from stampsync_tables.dialect import BadQuote, Row
from stampsync_tables.header import find_header
from stampsync_tables.marks import Marks
from stampsync_tables.options import Options
from stampsync_tables.text import Malformed, TextFile
from stampsync_tables.writing import as_one_value, characters

BLOCK_SIZE = 1 << 20
SMALL_BLOCK, SMALL_SEARCH = 12 << 10, 48 << 10
"""Below these, `csv` and `re` are done sooner than Arrow, which takes long to start."""
MAX_COLUMNS = 4000
PADDING = '\ufeff\xa0" '
"""What may stand around a name where the header comes again."""


class Reader:
    def __init__(self, file: TextFile, options: Options, of_workbook: bool = False) -> None:
        self.header = find_header(file, options, of_workbook)
        self.dialect, self.width = self.header.dialect, self.header.width
        if self.width > MAX_COLUMNS:
            raise Malformed(f"there are {self.width:,} columns, and the limit is {MAX_COLUMNS:,}")
        self.body = Body(file, self.header, options)
        self._quote_is_guessed = options.quote is None and not of_workbook
        self._comment_is_unsaid = options.comment is None
        self._names, self._suspect = _suspect_lines(tuple(self.header.cells), self.dialect.delimiter)

    def blocks(self, growth: int = 0) -> Iterator[Block]:
        """`growth` is the bytes that each row will gain. Where that could swell a block manyfold, they are smaller."""
        size = min(BLOCK_SIZE, max(BLOCK_SIZE // 16, 8 * BLOCK_SIZE * self.width // (self.width + growth)))
        return self.body.blocks(size)

    def tidy(self, block: Block) -> bytes | None:
        """A small block as merge would write it, if it has one line a row, commas, and no needless quotes."""
        text = block.text
        if len(text) >= SMALL_SEARCH or self.dialect.delimiter != "," or not self._may_copy(text):
            return None
        return text.replace(b"\r", b"") if _tidy_rows(self.width).fullmatch(text) else None

    def marks(self, block: Block) -> Marks | None:
        """Given if the block's rows can be copied without parsing."""
        if len(block.text) < SMALL_BLOCK or not self._may_copy(block.text):
            return None
        marks = self._sound_marks(block.text)
        return marks if marks and marks.are_full_rows(self.width) else None

    def columns(self, block: Block) -> list[pa.StringArray]:
        """The fields as typed, less blank rows, comments and repeats of the header."""
        columns = self._parse(block.text) if len(block.text) >= SMALL_BLOCK and self._is_ordinary(block.text) else None
        if columns is None:
            by_column = list(zip(*(row.cells for row in self._rows(block)), strict=True)) or [()] * self.width
            columns = [pa.array(cells, pa.string()) for cells in by_column]
        return columns[: len(self.header.cells)]

    def fault(self, block: Block, row: int, problem: str) -> Malformed:
        """The error for one row of `columns`."""
        return Malformed(problem, block.offset, [one.start for one in self._rows(block)][row])

    def _may_copy(self, text: bytes) -> bool:
        quotes_are_text = not self.dialect.quote and b'"' in text
        return 1 < self.width == len(self.header.cells) and not quotes_are_text and self._is_ordinary(text)

    def _is_ordinary(self, text: bytes) -> bool:
        if self.dialect.spaced or not self.dialect.has_plain_quoting(text) or re.match(self._suspect.encode(), text):
            return False
        # The search skips ahead to a fixed first character, which a choice of line ends would prevent.
        patterns = [end + self._suspect for end in ("\n", "\r") if end.encode() in text]
        if len(text) < SMALL_SEARCH:
            return not any(re.search(pattern.encode(), text) for pattern in patterns)
        return not any(_finds(text, pattern) for pattern in patterns)

    def _parse(self, text: bytes) -> list[pa.StringArray] | None:
        """None leaves the block to the strict reader."""
        quoted = bool(self.dialect.quote) and b'"' in text
        if quoted and not self._has_sound_quotes(text):
            return None
        names = [str(index) for index in range(self.width)]
        if text.startswith(b"\xef\xbb\xbf"):
            text = b"\n" + text  # or Arrow would take it for a byte-order mark, and drop it
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(text),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 1),
                pyarrow.csv.ParseOptions(
                    delimiter=self.dialect.delimiter, quote_char=quoted and '"', newlines_in_values=True
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
            )
        except pa.ArrowInvalid:
            return None
        columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
        if any(characters(spare).strip() for spare in columns[len(self.header.cells) :]):
            return None
        return _without_blank_rows(columns)

    def _has_sound_quotes(self, text: bytes) -> bool:
        """The expression also takes a quote within a bare value, as in `Pipe 12"`, but cannot judge joined lines."""
        mark, line_ends = _literal(self.dialect.delimiter), r"\r\n" * self._quote_is_guessed
        field = rf'(?:"(?:[^"{line_ends}]|"")*"|[^"{mark}\r\n][^{mark}\r\n]*|)'
        return self._sound_marks(text) is not None or _finds(text, rf"\A{field}(?:[{mark}\r\n]{field})*\z")

    def _sound_marks(self, text: bytes) -> Marks | None:
        """None if a quote is out of place, or may join two rows."""
        if not (marks := Marks(text, self.dialect.delimiter)).is_well_quoted:
            return None
        rows = marks.rows_of_several_lines(self.width - 1) if self._quote_is_guessed else []
        return None if any(self._are_rows(row.splitlines()) for row in rows) else marks

    def _rows(self, block: Block) -> Iterator[Row]:
        lines = block.text.splitlines(keepends=True)
        try:
            for row in self.dialect.rows(lines):
                if self._is_header_again(row, block):
                    continue
                if len(row.cells) != self.width or any(map(str.strip, row.cells[len(self.header.cells) :])):
                    raise Malformed(self._wrong_width(row, lines[row.start]), block.offset, row.start)
                if self._comment_is_unsaid and lines[row.start].startswith(b"# ") and are_words(row.cells):
                    problem = 'this looks like a comment; set `comment` to "#", or to "" if it is a row'
                    raise Malformed(problem, block.offset, row.start)
                if row.end > row.start + 1 and self._quote_is_guessed and self._are_rows(lines[row.start : row.end]):
                    problem = "a quote joins this line to the next, yet each could be a row"
                    advice = 'set `quote` to "" if quotes are text, or else to \'"\''
                    raise Malformed(f"{problem}; {advice}", block.offset, row.start)
                yield row
        except BadQuote as error:
            escaped = not self.dialect.escape and b'\\"' in b"".join(lines[error.lines : error.lines + 5])
            advice = "for \\\" set `escape` to '\\'" if escaped else 'if quotes are text, set `quote` to ""'
            raise Malformed(f"{error}; {advice}", block.offset, error.lines) from None

    def _is_header_again(self, row: Row, block: Block) -> bool:
        if row.cells[0].strip(PADDING).lower() not in self._names:
            return False
        names = _compared(row.cells)
        if names != self._names and sorted(names) == sorted(self._names):
            raise Malformed("this is the header again, with its columns in another order", block.offset, row.start)
        return names == self._names

    def _are_rows(self, lines: list[bytes]) -> bool:
        """Whether two stray quotes may have swallowed rows, as `"Big box` and a later `Pipe 12"` do."""
        delimiter = self.dialect.delimiter
        rows = [line.decode().split(delimiter) for line in lines if line.strip()]
        if self.width == 1 or len(rows) < 2 or any(len(cells) != self.width for cells in rows):
            return False
        if delimiter not in ",;":
            return True
        # These also part an address or a sentence, and then the lines do not look alike.
        fields = [cell.rstrip() for cells in rows for cell in cells]
        if sum(cell.count('"') for cell in fields) > 2 or any(cell == '"' or cell.startswith(" ") for cell in fields):
            return False
        pairs = (pair for pair in zip(*rows[:2], strict=True) if '"' not in "".join(pair))
        return not any(is_value(one) and kind(other) == "word" and not re.search(r"\d", other) for one, other in pairs)

    def _wrong_width(self, row: Row, line: bytes) -> str:
        names, found = len(self.header.cells), counted(len(row.cells), "field")
        source = f"the header on line {self.header.line} has" if self.header.line else "`columns` has"
        problem = f"this row has {found}, but {source} {names}"
        if self.width != names and len(row.cells) == names:
            return f"this row has {found}, but the first row has {self.width}"
        if not self.dialect.escape and re.search(rb'\\["%s]|\\\r?$' % re.escape(self.dialect.delimiter.encode()), line):
            return f"{problem}; if a backslash escapes, set `escape` to '\\'"
        if self._quote_is_guessed and b'"' in line and len(line.split(self.dialect.delimiter.encode())) == self.width:
            return f'{problem}; if quotes are text, set `quote` to ""'
        if line.startswith((b"#", b"//", b"--", b"%", b";")):
            return f"{problem}; if it is a comment, set `comment`"
        if len(row.cells) > names:
            return f"{problem}; if the header is further down, name its `columns`"
        return f"{problem}; if the rows end here, set `footer`"


def _compared(cells: Sequence[str]) -> list[str]:
    return [name.strip(PADDING).lower() for name in trimmed(cells)]


@functools.lru_cache(maxsize=64)
def _suspect_lines(cells: tuple[str, ...], delimiter: str) -> tuple[list[str], str]:
    """Its names, and an expression for a line that may be the header again, in any order, or a comment."""
    names = _compared(cells)
    if len(names) < 2 or all(kind(name) != "word" for name in names):
        return [], "# "  # a lone name, or a row of years, may as well be a record
    if len(names) > 50:  # a choice of so many would take long to compile
        return names, rf"(?:# |[^\r\n]*?(?i:{_spellings(max(names, key=len))}))"
    name, mark = "|".join(map(_spellings, filter(None, names))), _literal(delimiter)
    first, second = (f"{name}|", f"{name}|{mark}") if "" in names else (name, name)
    padding = f"[{_literal(PADDING)}]*"
    return names, f"(?:# |{padding}(?i:{first}){padding}{mark}{padding}(?i:{second}))"


def _spellings(name: str) -> str:
    """An expression for a name in any case, with its quotes doubled or not. `(?i)` only knows ASCII here."""
    start = name if "\n" in name or "\r" in name else name[:20]
    letters = (
        _literal(one) + "+" * (one == '"') if one.isascii() else f"(?:{_literal(one)}|{_literal(one.swapcase())})"
        for one in start
    )
    return "".join(letters) + r"[^\r\n]*?" * (start != name)


@functools.lru_cache(maxsize=64)
def _tidy_rows(width: int) -> re.Pattern[bytes]:
    quoted = rb'"[^,"\r\n]*+(?:,|"")(?:[^"\r\n]++|"")*+"'
    not_blank = rb'(?="?[!#-+\--~])'
    field = rb'(?:%s|[^,"\r\n]*+)' % quoted
    return re.compile(rb"(?:%s%s(?:,%s){%d}+\r?\n)*+" % (not_blank, field, field, width - 1))


def _literal(text: str) -> str:
    """For RE2, which reads binary text as Latin-1."""
    return "".join(rf"\x{byte:02x}" for byte in text.encode())


def _finds(text: bytes, pattern: str) -> bool:
    return bool(pc.match_substring_regex(as_one_value(text), pattern).true_count)


def _without_blank_rows(columns: list[pa.StringArray]) -> list[pa.StringArray]:
    blank = None
    for column in columns:
        empty = pc.or_(pc.equal(column, ""), pc.utf8_is_space(column))
        blank = empty if blank is None else pc.and_(blank, empty)
        if not blank.true_count:
            return columns
    return [column.filter(pc.invert(blank)) for column in columns]
