"""Single settings, from the way that people write them."""

import contextlib
import datetime as dt
import re
from collections.abc import Container, Iterator, Mapping
from typing import Any

from stampsync.plugin import ConfigError, parse_duration, suggest
from stampsync.rules.calendars import WEEKDAYS, Calendar, DueOn, Every
from stampsync.rules.dates import parse_date


@contextlib.contextmanager
def within(place: str) -> Iterator[None]:
    """Say where a mistake is."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{place}: {error}") from None


def listed(value: str | list[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else value or []


def parse_zone(name: str) -> dt.tzinfo:
    import zoneinfo

    try:
        return zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        zones = {zone.lower(): zone for zone in zoneinfo.available_timezones()}
    if name.lower() in zones:
        return zoneinfo.ZoneInfo(zones[name.lower()])
    hint = suggest(name, zones.values())
    raise ConfigError(f"there is no zone '{name}'; {hint if hint.endswith('?') else 'write one like America/Chicago'}")


def parse_moment(value: object, zone: dt.tzinfo | None, now: float) -> dt.datetime | dt.timedelta:
    """Read an instant, which is in `zone` unless it says otherwise, or an age."""
    if isinstance(value, str):
        if re.fullmatch(r"(\d[\d.]*\s*[a-zA-Z]+\s*)+", value) and not re.match(r"\d{8}T", value):
            return dt.timedelta(seconds=min(parse_duration(value), now))
        try:
            value = dt.datetime.fromisoformat(value.strip().replace("/", "-"))
        except ValueError:
            value = parse_date(str(value), Calendar(zone).today(now))
    if not isinstance(value, dt.date) or not 1900 <= value.year <= 2999:
        raise ConfigError(f"'{value}' is not a time such as 2024-01-15T06:00:00Z, or an age such as \"30d\"")
    moment = value if isinstance(value, dt.datetime) else dt.datetime.combine(value, dt.time())
    return moment if moment.tzinfo else moment.replace(tzinfo=zone).astimezone(zone)


def parse_time(value: object) -> dt.time:
    if isinstance(value, dt.time):
        return value
    found = re.fullmatch(r"(\d\d?)(?:[:.]([0-5]\d)(?::([0-5]\d))?)?\s*(am|pm)?", str(value).strip().lower())
    if not found or not (found[2] or found[4]) or int(found[1]) > (12 if found[4] else 23):
        raise ConfigError(f"'{value}' is not a time of day such as \"06:00\"")
    hour = int(found[1]) % 12 + 12 * (found[4] == "pm") if found[4] else int(found[1])
    return dt.time(hour, int(found[2] or 0), int(found[3] or 0))


def parse_mode(text: str) -> int:
    if not re.fullmatch(r"(?:0o?)?[4-7][0-7]{2}", text):
        raise ConfigError(f"'{text}' is not a mode such as \"0640\": three octal digits, readable by its owner")
    return int(text, 8)


def parse_weekday(word: str) -> int:
    for number, day in enumerate(WEEKDAYS):
        if len(word) >= 2 and day.startswith(word.lower()):
            return number
    raise ConfigError(f"'{word}' is not a day; {suggest(word, [day[:3] for day in WEEKDAYS])}")


def parse_due_on(value: str | int, every: Every) -> DueOn:
    word = re.sub(r"[\s-]+", "_", str(value).strip().lower())
    if every not in ("week", "month"):
        raise ConfigError('it needs every = "week" or "month"')
    if word in ("first_workday", "last_workday"):
        return "first_workday" if word == "first_workday" else "last_workday"
    if word == "last":
        return 31
    if every == "week":
        return parse_weekday(word) + 1
    if not (re.fullmatch("[0-9]{1,2}", word) and 1 <= int(word) <= 31):
        raise ConfigError(f'\'{value}\' is not a day from 1 to 31, "first_workday" or "last_workday"')
    return int(word)


def parse_holiday(value: object) -> Container[dt.date]:
    """Read a date, a country such as `US`, or a region such as `DE-BY`."""
    if isinstance(value, dt.date):
        return {dt.date(value.year, value.month, value.day)}
    if str(value)[:1].isdigit():
        return {parse_date(str(value), dt.date.min)}
    import holidays

    country, _, region = str(value).upper().partition("-")
    try:
        return holidays.country_holidays(country, subdiv=region or None)
    except NotImplementedError:
        raise ConfigError(f"'{value}' is not a date, a country such as US, or a region such as DE-BY") from None


def parse_expected(table: Mapping[str, Any]) -> dict[str, list[str]]:
    expected = {}
    for field, given in table.items():
        values = given if isinstance(given, list) else [given]
        if not values or not all(type(value) in (str, int) and str(value).strip() for value in values):
            raise ConfigError(f'{field} needs a list of values, such as ["ST001", "ST002"]')
        expected[field] = [str(value).strip() for value in values]
        if any("/" in value for value in expected[field]):
            raise ConfigError(f"{field}: a field cannot hold a '/'")
    return expected
