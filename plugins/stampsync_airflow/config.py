"""The two things that are read from a config here. Neither needs its secrets, which a Dag processor may lack."""

import contextlib
import datetime as dt
import os
import tomllib
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowFailException


def feed_names(config: str) -> list[str]:
    feeds = _read(config).get("feed")
    names = [isinstance(feed, dict) and feed.get("name") for feed in feeds] if isinstance(feeds, list) else []
    if not names or not all(isinstance(name, str) for name in names):  # A Dag with no tasks would succeed.
        raise AirflowFailException(f"{config}: it needs a [[feed]] with a name for each feed")
    return [os.path.expandvars(str(name)) for name in names]


def date_of_run(context: Context, config: str, given: str | None, days_back: int) -> str:
    """Give the same date on every try: one that followed the clock would change in a retry after midnight."""
    if given is None:
        run = context["dag_run"]
        date: dt.date = (run.logical_date or run.run_after).astimezone(_zone(config)).date()
    else:
        try:
            date = dt.date.fromisoformat(str(given))
        except ValueError:
            raise AirflowFailException(f"date: {given!r} is not a date such as 2024-01-15") from None
    return str(date - dt.timedelta(days=days_back))


def _zone(config: str) -> dt.tzinfo | None:
    """None is the machine's."""
    if not (name := os.path.expandvars(str(_read(config).get("timezone", "")))):
        return None
    with contextlib.suppress(KeyError, OSError, ValueError):
        return ZoneInfo(name)
    for zone in available_timezones():
        if zone.lower() == name.lower():
            return ZoneInfo(zone)
    raise AirflowFailException(f"{config}: timezone: there is no zone {name!r}")


def _read(config: str) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(config).expanduser().read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise AirflowFailException(f"{config}: cannot read it: {error.strerror}") from None
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise AirflowFailException(f"{config}: it is not valid TOML: {error}") from None
