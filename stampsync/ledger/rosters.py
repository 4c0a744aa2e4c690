"""The rosters that feeds have had, what they have reported, and what people have excused."""

import datetime as dt
import math
from collections.abc import Iterable

from stampsync.ledger.database import Database
from stampsync.ledger.habits import Habits
from stampsync.rules.roster import Roster

KEYED_BY_FEED = (
    "missing",
    "roster_checks",
    "excuses",
    "roster_versions",
    "checked_periods",
    "clock_setbacks",
    "habits",
)
"""These follow a feed that is renamed."""


class Rosters:
    def __init__(self, database: Database) -> None:
        self._db = database
        self.habits = Habits(database)

    def latest_digest(self, feed: str) -> str | None:
        rows = self._db.rows("SELECT digest FROM roster_versions WHERE feed = ? ORDER BY number DESC LIMIT 1", feed)
        return rows[0][0] if rows else None

    def version(self, feed: str, digest: str) -> Roster:
        rows = self._db.rows("SELECT roster FROM roster_versions WHERE feed = ? AND digest = ? LIMIT 1", feed, digest)
        return Roster.of_text(rows[0][0])

    def add_version(self, feed: str, roster: Roster) -> None:
        ((last,),) = self._db.rows("SELECT coalesce(max(number), 0) FROM roster_versions WHERE feed = ?", feed)
        self._db.insert("INSERT INTO roster_versions VALUES ...", [(feed, last + 1, roster.digest, roster.text)])

    def checked_with(self, feed: str, date: dt.date, before: float = math.inf) -> str | None:
        """Give the digest of a period's roster, if it was checked before an instant and that roster is still kept."""
        sql = """SELECT digest, time FROM checked_periods WHERE feed = ? AND date = ?
                 AND digest IN (SELECT digest FROM roster_versions WHERE feed = ?)"""
        return next((digest for digest, time in self._db.rows(sql, feed, str(date), feed) if time < before), None)

    def mark_periods_checked(self, feed: str, dates: Iterable[dt.date], digest: str, time: float) -> None:
        rows = [(feed, str(date), digest, time) for date in dates]
        self._db.insert("INSERT INTO checked_periods VALUES ... ON CONFLICT DO NOTHING", rows)

    def recheck_since(self, feed: str, time: float, digest: str) -> list[dt.date]:
        """Give another roster to the periods that were first checked since an instant, and list them."""
        self._db.rows("UPDATE checked_periods SET digest = ? WHERE feed = ? AND time >= ?", digest, feed, time)
        rows = self._db.rows("SELECT date FROM checked_periods WHERE feed = ? AND time >= ?", feed, time)
        return [dt.date.fromisoformat(date) for (date,) in rows]

    def setback(self, feed: str) -> float | None:
        rows = self._db.rows("SELECT time FROM clock_setbacks WHERE feed = ?", feed)
        return rows[0][0] if rows else None

    def mark_setback(self, feed: str, time: float | None) -> None:
        self._db.rows("DELETE FROM clock_setbacks WHERE feed = ?", feed)
        self._db.insert("INSERT INTO clock_setbacks VALUES ...", [(feed, time)] if time else [])

    def dates_with_missing(self, feed: str) -> set[dt.date]:
        rows = self._db.rows("SELECT DISTINCT date FROM missing WHERE feed = ?", feed)
        return {dt.date.fromisoformat(date) for (date,) in rows}

    def last_check(self, feed: str) -> float | None:
        rows = self._db.rows("SELECT time FROM roster_checks WHERE feed = ?", feed)
        return rows[0][0] if rows else None

    def last_check_since(self, feed: str) -> float | None:
        rows = self._db.rows("SELECT since FROM roster_checks WHERE feed = ?", feed)
        return rows[0][0] if rows else None

    def mark_checked(self, feed: str, time: float, since: float | None = None) -> None:
        self._db.replace("roster_checks", 1, [(feed, time, since)])

    def missing(self, feed: str, date: dt.date) -> set[tuple[str, ...]]:
        rows = self._db.rows("SELECT key FROM missing WHERE feed = ? AND date = ?", feed, str(date))
        return {_key(key) for (key,) in rows}

    def missing_among(self, feed: str, date: dt.date, keys: Iterable[tuple[str, ...]]) -> set[tuple[str, ...]]:
        sql = "SELECT key FROM missing WHERE feed = ? AND date = ? AND key IN (...)"
        return {_key(key) for (key,) in self._db.rows_among(sql, feed, str(date), among=[*map("/".join, keys)])}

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
            "INSERT INTO missing VALUES ... ON CONFLICT DO NOTHING",
            [(feed, day, "/".join(key), time) for key in missing],
        )
        sql = "DELETE FROM missing WHERE feed = ? AND date = ? AND key IN (...)"
        self._db.rows_among(sql, feed, day, among=["/".join(key) for key in settled])

    def excuses(self, feed: str, date: dt.date) -> dict[tuple[str, ...], str]:
        rows = self._db.rows("SELECT key, reason FROM excuses WHERE feed = ? AND date = ?", feed, str(date))
        return {_key(key): reason for key, reason in rows}

    def excuse(self, feed: str, date: dt.date, keys: Iterable[tuple[str, ...]], reason: str | None) -> None:
        """With no reason, they are expected again."""
        texts = ["/".join(key) for key in keys]
        for table in ("excuses", "missing"):
            self._db.rows_among(
                f"DELETE FROM {table} WHERE feed = ? AND date = ? AND key IN (...)", feed, str(date), among=texts
            )
        self._db.insert("INSERT INTO excuses VALUES ...", [(feed, str(date), text, reason) for text in texts if reason])


def _key(text: str) -> tuple[str, ...]:
    return tuple(text.split("/")) if text else ()
