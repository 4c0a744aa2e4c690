"""What a run reports: one event for each outcome, and a summary at the end."""

import datetime as dt
import os
from typing import Literal, get_args

import msgspec

from stampsync.plugin.text import counted, printable, valid_unicode

EventName = Literal[
    "delivered",
    "duplicate",
    "unchanged",
    "waiting",
    "rejected",
    "failed",
    "missing",
    "pending",
    "late",
    "step",
    "parked",
    "unusual",
]


class Event(msgspec.Struct, omit_defaults=True, gc=False):
    """One outcome. Fields that do not apply are None, and are left out of JSON."""

    event: EventName
    run: str
    feed: str
    date: dt.date | None = None
    source: str | None = None
    destination: str | None = None
    size: int | None = None
    checksum: str | None = None
    fields: dict[str, str] | None = None
    reason: str | None = None
    step: str | None = None
    rows_read: int | None = None
    rows_written: int | None = None
    dry_run: bool = False
    hour: int | None = None

    def describe(self) -> str:
        """Say it in one line that is safe to print."""
        if self.event in ("missing", "pending", "late"):
            who = " ".join(self.fields.values()) if self.fields else self.feed
            line = f"{who} {'arrived late' if self.event == 'late' else self.event} for {self.date}"
            line += "" if self.hour is None else f" {self.hour:02}:00"
        elif self.event == "step":
            line = f"{self.step} ran for {self.date}"
            if self.rows_read is not None:
                line += f": {counted(self.rows_read, 'row')} read, {self.rows_written or 0:,} written"
        else:
            verb = "would deliver" if self.dry_run and self.event == "delivered" else self.event
            subject = self.source or (f"for {self.date}" if self.date else f"in feed {self.feed}")
            line = " ".join(filter(None, (verb, self.step, subject)))
        if self.destination:
            line += f" -> {self.destination}"
        return printable(f"{line}: {self.reason}" if self.reason else line)


class Summary(msgspec.Struct, omit_defaults=True):
    """How many events of each name a run gave."""

    event: Literal["summary"]
    run: str
    delivered: int
    duplicate: int
    unchanged: int
    waiting: int
    rejected: int
    failed: int
    missing: int
    pending: int
    late: int = 0
    step: int = 0
    parked: int = 0
    dry_run: bool = False
    unusual: int = 0

    @property
    def counts(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in get_args(EventName)}


def to_json(value: object) -> bytes:
    r"""Encode as JSON that every parser accepts.

    Bytes of a name that are not UTF-8 are spelt `\xe9`; a key ending in `_hex` then holds the exact name.
    """
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return msgspec.json.encode(_spelt_out(msgspec.to_builtins(value)))


def _spelt_out(value: object) -> object:
    if isinstance(value, str):
        return valid_unicode(value)
    if isinstance(value, list | tuple):
        return [_spelt_out(item) for item in value]
    if isinstance(value, dict):
        exact = {
            f"{key}_hex": os.fsencode(value[key]).hex()
            for key in ("source", "destination", "name", "path")
            if isinstance(value.get(key), str) and valid_unicode(value[key]) != value[key]
        }
        return {_spelt_out(key): _spelt_out(item) for key, item in value.items()} | exact
    return value
