"""One table in a file as a step sees it: its columns renamed, typed, and joined by the added ones."""

import datetime as dt
import itertools
import re
import threading
from collections.abc import Iterator, Mapping

import pyarrow as pa
from msgspec import structs

from stampsync.plugin import DATE_FIELDS, Member, Template, Unreadable, printable, suggest, valid_unicode
from stampsync_tables.blocks import Block
from stampsync_tables.options import Options, fold, folded, repeated
from stampsync_tables.reader import Reader
from stampsync_tables.text import Malformed, TextFile
from stampsync_tables.values import BadValue, Column, Habits, day_orders, standardize, standardize_one
from stampsync_tables.workbook import is_workbook, sheet_text
from stampsync_tables.writing import characters, csv_line, csv_lines, joined

Rows = tuple[int, list[pa.StringArray]]


class Sheet:
    """`names`, `added` and a layout's own columns are all keyed by `fold`. `values` fill the fields in `add`."""

    def __init__(self, member: Member, options: Options, values: Mapping[str, object]) -> None:
        self.member = member
        self._text = TextFile(member.open, options.encoding, f"{options.delimiter or ''}{options.quote or ''}")
        self._lock = threading.Lock()
        self._day_orders: dict[str, set[str]] = {}
        try:
            self._open(options)
            self._require_settings(options)
        except (Malformed, Unreadable) as error:
            raise Malformed(self.explain(error)) from None
        values = {"member": member.name, **values}
        self.added = {fold(name): _render(text, values) for name, text in options.add.items()}
        now = values.get("now")
        # A fixed offset stands for the machine's zone, which may have another offset on another day.
        zone = now.tzinfo if isinstance(now, dt.datetime) and not isinstance(now.tzinfo, dt.timezone) else None
        delimiter = self.reader.dialect.delimiter
        self._habits = Habits(zone, options.decimal_mark, delimiter, options.nulls, self._day_orders_of, {})
        self.layout: dict[str, Column] = {}
        self.constants: list[str | None] = []
        """The values of the added columns."""
        self._is_as_typed = False
        """Whether the layout has the file's columns, in their order, and as text."""

    def explain(self, error: Malformed | Unreadable) -> str:
        reason = self._text.explain(error) if isinstance(error, Malformed) else str(error)
        return f"{printable(self.member.name)}: {reason}" if self.member.in_zip else reason

    def lay_out(self, layout: dict[str, Column]) -> None:
        """Choose the columns to give, in order: the file's own, any that it lacks, and last the added ones."""
        self.layout = layout
        untyped = [key if column.type == "text" else None for key, column in layout.items() if key not in self.added]
        self._is_as_typed = untyped == self._keys
        added = [(self.added[key], column) for key, column in layout.items() if key in self.added]
        try:
            self.constants = [standardize_one(text, column, self._habits.zone) for text, column in added]
        except BadValue as error:
            raise Malformed(str(error)) from None

    def blocks(self) -> Iterator[Block]:
        growth = 4 * (len(self.layout) - len(self.names)) + sum(len(text or "") for text in self.constants)
        return self.reader.blocks(growth)

    def columns(self, block: Block) -> Rows:
        """How many rows the block has, and all but their added columns."""
        fields = self.reader.columns(block)
        by_key, rows = dict(zip(self._keys, fields, strict=True)), len(fields[0])
        try:
            return rows, [
                standardize(by_key[key], column, self._habits) if key in by_key else pa.nulls(rows, "string")
                for key, column in self.layout.items()
                if key not in self.added
            ]
        except BadValue as error:
            raise self.reader.fault(block, error.row, str(error)) from None

    def csv(self, block: Block) -> tuple[int, bytes]:
        """How many rows the block has, and those rows as CSV with every column."""
        ending = csv_line(["", *self.constants]) if self.constants else b"\n"
        if self._is_as_typed and (tidy := self.reader.tidy(block)):
            return tidy.count(b"\n"), tidy.replace(b"\n", ending)
        if self._is_as_typed and (marks := self.reader.marks(block)):
            return marks.rows, marks.csv(ending)
        rows, columns = self.columns(block)
        return rows, csv_lines(columns, ending)

    def joined(self, block: Block) -> tuple[int, bytes]:
        """How many rows the block has, and the values of all but their added columns."""
        if self._is_as_typed and (marks := self.reader.marks(block)):
            return marks.rows, marks.joined()
        rows, columns = self.columns(block)
        return rows, joined(columns)

    def checked(self, block: Block) -> tuple[int, None]:
        """How many rows the block has, if all can be read."""
        marks = self._is_as_typed and self.reader.marks(block)
        return marks.rows if marks else self.columns(block)[0], None

    def _open(self, options: Options) -> None:
        if of_workbook := is_workbook(self.member):
            self._text = sheet_text(self.member, options)
            options = structs.replace(options, delimiter=",", quote='"', escape=None)
        self.reader = Reader(self._text, options, of_workbook)
        rename = folded(options.rename)
        cells = [" ".join(cell.split()) or rename.get("", "") for cell in self.reader.header.cells[: self.reader.width]]
        filled = self._filled({index for index, cell in enumerate(cells) if not cell})
        cells = _numbered([f"column_{index + 1}" if index in filled else cell for index, cell in enumerate(cells)])
        cells = [cell and rename.get(fold(cell), cell) for cell in cells]
        if (name := repeated(filter(None, cells))) is not None:
            raise Malformed(f"after `rename`, the header has '{printable(name)}' twice")
        self._keys = [fold(cell) for cell in cells]
        self.names = {key: cell for key, cell in zip(self._keys, cells, strict=True) if key}

    def _filled(self, unnamed: set[int]) -> set[int]:
        """Those of the unnamed columns that have a value anywhere. The others come from stray delimiters."""
        filled: set[int] = set()
        for columns in map(self.reader.columns, self.reader.blocks() if unnamed else ()):
            filled |= {index for index in unnamed if characters(columns[index]).strip()}
            if filled == unnamed:
                break
        return filled

    def _require_settings(self, options: Options) -> None:
        for name in options.add:
            if fold(name) in self.names:
                raise Malformed(f"cannot add '{name}': the file has such a column; choose another name, or `rename` it")
        for name in (*options.types, *options.formats):
            if not options.lets_columns_differ() and fold(name) not in (*self.names, *map(fold, options.add)):
                advice = suggest(name, map(printable, self.names.values()))
                raise Malformed(f"`types` or `formats` names '{name}', which is not a column; {advice}")

    def _day_orders_of(self, column: Column) -> set[str]:
        """The whole file is read for it, since the date that settles the order may come last."""
        key = fold(column.name)
        with self._lock:
            if key not in self._day_orders:
                found: set[str] = set()
                for block in self.reader.blocks():
                    found |= day_orders(self.reader.columns(block)[self._keys.index(key)])
                self._day_orders[key] = found
            return self._day_orders[key]


def declared(name: str, options: Options) -> Column:
    """A column as the settings describe it."""
    return Column(name, folded(options.types).get(fold(name), "text"), folded(options.formats).get(fold(name)))


def _numbered(names: list[str]) -> list[str]:
    """A name that comes again gets `_2`, or the next number that no column has."""
    taken, seen, result = set(map(fold, names)), set(), []
    for name in names:
        if name and fold(name) in seen:
            name = next(new for number in itertools.count(2) if fold(new := f"{name}_{number}") not in taken)
            taken.add(fold(name))
        seen.add(fold(name))
        result.append(name)
    return result


def _render(text: str, values: Mapping[str, object]) -> str:
    template = Template(text, values)
    value = valid_unicode(template.render(values))
    from_sender = template.fields.difference(DATE_FIELDS)
    if from_sender and re.match(r"\s*[=+\-@]|[\t\r]", value) and not re.fullmatch(r"[-+]\d+(\.\d+)?", value):
        return "'" + value  # or a spreadsheet would run it as a formula
    return value
