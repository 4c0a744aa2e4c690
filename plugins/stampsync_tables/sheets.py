"""A delivered file as a step sees it: its columns renamed, typed, and joined by the added ones."""

import datetime as dt
import re
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa

from stampsync.plugin import DATE_FIELDS, Absent, Delivered, Parked, Template, printable, suggest, valid_unicode
from stampsync_tables.options import Options, fold, folded, repeated
from stampsync_tables.reader import Block, Reader
from stampsync_tables.text import Malformed, TextFile
from stampsync_tables.values import BadValue, Column, Habits, standardize, standardize_one
from stampsync_tables.writing import csv_line, csv_lines


class Sheet:
    """`names`, `added` and a layout's own columns are all keyed by `fold`."""

    def __init__(self, file: Delivered, path: Path, options: Options) -> None:
        self.file, self.path, self.reader = file, path, Reader(path, options)
        rename = folded(options.rename)
        cells = [rename.get(fold(cell), " ".join(cell.split())) for cell in self.reader.header.cells]
        if (name := repeated(filter(None, cells))) is not None:
            raise Malformed(f"the header has '{printable(name)}' twice", 0, self.reader.header.line - 1)
        self._keys = [fold(cell) for cell in cells]
        self.names = {key: cell for key, cell in zip(self._keys, cells, strict=True) if key}
        for name in options.add:
            if fold(name) in self.names:
                raise Malformed(f"cannot add '{name}': the file has such a column; choose another name, or `rename` it")
        self.added = {fold(name): _render(text, file.values) for name, text in options.add.items()}
        for name in (*options.types, *options.formats):
            if not options.union and fold(name) not in self.names | self.added:
                advice = suggest(name, map(printable, self.names.values()))
                raise Malformed(f"`types` or `formats` names '{name}', which is not a column; {advice}")
        now = file.values["now"]
        # A fixed offset stands for the machine's zone, which may have another offset on another day.
        zone = now.tzinfo if isinstance(now, dt.datetime) and not isinstance(now.tzinfo, dt.timezone) else None
        self._habits = Habits(zone, options.decimal_mark, self.reader.delimiter, options.nulls)
        self.layout: dict[str, Column] = {}
        self.constants: list[str | None] = []
        """The values of the added columns."""

    def parked(self, error: Malformed) -> Parked:
        return Parked(self.file, self.reader.file.explain(error))

    def lay_out(self, layout: dict[str, Column]) -> None:
        """Choose the columns to give, in order: the file's own, any that it lacks, and last the added ones."""
        self.layout = layout
        added = [(self.added[key], column) for key, column in layout.items() if key in self.added]
        try:
            self.constants = [standardize_one(text, column, self._habits.zone) for text, column in added]
        except BadValue as error:
            raise Malformed(str(error)) from None

    def blocks(self) -> Iterator[Block]:
        growth = 4 * (len(self.layout) - len(self.names)) + sum(len(text or "") for text in self.constants)
        return self.reader.blocks(growth)

    def columns(self, block: Block) -> list[pa.StringArray]:
        """All but the added columns."""
        fields = self.reader.columns(block)
        by_key = dict(zip(self._keys, fields, strict=True))
        try:
            for index in (index for index, key in enumerate(self._keys) if not key):
                _require_empty(fields[index], index)
            return [
                standardize(by_key[key], column, self._habits) if key in by_key else pa.nulls(len(fields[0]), "string")
                for key, column in self.layout.items()
                if key not in self.added
            ]
        except BadValue as error:
            raise self.reader.fault(block, error.row, str(error)) from None

    def csv(self, block: Block) -> tuple[int, bytes]:
        """How many rows the block has, and those rows as CSV with every column."""
        ending = csv_line(["", *self.constants]) if self.constants else b"\n"
        untyped = [
            key if column.type == "text" else None for key, column in self.layout.items() if key not in self.added
        ]
        if untyped == self._keys and (tidy := self.reader.tidy(block)) is not None:
            if not self.constants:
                return tidy.count(b"\n"), tidy
            text = tidy.replace(b"\n", ending)
            return (len(text) - len(tidy)) // (len(ending) - 1), text
        columns = self.columns(block)
        return len(columns[0]), csv_lines(columns, ending)


def open_sheets(files: Iterable[Delivered], options: Options, stack: ExitStack) -> Generator[Parked, None, list[Sheet]]:
    """Read each file's header. The files stay at hand until the stack is closed."""
    sheets = []
    for file in files:
        try:
            path = stack.enter_context(file.fetch())
            sheets.append(Sheet(file, path, options))
        except (Absent, FileNotFoundError):
            yield Parked(file, "it is no longer in the archive")
        except Malformed as error:
            yield Parked(file, TextFile(path, options.encoding).explain(error))
    return sheets


def usual_first(sheets: Sequence[Sheet]) -> list[Sheet]:
    """Sort by how usual a file's columns are, so that one odd file cannot have all the others refused."""
    accepted = Counter(frozenset(sheet.names) for sheet in sheets if not sheet.file.new)
    seen = Counter(frozenset(sheet.names) for sheet in sheets)
    return sorted(sheets, key=lambda sheet: (-accepted[frozenset(sheet.names)], -seen[frozenset(sheet.names)]))


def declared(name: str, options: Options) -> Column:
    """A column as the settings describe it."""
    return Column(name, folded(options.types).get(fold(name), "text"), folded(options.formats).get(fold(name)))


def mismatch(sheet: Sheet, other: str, names: Iterable[str]) -> Malformed:
    ours, theirs = (printable(", ".join(header)[:2000]) for header in (sheet.names.values(), names))
    return Malformed(f"its columns are [{ours}], but {other} has [{theirs}]; use `rename`, or set `union = true`")


def _render(text: str, values: Mapping[str, object]) -> str:
    template = Template(text, values)
    value = valid_unicode(template.render(values))
    from_sender = template.fields.difference(DATE_FIELDS)
    if from_sender and re.match(r"\s*[=+\-@]|[\t\r]", value) and not re.fullmatch(r"[-+]\d+(\.\d+)?", value):
        return "'" + value  # or a spreadsheet would run it as a formula
    return value


def _require_empty(values: pa.StringArray, index: int) -> None:
    """A column without a name is a stray delimiter, and is left out, unless that would lose something."""
    for value in values.unique().to_pylist():
        if value.strip():
            problem = f'column {index + 1} has a value but no name; name it with rename = {{ "" = "NAME" }}'
            raise BadValue(values.index(value).as_py(), problem)
