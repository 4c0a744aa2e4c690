"""Turns a typed column's values into the one spelling that every database and Arrow read alike."""

import datetime as dt
import math
import re
import unicodedata
from collections.abc import Callable, Collection
from decimal import Decimal
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from stampsync.plugin import printable
from stampsync_tables import bulk
from stampsync_tables.options import TIME_TYPES
from stampsync_tables.spellings import day_order, number_readings, read_boolean, read_number, read_time, split_currency

DIGITS, PLACES = 38, 10
"""The size of a `decimal`."""
MANY_TIMES = 30
"""Fewer distinct ones are read sooner one by one."""


class BadValue(Exception):
    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


class Column(NamedTuple):
    name: str
    type: str = "text"
    """One of the names in `types`, or `other` for a type whose values only the database can judge."""
    format: str | None = None
    places: int | None = PLACES
    """How many decimals may follow the point. None leaves that to the table."""
    significant: int | None = None
    """How many digits the database keeps, if it would drop the rest without a word."""


class Habits(NamedTuple):
    """What is known about how one file's values are written."""

    zone: dt.tzinfo | None
    """None is the machine's."""
    decimal_mark: str | None
    delimiter: str
    nulls: Collection[str]
    day_orders: Callable[[Column], set[str]]
    """Each `day_order` that the column has, anywhere in the file."""
    currencies: dict[str, str]
    """By column: the first currency sign that was met."""


def standardize(values: pa.StringArray, column: Column, habits: Habits) -> pa.StringArray:
    """Text stays as typed. In any other column an empty value is null."""
    if column.type == "text":
        return values
    if habits.nulls:
        values = pc.if_else(pc.is_in(pc.utf8_trim_whitespace(values), pa.array(habits.nulls)), "", values)
    if (plain := _plain(values, column, habits)) is not None:
        return pc.if_else(pc.equal(plain, ""), None, plain)
    encoded = pc.if_else(pc.equal(values, ""), None, values).dictionary_encode()
    if column.type in TIME_TYPES and (times := _plain_times(encoded.dictionary, column, habits)) is not None:
        return times.take(encoded.indices)
    distinct: list[str] = encoded.dictionary.to_pylist()
    if column.type == "other":
        return encoded.dictionary.take(encoded.indices)
    texts = [unicodedata.normalize("NFKC", text).strip() for text in distinct]
    likely_mark = _likely_mark(texts, column, habits) if column.type in ("integer", "decimal", "float") else None
    results = []
    for original, text in zip(distinct, texts, strict=True):
        try:
            results.append(_standard(text, column, habits, likely_mark) if text else None)
        except (ValueError, OverflowError) as error:
            problem = f"column '{printable(column.name)}': '{printable(original[:60])}' {error}"
            raise BadValue(pc.index(values, original).as_py(), problem) from None
    return pa.array(results, pa.string()).take(encoded.indices)


def standardize_one(text: str, column: Column, zone: dt.tzinfo | None) -> str | None:
    """For the value of an added column, which owes nothing to the habits of the file."""
    if column.type == "text" or (column.type == "integer" and re.fullmatch(r"[1-9][0-9]{0,17}", text)):
        return text
    result: str | None = standardize(pa.array([text]), column, Habits(zone, None, ",", (), lambda _: set(), {}))[
        0
    ].as_py()
    return result


def day_orders(values: pa.StringArray) -> set[str]:
    dates = pc.utf8_slice_codeunits(pc.utf8_trim_whitespace(values), 0, 10).unique()
    return set(filter(None, map(day_order, dates.to_pylist())))


def _plain(values: pa.StringArray, column: Column, habits: Habits) -> pa.StringArray | None:
    if column.type == "integer":
        return bulk.integers(values)
    if column.type in ("decimal", "float"):
        return bulk.numbers(values, habits.decimal_mark, habits.delimiter, column.type == "float")
    if column.type in ("date", "timestamp") and column.format is None:
        return bulk.iso_times(values, column.type == "timestamp")
    return None


def _plain_times(distinct: pa.StringArray, column: Column, habits: Habits) -> pa.StringArray | None:
    if len(distinct) < MANY_TIMES or not (
        found := bulk.times(distinct, column.format, lambda: habits.day_orders(column))
    ):
        return None
    dates, times = found
    if column.type == "date":
        return dates
    naive = times.cast(pa.timestamp("us"))
    if bool(times.type.tz) == (column.type == "timestamptz"):
        texts = pc.replace_substring(naive.cast(pa.string()), ".000000", "")
        return pc.binary_join_element_wise(texts, "+00:00", "") if times.type.tz else texts
    # Arrow has its own rules for zones, which need not be Python's.
    zone = dt.UTC if times.type.tz else None
    return pa.array([_standard_time(time.replace(tzinfo=zone), column, habits) for time in naive.to_pylist()])


def _likely_mark(texts: list[str], column: Column, habits: Habits) -> str | None:
    """The decimal mark by which to read `1,234` and `1.234`, if the file gives it away."""
    if habits.decimal_mark:
        return habits.decimal_mark
    proven = {next(iter(readings)) for readings in map(number_readings, texts) if len(readings) == 1}
    if proven:
        return proven.pop() if len(proven) == 1 else None
    # Where commas part the fields, a point is a decimal point. A comma in a number may still be either.
    plain = column.type == "integer" or not any("," in text for text in texts)
    return "." if habits.delimiter == "," and plain else None


def _standard(text: str, column: Column, habits: Habits, mark: str | None) -> str:
    if column.type == "boolean":
        return read_boolean(text)
    if column.type in ("integer", "decimal", "float"):
        sign = split_currency(text)[1]
        if sign and (first := habits.currencies.setdefault(column.name, sign)) != sign:
            raise ValueError(f"is not in {first}, as other values are; a number would lose that, so keep it as text")
        return _standard_number(read_number(text, mark), column)
    return _standard_time(read_time(text, column.format, lambda: habits.day_orders(column)), column, habits)


def _standard_time(time: dt.datetime, column: Column, habits: Habits) -> str:
    if column.type == "date":
        return time.date().isoformat()
    if column.type == "timestamp":
        return (time.astimezone(habits.zone) if time.tzinfo else time).replace(tzinfo=None).isoformat(" ")
    return time.replace(tzinfo=time.tzinfo or habits.zone).astimezone(dt.UTC).isoformat(" ")


def _standard_number(number: Decimal, column: Column) -> str:
    if column.type == "integer":
        if number != int(number) or not -(2**63) <= number < 2**63:
            raise ValueError("is not a whole number that fits in 64 bits")
        return str(int(number))
    if column.type == "float":
        if math.isinf(float(number)):
            raise ValueError("is too large for a float")
        return str(number)
    whole, _, fraction = f"{number.copy_abs():f}".partition(".")
    if column.places is not None and (len(fraction.rstrip("0")) > column.places or len(whole) > DIGITS - column.places):
        raise ValueError(f"has over {DIGITS - column.places} digits or {column.places} decimals; use float or text")
    if column.significant is not None and len((whole + fraction).strip("0")) > column.significant:
        raise ValueError(f"has more than the {column.significant} digits that this database keeps; use float or text")
    return f"{'-' if number.is_signed() else ''}{whole}.{fraction[: column.places]}".removesuffix(".")
