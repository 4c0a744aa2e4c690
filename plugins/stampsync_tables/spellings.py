"""Numbers and dates as people type them. Each function raises ValueError with the rest of a sentence."""

import datetime as dt
import re
from collections.abc import Callable
from decimal import Decimal

MONTHS = "january february march april may june july august september october november december"
BOOLEANS = dict.fromkeys(["1", "t", "true", "y", "yes"], "1") | dict.fromkeys(["0", "f", "false", "n", "no"], "0")

_NUMBERS = {
    mark: re.compile(
        rf"(?P<whole>\d*|[1-9]\d{{0,2}}(?:[{other} '\u2019]\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}})"
        rf"(?:[{mark}](?P<fraction>\d*))?(?P<power>[eE][-+]?\d{{1,3}})?"
    )
    for mark, other in (".,", ",.")
}
_CURRENCY = re.compile(r"(?P<before>[-+(]?) ?(?P<sign>[A-Z]{0,2}\$|[£¥\u20a0-\u20c0]) ?(?P<after>.*)")
_CURRENCY_LAST = re.compile(r"(?P<before>.*?) ?(?P<sign>[$£¥\u20a0-\u20c0])(?P<after>[-)]?)")
_DAY_AND_MONTH = r"(\d\d?)([-/.])(\d\d?)\2(\d{4})"
_TIME = re.compile(
    r"[T, ] *(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d{1,9}))?)? ?([AP]M)? ?(Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)?$", re.IGNORECASE
)


def split_currency(text: str) -> tuple[str, str | None]:
    """An amount without its currency sign, and that sign."""
    found = _CURRENCY.fullmatch(text) or _CURRENCY_LAST.fullmatch(text)
    return (found["before"] + found["after"], found["sign"]) if found else (text, None)


def number_readings(text: str) -> dict[str, Decimal]:
    """What a number is if the decimal mark is a point, and if it is a comma. Most can only be read one way."""
    text, _ = split_currency(text.strip().replace("\u2212", "-"))
    negative = re.fullmatch(r"-(.+)|(.+)-|\((.+)\)", text)
    digits = negative[negative.lastindex or 0] if negative else text.removeprefix("+")
    readings = {}
    for mark, pattern in _NUMBERS.items():
        found = pattern.fullmatch(digits)
        if found and (found["whole"] or found["fraction"]) and mark not in found["whole"]:
            if found["power"] and not re.fullmatch(r"\d*", found["whole"]):
                continue  # nobody groups the digits before an exponent
            whole = re.sub(r"\D", "", found["whole"])
            readings[mark] = Decimal(
                f"{'-' if negative else ''}{whole}.{found['fraction'] or ''}{found['power'] or ''}"
            )
    return readings


def read_number(text: str, mark: str | None) -> Decimal:
    readings = number_readings(text)
    if not readings:
        advice = "" if re.search(r"\d", text) else "; if it stands for no value, list it in `nulls`"
        raise ValueError(f"is not a number{advice}")
    if mark is None and len(set(readings.values())) > 1:
        raise ValueError(f'could be {readings["."]} or {readings[","]}; set `decimal_mark` to "." or ","')
    if mark is not None and mark not in readings:
        raise ValueError(f"is not a number with '{mark}' as its decimal mark")
    return readings[mark or next(iter(readings))]


def read_boolean(text: str) -> str:
    if text.lower() not in BOOLEANS:
        raise ValueError("is not true or false, yes or no, 1 or 0")
    return BOOLEANS[text.lower()]


def day_order(text: str) -> str | None:
    """Which comes first, if this date can only be read one way: `day` or `month`."""
    found = re.match(_DAY_AND_MONTH, text.strip())
    if not found or (int(found[1]) > 12) == (int(found[3]) > 12):
        return None
    return "day" if int(found[1]) > 12 else "month"


def read_time(text: str, form: str | None, orders: Callable[[], set[str]]) -> dt.datetime:
    """A date, with its time and offset if it has them. The ISO form is understood whatever the format.

    `orders` gives each `day_order` that its column has.
    """
    if form is not None:
        try:
            return dt.datetime.strptime(text, form)  # noqa: DTZ007
        except ValueError:
            if not re.match(r"\d{4}-\d\d-\d\d", text):
                raise ValueError(f"does not fit the format {form}") from None
    clock = _TIME.search(text)
    year, month, day = _date_parts(text[: clock.start()] if clock else text, orders)
    try:
        return dt.datetime.fromisoformat(f"{year:04}-{month:02}-{day:02}{_iso_time(clock) if clock else ''}")
    except ValueError:
        raise ValueError("is not a date and time that exists") from None


def _iso_time(clock: re.Match[str]) -> str:
    hour, minute, second, fraction, half, zone = clock.groups("")
    if half and int(hour) > 12:
        raise ValueError
    hours = int(hour) % 12 + 12 * (half.upper() == "PM") if half else int(hour)
    return f"T{hours:02}:{minute}:{second or '00'}.{fraction or 0}{'Z' if zone.isalpha() else zone}"


def _date_parts(text: str, orders: Callable[[], set[str]]) -> tuple[int, int, int]:
    if found := re.fullmatch(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)|((?:19|20)\d\d)(\d\d)(\d\d)", text):
        year, month, day = map(int, filter(None, found.groups()))
        return year, month, day
    if found := re.fullmatch(_DAY_AND_MONTH, text):
        first, second, year = int(found[1]), int(found[3]), int(found[4])
        if first != second and max(first, second) <= 12:
            if len(known := orders()) == 1:
                return (year, second, first) if "day" in known else (year, first, second)
            day_first, month_first = (form.replace("/", found[2]) for form in ("%d/%m/%Y", "%m/%d/%Y"))
            raise ValueError(
                f'could be day or month first; give the column "{day_first}" or "{month_first}" in `formats`'
            )
        return year, min(first, second), max(first, second)
    words = re.split(r"[-/., ]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text.lower()))
    digits = sorted(filter(str.isdecimal, words), key=len)
    names = [word for word in words if len(word) >= 3]
    months = [number for number, month in enumerate(MONTHS.split(), 1) if any(map(month.startswith, names))]
    if len(words) == 3 and len(months) == 1 and len(digits) == 2 and len(digits[0]) <= 2 and len(digits[1]) == 4:
        return int(digits[1]), months[0], int(digits[0])
    raise ValueError("is not a date with a four-digit year; give the column its format in `formats`")
