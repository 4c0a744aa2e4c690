"""Turns one sheet of a workbook into CSV, with a line for each row.

It is a program of its own, and imports nothing of ours, because the reader holds a sheet in memory from its first
cell to its last: two cells far apart take gigabytes, and running out ends the process.
"""

import contextlib
import datetime as dt
import io
import itertools
import json
import resource
import sys
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

from isal import igzip
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum

REFUSED = 3
ROWS_AT_ONCE = 200


class Refusal(Exception):
    pass


def choose(workbook: CalamineWorkbook, wanted: str | None) -> CalamineSheet:
    names = [sheet.name for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    chosen = [name for name in names if wanted is None or name.strip().casefold() == wanted.strip().casefold()]
    if not chosen:
        raise Refusal(f"`sheet` is '{wanted}', but the workbook has {listed(names)}")
    sheets = (workbook.get_sheet_by_name(name, load_merged_cells=False) for name in chosen)
    filled = [sheet for sheet in sheets if sheet.start is not None]
    if len(filled) > 1:
        raise Refusal(f"several sheets hold data: {listed([sheet.name for sheet in filled])}; set `sheet`")
    if not filled:
        raise Refusal("the sheet is empty")
    return filled[0]


def listed(names: list[str]) -> str:
    return ", ".join(f"'{name}'" for name in names[:20])


def spell_number(number: float) -> str:
    if number.is_integer() and abs(number) <= 2**53:
        return str(int(number))
    text = repr(number)
    if len(text) > 16 and len(shown := f"{number:.15g}") < 14:
        text = shown  # a sum such as 0.1 + 0.2, as the spreadsheet shows it
    return f"{Decimal(text):f}" if "e" in text else text


def spell_duration(duration: dt.timedelta) -> str:
    minutes, seconds = divmod(abs(duration).total_seconds(), 60)
    clock = f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".removesuffix(".000")
    return "-" * (duration < dt.timedelta()) + clock


def write(sheet: CalamineSheet, out: io.BufferedIOBase, decimal_mark: str, breaks: dict[str, str]) -> None:
    """A piece of a column at a time, since most have one type of cell and nothing to quote."""
    table = str.maketrans(breaks)
    spellings: dict[type, Callable[[Any], str]] = {
        float: spell_number if decimal_mark == "." else lambda number: spell_number(number).replace(".", decimal_mark),
        bool: lambda flag: "TRUE" if flag else "FALSE",
        dt.timedelta: spell_duration,
        **dict.fromkeys((str, int, dt.date, dt.time, dt.datetime), str),
    }

    def fields(cells: Sequence[Any]) -> Sequence[str]:
        try:
            whole = "".join(cells)
        except TypeError:  # not all of them are text
            return fields([spellings.get(type(cell), spell_error)(cell) for cell in cells])
        if any(end in whole for end in breaks):
            cells = [text.translate(table) for text in cells]
        if "," in whole or '"' in whole:
            cells = ['"' + text.replace('"', '""') + '"' if "," in text or '"' in text else text for text in cells]
        return cells

    rows = sheet.iter_rows(preserve_errors=True)
    while some := list(itertools.islice(rows, ROWS_AT_ONCE)):
        columns = map(fields, zip(*some, strict=True))
        out.write("\n".join(map(",".join, zip(*columns, strict=True))).encode() + b"\n")


def spell_error(cell: Any) -> str:
    return str(cell.value)


def main() -> None:
    job = json.loads(sys.argv[1])
    for limit, most in ((resource.RLIMIT_DATA, job["memory"]), (resource.RLIMIT_CPU, job["seconds"])):
        with contextlib.suppress(ValueError, OSError):  # a lower limit is in force
            resource.setrlimit(limit, (most, resource.getrlimit(limit)[1]))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a dump would put the cells on disk
    with open(job["output"], "wb") as output:
        try:
            sheet = choose(CalamineWorkbook.from_filelike(io.BytesIO(sys.stdin.buffer.read())), job["sheet"])
        except (Refusal, CalamineError) as error:
            problem = str(error) if isinstance(error, Refusal) else f"this cannot be read as a workbook ({error})"
            output.write(problem.encode())
            sys.exit(REFUSED)
        with igzip.open(output, "wb", compresslevel=1) as text:  # type: ignore[no-untyped-call]
            write(sheet, text, job["decimal_mark"], job["breaks"])


if __name__ == "__main__":
    main()
