"""The status as one page that needs nothing else.

The summary, calendar and charts are plain HTML and SVG, because mail programs run no scripts. The grid is drawn by
`page.js` from compressed data: as markup, a large roster would be too big to mail.
"""

import base64
import gzip
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from stampsync.engine.attendance import STATES, Day
from stampsync.engine.records import Records
from stampsync.engine.status import FeedStatus
from stampsync.ledger.history import Search
from stampsync.plugin import ConfigError, counted, explain, printable, to_json
from stampsync.report import charts
from stampsync.report import status as words
from stampsync.report.text import nearby, tell_size, tell_time

MOST_FILES = 100_000
"""Of one feed, whose names and checksums the page holds; the latest dates go first."""
_HERE = Path(__file__).parent


def save_page(path: Path, records: Records, statuses: Sequence[FeedStatus]) -> None:
    page = _render(records, statuses).encode()
    try:
        _check_replaceable(path)
        path.write_bytes(page)
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {explain(error)}") from None


def _check_replaceable(path: Path) -> None:
    """A slip such as `status --html landing/sales.csv` must not cost anyone a file."""
    if path.is_file() and os.path.getsize(path) and path.suffix.lower() not in (".html", ".htm"):
        with path.open("rb") as file:
            if not file.read(15).startswith(b"<!doctype html>"):
                raise ConfigError(f"{path} exists and is not a page; give --html another name")


def _render(records: Records, statuses: Sequence[FeedStatus]) -> str:
    style, script, template = ((_HERE / f"page.{end}").read_text(encoding="utf-8") for end in ("css", "js", "html"))
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"printable": printable, "nearby": nearby, "size": tell_size, "counted": counted}
    return environment.from_string(template).render(
        statuses=statuses,
        made=f"{records.config.calendar.local(records.now):%Y-%m-%d %H:%M %Z}",
        style=style,
        script=script,
        fingerprint=lambda text: base64.b64encode(hashlib.sha256(text.encode()).digest()).decode(),
        packed=lambda status: base64.b64encode(gzip.compress(to_json(_grid(records, status)), 6, mtime=0)).decode(),
        heat=_heat,
        states=STATES,
        words=words,
        charts=charts,
    )


def _heat(status: FeedStatus, day: Day) -> tuple[str, int, str]:
    """Give a date's worst state, its depth of colour from 1 to 3, and the few characters that say the same."""
    if not day.states:
        most = max(other.files for other in status.days)
        return ("on_time", 1 + 2 * day.files // most, f"{day.files:,}") if day.files else ("day_off", 1, "0")
    state, count = next(iter(day.counts.items()))
    if state in ("on_time", "day_off"):
        return state, 1, ""
    share = count / len(day.states)
    return state, 1 + (share > 0.1) + (share > 0.5), f"{count:,}" if len(day.states) > 1 else ""


def _grid(records: Records, status: FeedStatus) -> dict[str, Any]:
    """Like values are kept side by side, which compresses far better than an object for each file."""
    days, room = [], MOST_FILES
    for day in reversed(status.days):
        room -= day.files
        days.append(
            {
                "date": day.date,
                "deadline": tell_time(status.feed.calendar, day.deadline),
                "states": "".join(words.MARKS[state] for state in day.states),
                "reasons": {str(place): printable(reason) for place, reason in day.reasons.items()},
                "files": _files(records, status, day) if room >= 0 else None,
            }
        )
    return {
        "labels": list(map(printable, status.labels)),
        "order": status.worst_first(),
        "states": {mark: state for state, mark in words.MARKS.items()},
        "days": days[::-1],
    }


def _files(records: Records, status: FeedStatus, day: Day) -> dict[str, list[Any]]:
    arrivals = list(records.history.arrivals(Search(status.routes, (day.date, day.date))))
    calendar = status.feed.calendar
    return {
        "place": [status.attendance.place_of(one.fields) for one in arrivals],
        "path": [printable(one.path or one.source) for one in arrivals],
        "outcome": [one.outcome for one in arrivals],
        "time": [tell_time(calendar, one.time) for one in arrivals],
        "size": [one.size for one in arrivals],
        "checksum": [one.checksum for one in arrivals],
    }
