"""Reads a whole column that has one plain spelling, as a program's export does, without Python for each value.

Each function gives None unless it is sure of every value. The column is then read value by value.
"""

import contextlib
import re
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

_DATE_PARTS = {"%Y": r"(?P<year>[12]\d{3})", "%m": r"(?P<month>\d\d?)", "%d": r"(?P<day>\d\d?)", ".": r"\."}
_MINUTES, _SECONDS = r"\d\d:\d\d", r":[0-5]\d"
_ANY_CLOCK = rf"[T ]{_MINUTES}(?:{_SECONDS}(?:\.\d{{1,6}})?)?(?:Z|[-+]\d\d(?::?\d\d)?)?|"


def integers(values: pa.StringArray) -> pa.StringArray | None:
    return values if _all_match(values, r"0|-?[1-9]\d{0,17}") else None


def numbers(values: pa.StringArray, mark: str | None, delimiter: str, is_float: bool) -> pa.StringArray | None:
    """With a point as their decimal mark. A decimal has few enough digits for every database."""
    for tried in mark or ".,":
        pattern = rf"(?:0|[1-9]\d{{0,8}})(?:[{tried}]\d{{1,6}})?"
        if is_float:  # a smaller one is written with an exponent
            pattern += rf"|[1-9]\d{{0,17}}(?:[{tried}]\d+)?|0[{tried}]0{{0,5}}[1-9]\d*"
        if _all_match(values, f"-?(?:{pattern})"):
            if not (mark or (tried, delimiter) == (".", ",") or _prove_mark(values, tried)):
                return None
            return values if tried == "." else pc.replace_substring(values, ",", ".")
    return None


def iso_times(values: pa.StringArray, with_clock: bool) -> pa.StringArray | None:
    if _all_match(values, r"[12]\d{3}-\d\d-\d\d" + f" {_MINUTES}{_SECONDS}" * with_clock):
        return values if _parsed(pc.if_else(pc.equal(values, ""), None, values)) is not None else None
    return None


def times(
    values: pa.StringArray, form: str | None, orders: Callable[[], set[str]]
) -> tuple[pa.StringArray, pa.TimestampArray] | None:
    """The dates as they were written, and the times, which are in UTC if they had offsets. No value may be empty."""
    if (pattern := _pattern(form) if form else _guessed_pattern(values[0].as_py(), orders)) is None:
        return None
    parts = pc.extract_regex(values, rf"\A{pattern}\z")
    if parts.null_count:
        return None
    year, month, day = (pc.ascii_lpad(parts.field(name), 2, "0") for name in ("year", "month", "day"))
    dates = pc.binary_join_element_wise(year, month, day, "-")
    parsed = _parsed(pc.binary_join_element_wise(dates, parts.field("clock"), ""))
    return None if parsed is None else (dates, parsed)


def _all_match(values: pa.StringArray, pattern: str) -> bool:
    """An empty value does."""
    return not pc.match_substring_regex(values, rf"\A(?:{pattern})?\z").false_count


def _prove_mark(values: pa.StringArray, mark: str) -> bool:
    """In `1,234` it may mark thousands, unless another value shows that it does not."""
    doubtful = pc.match_substring_regex(values, rf"\A-?[1-9]\d{{0,2}}[{mark}]\d{{3}}\z").true_count
    return bool(not doubtful or doubtful < pc.match_substring(values, mark).true_count)


def _pattern(form: str) -> str | None:
    if not (found := re.fullmatch(r"(%[dmY][-/.]?%[dmY][-/.]?%[dmY])(?:([T ])%H:%M(:%S)?)?", form)):
        return None
    clock = found[2] + _MINUTES + _SECONDS * bool(found[3]) if found[2] else ""
    return f"{_date_pattern(found[1])}(?P<clock>{clock})"


def _guessed_pattern(first: str, orders: Callable[[], set[str]]) -> str | None:
    if found := re.match(r"\d{4}([-/.])", first):
        parts = ["%Y", "%m", "%d"]
    elif (found := re.match(r"\d\d?([-/.])\d\d?\1\d{4}", first)) and len(known := orders()) == 1:
        parts = ["%d", "%m", "%Y"] if "day" in known else ["%m", "%d", "%Y"]
    else:
        return None
    return f"{_date_pattern(found[1].join(parts))}(?P<clock>{_ANY_CLOCK})"


def _date_pattern(form: str) -> str:
    return re.sub(r"%.|\.", lambda part: _DATE_PARTS[part[0]], form)


def _parsed(texts: pa.StringArray) -> pa.TimestampArray | None:
    """Arrow refuses the 30th of February, and a column in which only some times have offsets."""
    first = texts[0].as_py() if len(texts) else None
    with contextlib.suppress(pa.ArrowInvalid):
        return texts.cast(pa.timestamp("us", "UTC" if re.search("[-+Z]", (first or "")[10:]) else None))
    return None
