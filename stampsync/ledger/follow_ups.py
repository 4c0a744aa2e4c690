"""What comes after delivery: rosters, steps and notices."""

import datetime as dt
import os
from collections.abc import Iterable, Sequence
from typing import Literal

import msgspec

from stampsync.ledger.database import Database
from stampsync.plugin import Event, to_json

Task = Literal["roster", "steps"]


class FollowUps:
    """Written in the same transaction as the deliveries, so that a crash cannot lose the work they call for."""

    def __init__(self, database: Database) -> None:
        self._db = database

    def add(self, feed: str, task: Task, dates: Iterable[str], last_file: int) -> None:
        self._db.replace("follow_ups", 3, [(feed, task, day, last_file) for day in dates])

    def due(self, feed: str, task: Task) -> dict[dt.date, int]:
        rows = self._db.rows("SELECT date, last_file FROM follow_ups WHERE feed = ? AND task = ?", feed, task)
        return {dt.date.fromisoformat(date): last_file for date, last_file in rows}

    def finish(self, feed: str, task: Task, date: dt.date, last_file: int) -> None:
        """It stays due if another file has come meanwhile."""
        sql = "DELETE FROM follow_ups WHERE feed = ? AND task = ? AND date = ? AND last_file = ?"
        self._db.rows(sql, feed, task, str(date), last_file)


class StepResults:
    def __init__(self, database: Database) -> None:
        self._db = database

    def of(self, feed: str, step: str, date: dt.date) -> dict[int, str | None]:
        """Map each file that the step has dealt with to why it is parked, or None if it is done.

        A file that was withdrawn is there under its negative id, once the step has heard of that.
        """
        sql = "SELECT file, parked FROM step_results WHERE feed = ? AND step = ? AND date = ?"
        return dict(self._db.rows(sql, feed, step, str(date)))

    def tally(self, feed: str, step: str, date: dt.date) -> tuple[int, ...]:
        """Give the number of results, the sum of their files, and the sum of those that are parked."""
        sql = """SELECT count(*), sum(file), sum(CASE WHEN parked IS NOT NULL THEN file END)
                 FROM step_results WHERE feed = ? AND step = ? AND date = ?"""
        return tuple(int(number or 0) for number in self._db.rows(sql, feed, step, str(date))[0])

    def add(self, feed: str, step: str, date: dt.date, files: Iterable[int], parked: str | None) -> None:
        rows = [(feed, step, str(date), file, parked) for file in files]
        self._db.replace("step_results", 4, rows)

    def forget(self, feed: str, step: str, date: dt.date, *, parked_too: bool = True) -> None:
        """Have the step offered the date's files again."""
        sql = "DELETE FROM step_results WHERE feed = ? AND step = ? AND date = ? AND file > 0"
        self._db.rows(sql if parked_too else f"{sql} AND parked IS NULL", feed, step, str(date))

    def unpark(self, feed: str, date: str) -> None:
        self._db.rows("DELETE FROM step_results WHERE feed = ? AND date = ? AND parked IS NOT NULL", feed, date)


class Outbox:
    def __init__(self, database: Database) -> None:
        self._db = database

    def post(self, notifier: str, events: Sequence[Event], time: float) -> None:
        rows = [(notifier, event.feed, time, to_json(event).decode()) for event in events]
        self._db.insert("INSERT INTO outbox (notifier, feed, time, event) VALUES ...", rows)

    def feeds(self, notifier: str, only: str | None = None) -> list[str]:
        sql = f"SELECT DISTINCT feed FROM outbox WHERE notifier = ?{' AND feed = ?' * bool(only)}"
        return [feed for (feed,) in self._db.rows(sql, notifier, *filter(None, [only]))]

    def oldest(self, notifier: str, feed: str, limit: int) -> tuple[list[Event], int]:
        """Give some events, and the id to pass to `mark_sent`."""
        sql = "SELECT id, event FROM outbox WHERE notifier = ? AND feed = ? ORDER BY id LIMIT ?"
        rows = self._db.rows(sql, notifier, feed, limit)
        return [_event_of(text) for _, text in rows], rows[-1][0] if rows else 0

    def mark_sent(self, notifier: str, feed: str, last: int) -> None:
        self._db.rows("DELETE FROM outbox WHERE notifier = ? AND feed = ? AND id <= ?", notifier, feed, last)


def _event_of(text: str) -> Event:
    values = msgspec.json.decode(text)
    exact = {key[:-4]: os.fsdecode(bytes.fromhex(values[key])) for key in values if key.endswith("_hex")}
    return msgspec.structs.replace(msgspec.convert(values, Event), **exact)
