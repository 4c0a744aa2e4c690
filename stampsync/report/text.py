"""What the read-only commands share when they print."""

import os
import sys
from collections.abc import Iterable
from functools import cache

from stampsync.plugin import printable
from stampsync.rules.calendars import Calendar


def tell_time(calendar: Calendar, moment: float, *, seconds: bool = False) -> str:
    return calendar.local(moment).isoformat(" ")[: 19 if seconds else 16]


def nearby(location: str) -> str:
    """Make a location safe to print, and relative if it is under the working folder."""
    return printable(location.removeprefix(_here()))


def write(pieces: Iterable[str | bytes], end: bytes = b"\n") -> int:
    """Print to stdout, and say how many pieces there were."""
    count, encoding = 0, sys.stdout.encoding
    # A buffer of our own, since PYTHONUNBUFFERED would cost a system call for each line.
    with open(sys.stdout.fileno(), "wb", closefd=False) as out:
        for piece in pieces:
            out.write((piece if isinstance(piece, bytes) else piece.encode(encoding, "backslashreplace")) + end)
            count += 1
    return count


@cache
def _here() -> str:
    return f"{os.getcwd()}/"
