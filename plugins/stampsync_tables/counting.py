"""Reads a file as the steps would, and writes nothing."""

import contextlib
from collections.abc import Iterable, Mapping

from stampsync.plugin import Member
from stampsync_tables.options import Options, fold
from stampsync_tables.pipeline import convert_all
from stampsync_tables.sheets import Sheet, declared
from stampsync_tables.text import Malformed


def count_rows(members: Iterable[Member], options: Options, values: Mapping[str, object]) -> int:
    """`values` fill the fields in `add`. Raises `Malformed` with the reason for which a step would park the file."""
    total = 0
    for member in members:
        sheet = Sheet(member, options, values)
        try:
            sheet.lay_out({fold(name): declared(name, options) for name in (*sheet.names.values(), *options.add)})
            total += read_through(sheet)
        except Malformed as error:
            raise Malformed(sheet.explain(error)) from None
    return total


def read_through(sheet: Sheet) -> int:
    with contextlib.closing(convert_all([sheet], Sheet.checked)) as converted:
        return sum(rows for _, pieces in converted for rows, _ in pieces)
