"""Which files a feed expects on each date."""

import datetime as dt
import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property

import msgspec
import xxhash

from stampsync.plugin import ConfigError
from stampsync.plugin.templates import template_parts
from stampsync.rules.patterns import HOUR, Pattern, folded

MOST_EXPECTED = 1_000_000
Key = tuple[str, ...]
"""One expected file: its value of each field, and in an hourly feed then its hour."""
Span = tuple[dt.date | None, dt.date | None]
"""A row's `from` and `until`, which both count."""
Row = tuple[Key, Span]
ALWAYS: Span = (None, None)


class Roster:
    """With no `rows`, every combination of the fields' values is expected; with no fields either, one file is."""

    def __init__(
        self, values: Mapping[str, Sequence[str]], rows: Sequence[Row] | None = None, *, hourly: bool = False
    ) -> None:
        self.fields, self.is_hourly, self._rows = list(values), hourly, rows
        self._spellings = {field: {folded(value): value for value in values[field]} for field in values}
        entries = math.prod(map(len, self._spellings.values())) if rows is None else len(rows)
        self.size = entries * (24 if hourly else 1)
        if self.size > MOST_EXPECTED:
            raise ConfigError(f"that is {self.size:,} files a day; the limit is {MOST_EXPECTED:,}")

    @classmethod
    def of_rows(cls, fields: Sequence[str], rows: Sequence[Row], *, hourly: bool) -> "Roster":
        values = {field: [key[place] for key, _ in rows] for place, field in enumerate(fields)}
        return cls(values, rows, hourly=hourly)

    @classmethod
    def of_text(cls, text: str) -> "Roster":
        values, rows, hourly = msgspec.json.decode(text, type=tuple[dict[str, list[str]], list[Row] | None, bool])
        return cls(values, rows, hourly=hourly)

    @cached_property
    def text(self) -> str:
        """As the ledger keeps it."""
        values = {field: list(self.values(field)) for field in self.fields}
        return msgspec.json.encode([values, self._rows, self.is_hourly]).decode()

    @cached_property
    def digest(self) -> str:
        return xxhash.xxh128_hexdigest(self.text.encode())

    def __iter__(self) -> Iterator[Key]:
        """Yield each entry, whatever its dates, and with no hour."""
        return itertools.product(*map(self.values, self.fields)) if self._rows is None else iter(self._spans)

    def keys(self, first: dt.date, last: dt.date, hours: Sequence[int] = ()) -> list[Key]:
        """List the files that are expected for a period: those of each entry that is on the roster for part of it."""
        if self._rows is None:
            entries = list(self)
        else:
            entries = [key for key, spans in self._spans.items() if _overlap(spans, first, last)]
        return [(*key, f"{hour:02}") for key in entries for hour in hours] if self.is_hourly else entries

    def expects(self, fields: Mapping[str, str], first: dt.date, last: dt.date) -> bool:
        if self._rows is None:
            return self.has(fields)
        return _overlap(self._spans.get(self.key(fields)[: len(self.fields)], ()), first, last)

    def keeping(self, past: "Roster") -> "Roster":
        """Give the roster of a period that was checked against `past`: only `from` and `until` overrule that."""
        if sorted(past.fields) != sorted(self.fields):
            return self
        kept = {self.key(past.named(key))[: len(self.fields)]: spans for key, spans in past._spans.items()}
        for key, spans in self._spans.items():
            if ALWAYS not in spans:
                kept[key] = spans if key in kept else [span for span in spans if span[0]]
        rows = [(key, span) for key, spans in kept.items() for span in spans]
        return Roster.of_rows(self.fields, rows, hourly=self.is_hourly)

    def respell(self, fields: Mapping[str, str]) -> dict[str, str]:
        """Give captured values the letter case that the config uses."""
        known = self._spellings
        return {
            field: known[field].get(folded(value), value) if field in known else value
            for field, value in fields.items()
        }

    def key(self, fields: Mapping[str, str]) -> Key:
        key = []
        for field, spellings in self._spellings.items():
            value = fields.get(field, "")
            key.append(spellings.get(folded(value), value))
        return (*key, fields.get(HOUR, "")) if self.is_hourly else tuple(key)

    def respelt(self, key: Key) -> Key:
        """Give a stored key as it is spelt now. One from before the fields were changed stays as it is."""
        return self.key(self.captured(key)) if len(key) == len(self.fields) + self.is_hourly else key

    def values(self, field: str) -> Collection[str]:
        return self._spellings.get(field, {}).values()

    def has(self, fields: Mapping[str, str]) -> bool:
        return all(folded(fields.get(field, "")) in spellings for field, spellings in self._spellings.items())

    def named(self, key: Key) -> dict[str, str]:
        return dict(zip(self.fields, key, strict=False))

    def captured(self, key: Key) -> dict[str, str]:
        """Give the fields that the expected file would have."""
        return dict(zip([*self.fields, HOUR], key, strict=False))

    def hour(self, key: Key) -> int | None:
        return int(key[-1]) if self.is_hourly else None

    def words(self, key: Key) -> Key:
        """Give a key as people read and type it."""
        return (*key[:-1], f"{key[-1]}:00") if self.is_hourly else key

    @cached_property
    def _spans(self) -> dict[Key, Sequence[Span]]:
        if self._rows is None:
            return dict.fromkeys(self, (ALWAYS,))
        spans: dict[Key, Sequence[Span]] = {}
        spellings = list(self._spellings.values())
        for written, span in self._rows:
            key = tuple(map(dict.__getitem__, spellings, map(folded, written)))
            spans[key] = (*spans.get(key, ()), span)
        return spans


def _overlap(spans: Sequence[Span], first: dt.date, last: dt.date) -> bool:
    return ALWAYS in spans or any((start or last) <= last and first <= (end or first) for start, end in spans)


def example_path(pattern: Pattern, date: object, fields: Mapping[str, str]) -> str:
    """Fill a pattern in, leaving its wildcards."""
    if pattern.is_hourly and isinstance(date, dt.date) and fields.get(HOUR):
        date = dt.datetime.combine(date, dt.time(int(fields[HOUR])))
    return "".join(
        literal + (_spelt(date, form) if field == "date" else fields.get(field, "*") if field else "")
        for literal, field, form in template_parts(pattern.text.removeprefix("./").lstrip("/"))
    )


def _spelt(date: object, form: str) -> str:
    return format(date, form or "%Y-%m-%d")
