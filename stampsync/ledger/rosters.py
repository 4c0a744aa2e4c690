"""What rosters have reported, and what people have excused."""

import datetime as dt
from collections.abc import Iterable

from stampsync.ledger.database import Database

KEYED_BY_FEED = ("missing", "roster_checks", "excuses")
"""These follow a feed that is renamed."""


class Rosters:
    def __init__(self, database: Database) -> None:
        self._db = database

    def last_check(self, feed: str) -> float | None:
        rows = self._db.rows("SELECT time FROM roster_checks WHERE feed = ?", feed)
        return rows[0][0] if rows else None

    def mark_checked(self, feed: str, time: float) -> None:
        self._db.rows(
            "INSERT INTO roster_checks VALUES (?, ?) ON CONFLICT (feed) DO UPDATE SET time = excluded.time", feed, time
        )

    def missing(self, feed: str, date: dt.date) -> set[tuple[str, ...]]:
        rows = self._db.rows("SELECT key FROM missing WHERE feed = ? AND date = ?", feed, str(date))
        return {_key(key) for (key,) in rows}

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
