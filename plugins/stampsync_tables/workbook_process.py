"""Turns one sheet of a workbook into CSV, with a line for each row.

It is a program of its own, and imports nothing of ours, because the reader holds a sheet in memory from its first
cell to its last: two cells far apart take gigabytes, and running out ends the process.
"""

import contextlib
import csv
import datetime as dt
import gzip
import io
import json
import resource
import sys
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum

REFUSED = 3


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


def write(sheet: CalamineSheet, out: io.TextIOBase, decimal_mark: str, breaks: dict[str, str]) -> None:
    table = str.maketrans(breaks)
    spellings: dict[type, Callable[[Any], str]] = {
        str: lambda text: text.translate(table) if "\n" in text or "\r" in text else text,
        float: spell_number if decimal_mark == "." else lambda number: spell_number(number).replace(".", decimal_mark),
        bool: lambda flag: "TRUE" if flag else "FALSE",
        dt.timedelta: spell_duration,
        **dict.fromkeys((int, dt.date, dt.time, dt.datetime), str),
    }
    rows = sheet.iter_rows(preserve_errors=True)
    csv.writer(out, lineterminator="\n").writerows(
        [spellings.get(type(cell), spell_error)(cell) for cell in row] for row in rows
    )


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
        with gzip.open(output, "wt", compresslevel=1, encoding="utf-8", newline="") as text:
            write(sheet, text, job["decimal_mark"], job["breaks"])


if __name__ == "__main__":
    main()
