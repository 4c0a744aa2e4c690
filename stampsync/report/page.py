"""The status as one page that needs nothing else.

The summary, calendar and charts are plain HTML and SVG, because mail programs run no scripts. The grid is drawn by
`page.js` from compressed data: as markup, a large roster would be too big to mail.
"""

import base64
import datetime as dt
import gzip
import hashlib
from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from pathlib import Path

import jinja2

from stampsync.config import Choice
from stampsync.ledger.history import Search
from stampsync.plugin import ConfigError, counted, explain, printable, to_json
from stampsync.query.context import Query
from stampsync.query.expected import GAPS, STATES, Day
from stampsync.query.status import FeedStatus
from stampsync.report import charts
from stampsync.report import status_words as words
from stampsync.report.remedies import Remedies
from stampsync.report.text import nearby, tell_time

MOST_FILES = 100_000
"""Of one feed, whose names and checksums the page holds; the latest dates go first."""
MOST_COMMANDS = 20_000
"""Of one feed, for its cells; the latest dates go first."""
_HERE = Path(__file__).parent


def save_page(path: Path, query: Query, statuses: Sequence[FeedStatus], choice: Choice) -> None:
    page = _render(query, statuses, choice).encode()
    try:
        _check_replaceable(path)
        path.write_bytes(page)
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {explain(error)}") from None


def _check_replaceable(path: Path) -> None:
    """A slip such as `status --html landing/sales.csv` must not cost anyone a file."""
    if path.is_file() and path.stat().st_size and path.suffix.lower() not in (".html", ".htm"):
        with path.open("rb") as file:
            if not file.read(15).startswith(b"<!doctype html>"):
                raise ConfigError(f"{path} exists and is not a page; give --html another name")


def _render(query: Query, statuses: Sequence[FeedStatus], choice: Choice) -> str:
    style, script, template = ((_HERE / f"page.{end}").read_text(encoding="utf-8") for end in ("css", "js", "html"))
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"printable": printable, "nearby": nearby, "counted": counted}
    return environment.from_string(template).render(
        statuses=words.worst_feeds_first(statuses),
        made=f"{query.config.calendar.local(query.now):%Y-%m-%d %H:%M %Z}",
        style=style,
        script=script,
        fingerprint=lambda text: _base64(hashlib.sha256(text.encode()).digest()),
        grid_of=partial(Grid, query),
        remedies_of=partial(Remedies, choice=choice),
        heat=_heat,
        legend=[state for state in STATES if any(state in status.counts for status in statuses)],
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


class Grid:
    """What `page.js` reads. Like values are kept side by side, which compresses far better than an object a file."""

    def __init__(self, query: Query, status: FeedStatus, remedies: Remedies) -> None:
        self._query, self._status, self._remedies = query, status, remedies
        self._digests = bytearray()  # They do not compress, and among the rest they would spoil its compression.
        self._room, self._room_for_commands = MOST_FILES, MOST_COMMANDS
        grid = {
            "labels": list(map(printable, status.labels)),
            "order": status.worst_first(),
            "states": {mark: state for state, mark in words.MARKS.items()},
            "roots": {
                str(route.id): [printable(route.source.rstrip("/")), printable(route.destination.rstrip("/"))]
                for route in query.all_routes.values()
                if route.id in status.routes
            },
            "days": [self._day(day) for day in reversed(status.days)][::-1],
        }
        self.packed = _base64(gzip.compress(to_json(grid), 7, mtime=0))
        self.digests = _base64(self._digests)

    def _day(self, day: Day) -> dict[str, object]:
        self._room -= day.files
        return {
            "date": day.date,
            "deadline": tell_time(self._status.feed.calendar, day.deadline),
            "deadlines": {str(at): tell_time(self._status.feed.calendar, due) for at, due in day.deadlines.items()},
            "states": "".join(words.MARKS[state] for state in day.states),
            "reasons": {str(place): printable(reason) for place, reason in day.reasons.items()},
            "commands": self._commands(day),
            "files": self._files(day.date) if self._room >= 0 else None,
        }

    def _commands(self, day: Day) -> dict[str, list[str]] | None:
        gaps = [place for place, state in enumerate(day.states) if state in GAPS]
        self._room_for_commands -= len(gaps)
        if gaps and self._room_for_commands < 0:
            return None
        return {str(place): self._remedies.for_gaps(day, self._status.expected.keys, [place]) for place in gaps}

    def _files(self, date: dt.date) -> dict[str, object]:
        status, first_digest = self._status, len(self._digests)
        period = Search(status.routes, (date, status.feed.calendar.last_day(date)))
        arrivals = sorted(self._query.history.arrivals(period), key=attrgetter("source"))
        checksums = [one.checksum.split(":") for one in arrivals]
        self._digests += bytes.fromhex("".join(digits for _, digits in checksums))

        def minute(moment: float) -> int:
            time = status.feed.calendar.local(moment)
            return (time.date() - date).days * 1440 + time.hour * 60 + time.minute

        return {
            "place": [status.expected.place_of(one.fields) for one in arrivals],
            "route": [one.route for one in arrivals],
            "source": [printable(one.source) for one in arrivals],
            "path": [printable(one.path) for one in arrivals],
            "outcome": [one.outcome.replace("repeated", "duplicate") for one in arrivals],
            "came": [None if one.outcome == "adopted" else minute(status.expected.came(one)) for one in arrivals],
            "moved": [minute(one.time) for one in arrivals],
            "size": [one.size for one in arrivals],
            "algorithm": [algorithm for algorithm, _ in checksums],
            "digestSize": [len(digits) // 2 for _, digits in checksums],
            "firstDigest": first_digest,
        }


def _base64(data: bytes | bytearray) -> str:
    return base64.b64encode(data).decode()
