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
        self._db.insert("INSERT OR REPLACE INTO follow_ups VALUES ...", [(feed, task, day, last_file) for day in dates])

    def due(self, feed: str, task: Task) -> dict[dt.date, int]:
        rows = self._db.rows("SELECT date, last_file FROM follow_ups WHERE feed = ? AND task = ?", feed, task)
        return {dt.date.fromisoformat(date): last_file for date, last_file in rows}

    def finish(self, feed: str, task: Task, date: dt.date, last_file: int) -> None:
        """It stays due if another file has come meanwhile."""
        sql = "DELETE FROM follow_ups WHERE feed = ? AND task = ? AND date = ? AND last_file = ?"
        self._db.rows(sql, feed, task, str(date), last_file)


class Rosters:
    def __init__(self, database: Database) -> None:
        self._db = database

    def last_check(self, feed: str) -> float | None:
        rows = self._db.rows("SELECT time FROM roster_checks WHERE feed = ?", feed)
        return rows[0][0] if rows else None

    def mark_checked(self, feed: str, time: float) -> None:
        self._db.rows("INSERT OR REPLACE INTO roster_checks VALUES (?, ?)", feed, time)

    def missing(self, feed: str, date: dt.date) -> set[tuple[str, ...]]:
        rows = self._db.rows("SELECT key FROM missing WHERE feed = ? AND date = ?", feed, str(date))
        return {tuple(key.split("/")) if key else () for (key,) in rows}

    def forget_reports_after(self, feed: str, time: float, today: dt.date) -> set[dt.date]:
        """Drop what a run with a fast clock reported missing. Give its dates."""
        where, values = "WHERE feed = ? AND (time > ? OR date > ?)", (feed, time, str(today))
        dates = self._db.rows(f"SELECT DISTINCT date FROM missing {where}", *values)
        if dates:
            self._db.allow_changes("missing")
            self._db.rows(f"DELETE FROM missing {where}", *values)
        return {dt.date.fromisoformat(date) for (date,) in dates}

    def count_missing(self, feed: str, since: dt.date) -> int:
        return int(self._db.rows("SELECT count(*) FROM missing WHERE feed = ? AND date >= ?", feed, str(since))[0][0])

    def update(
        self,
        feed: str,
        date: dt.date,
        missing: Iterable[tuple[str, ...]],
        settled: Iterable[tuple[str, ...]],
        time: float,
    ) -> None:
        day = str(date)
        self._db.insert(
            "INSERT OR IGNORE INTO missing VALUES ...", [(feed, day, "/".join(key), time) for key in missing]
        )
        sql = "DELETE FROM missing WHERE feed = ? AND date = ? AND key IN (...)"
        self._db.rows_among(sql, feed, day, among=["/".join(key) for key in settled])


class StepResults:
    def __init__(self, database: Database) -> None:
        self._db = database

    def of(self, feed: str, step: str, date: dt.date) -> dict[int, str | None]:
        """Map each file that the step has dealt with to why it is parked, or None if it is done."""
        sql = "SELECT file, parked FROM step_results WHERE feed = ? AND step = ? AND date = ?"
        return dict(self._db.rows(sql, feed, step, str(date)))

    def add(self, feed: str, step: str, date: dt.date, files: Iterable[int], parked: str | None) -> None:
        rows = [(feed, step, str(date), file, parked) for file in files]
        self._db.insert("INSERT OR REPLACE INTO step_results VALUES ...", rows)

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
