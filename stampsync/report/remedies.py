"""The command that mends each problem, as one line that is safe to paste into a shell."""

import datetime as dt
import os
import shlex
from collections.abc import Iterable, Sequence

from stampsync.catalog.locations import prefix_of
from stampsync.config import Choice, Feed
from stampsync.plugin import Event, landed_path, redact
from stampsync.query.expected import Day
from stampsync.query.stuck import Stuck
from stampsync.rules.dates import dates_in
from stampsync.rules.roster import Key

_NOT_FILES = ("it is a symbolic link", "it is not a regular file")
"""Reasons for a rejection that leave nothing to release."""


def quoted(word: str) -> str:
    """Quote for a shell. What a terminal would act on, or could not show, is spelt as its bytes."""
    if word.isprintable():
        return shlex.quote(word)
    # No quote is left inside, so a shell that lacks $'...' still reads one harmless word.
    spelt = (chr(byte) if 32 <= byte < 127 and byte not in b"'\\!" else f"\\{byte:03o}" for byte in os.fsencode(word))
    return f"$'{''.join(spelt)}'"


class Remedies:
    """For one feed. Each method gives no command, one, or some to choose from. `choice` is what the user gave."""

    def __init__(self, feed: Feed, choice: Choice) -> None:
        self._feed = feed
        given = (("--config", choice.config), ("--state", choice.state))
        self._context = [word for option, value in given if value for word in (option, redact(str(value)))]

    def for_event(self, event: Event) -> list[str]:
        if event.dry_run:
            return []
        if event.event == "missing" and event.date:
            hour = [] if event.hour is None else [f"{event.hour:02}:00"]
            return [self._excuse(event.date, [*(event.fields or {}).values(), *hour])]
        if event.event == "rejected":
            is_deleted = event.checksum and not event.destination
            return [] if is_deleted else self._release(event.destination or event.source, event.reason)
        if event.event not in ("failed", "parked"):
            return []
        if event.step and event.date and event.source:
            return self._unpark(event.step, event.source, event.date)
        return [self._retry(event.date, event.source)]

    def for_stuck(self, one: Stuck) -> list[str]:
        match one.kind:
            case "unreachable" | "failed":
                return [self._retry(one.date, None if one.subject.startswith("step ") else one.subject)]
            case "rejected":
                return self._release(one.subject, one.reason)
            case "parked" if one.date:
                step, _, location = one.subject.removeprefix("step ").partition(": ")
                return self._unpark(step, location, one.date)
            case "behind" if one.date:
                return [self._run_dates(min(dates_in(one.reason), default=one.date), one.date)]
            case "unsent" | "claimed" | "queued":
                return [self._on_feed("once")]
        return []

    def for_gaps(self, day: Day, keys: Sequence[Key], places: Sequence[int]) -> list[str]:
        """Mend those of a date's expected files, at these places in `keys`, that are missing or rejected."""
        gaps = [place for place in places if day.states[place] in ("missing", "rejected")]
        releases = {place: self._release(day.rejects.get(place), day.reasons.get(place)) for place in gaps}
        roster = self._feed.roster
        absent = [roster.words(keys[place]) for place in gaps if roster and not releases[place]]
        if len(absent) > 1 and len(absent) == len(keys):
            absent = [()]  # With no values, all are excused.
        elif absent and len(absent[0]) == 1:
            absent = [tuple(value for (value,) in absent)]
        released = [command for commands in releases.values() for command in commands]
        return [*(self._excuse(day.date, values) for values in absent), *released]

    def _excuse(self, date: dt.date, values: Iterable[str]) -> str:
        return self._command("excuse", list(values), "--date", str(date), "--reason", "will not come")

    def _release(self, location: str | None, reason: str | None) -> list[str]:
        if not location or reason in _NOT_FILES:
            return []
        return [self._command("release", [self._pattern(location)], "--reason", "accepted as it is")]

    def _unpark(self, step: str, location: str, date: dt.date) -> list[str]:
        """Either the file is at fault, or the step was. A `rerun` of a copy would send the date's other files again."""
        is_harmless = any(one.name == step and one.type in ("merge", "load") for one in self._feed.steps)
        return [
            self._command("withdraw", [self._pattern(location)], "--date", str(date), "--reason", "cannot be read"),
            self._command("rerun", [step], "--date", str(date)) if is_harmless else self._run_dates(date, date),
        ]

    def _retry(self, date: dt.date | None, file: str | None) -> str:
        if date is None:
            return self._on_feed("check")
        named = date - self._feed.calendar.date_offset
        if file and named not in dates_in(file):  # A range would pass over an undated file.
            return self._on_feed("once", "--date", str(date))
        return self._run_dates(date, date)

    def _run_dates(self, first: dt.date, last: dt.date) -> str:
        """`--date` alone would file today's undated arrivals under that date; a range leaves them."""
        patterns = self._feed.selection.include
        is_dated = patterns and all("{date" in pattern.text for pattern in patterns)
        until = () if is_dated and first == last else ("--to", str(last))
        return self._on_feed("once", "--date", str(first), *until)

    def _pattern(self, location: str) -> str:
        """With a slash it must match a path's end, where a bare `a.csv` would also choose `data.csv`."""
        prefixes = [prefix_of(store) for store in (self._feed.source, *self._feed.targets)]
        path = landed_path(min((location.removeprefix(prefix) for prefix in prefixes), key=len))
        path = path.replace("*", "?")  # A pattern has no escapes, and `?` chooses the least.
        return path if "/" in path and not path.startswith("-") else f"./{path}"

    def _on_feed(self, name: str, *options: str) -> str:
        """`once` and `check` know a one-off move only by its two places."""
        feed = self._feed
        places = [redact(store.location) for store in (feed.source, feed.destination)] if feed.is_one_off else []
        return self._command(name, places, *options, names_feed=not places)

    def _command(self, name: str, arguments: list[str], *options: str, names_feed: bool = True) -> str:
        words = [*options, *(("--feed", self._feed.name) if names_feed else ()), *self._context]
        looks_like_option = any(argument.startswith("-") for argument in arguments)
        words = [*words, "--", *arguments] if looks_like_option else [*arguments, *words]
        return " ".join(["stampsync", name, *map(quoted, words)])
