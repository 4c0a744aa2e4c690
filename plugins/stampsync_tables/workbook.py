"""A sheet of a workbook as CSV text, so that the same rules find its header and its footer."""

import io
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from isal import igzip

from stampsync.plugin import Member, StampsyncError, open_contents, printable
from stampsync_tables.dialect import CELL_BREAKS
from stampsync_tables.options import Options
from stampsync_tables.text import Malformed, TextFile

MAX_SIZE = 256 << 20
MAX_MEMORY = 2 << 30
MAX_SECONDS = 600
_SIGNS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_REFUSED = 3


def is_workbook(member: Member) -> bool:
    with member.open() as stream:
        return stream.peek().startswith(_SIGNS)


def sheet_text(member: Member, options: Options) -> TextFile:
    with member.open() as stream:
        data = stream.read(MAX_SIZE + 1)
    if len(data) > MAX_SIZE:
        raise Malformed(f"the workbook is over {MAX_SIZE >> 20} MiB, which is the limit; ask for CSV")
    # One that came inside a zip has not been held to the limits yet.
    with open_contents(lambda: io.BytesIO(data), member.name) as inner:
        if inner[0].in_zip:
            raise Malformed("this is a zip inside another file, which is not unpacked; choose others with `members`")
    packed = _convert(data, options)
    return TextFile(lambda: io.BufferedReader(igzip.open(io.BytesIO(packed))), "utf-8")  # type: ignore[no-untyped-call]


def _convert(data: bytes, options: Options) -> bytes:
    """The answer has a pipe of its own, since Python's start-up may print."""
    reading, writing = os.pipe()
    job = {"sheet": options.sheet, "decimal_mark": options.decimal_mark or ".", "breaks": CELL_BREAKS}
    job_text = json.dumps({**job, "memory": MAX_MEMORY, "seconds": MAX_SECONDS, "output": writing})
    command = [sys.executable, "-P", str(Path(__file__).with_name("workbook_process.py")), job_text]
    with open(reading, "rb") as pipe, ThreadPoolExecutor(1) as pool:
        listener = pool.submit(pipe.read)
        try:
            process = subprocess.run(command, input=data, capture_output=True, pass_fds=[writing], check=False)
        finally:
            os.close(writing)
        answer = listener.result()
    if process.returncode == 0:
        return answer
    complaint = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    if process.returncode == _REFUSED:
        raise Malformed(printable(answer.decode()[:1000]))
    if process.returncode in (-signal.SIGABRT, -signal.SIGXCPU) or "MemoryError" in complaint:
        limits = f"{MAX_MEMORY >> 30} GiB of memory or {MAX_SECONDS // 60} minutes"
        raise Malformed(f"the workbook takes over {limits} to read; is a cell far outside the table?")
    if process.returncode == 1 and "ModuleNotFoundError" not in complaint:
        raise Malformed(f"this cannot be read as a workbook ({printable(complaint[:200])})")
    raise StampsyncError(f"the reader of workbooks ended with code {process.returncode}: {printable(complaint[:200])}")
