"""What is wrong now."""

import datetime as dt
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from stampsync.ledger.arrivals import pack_fields, unpack_fields
from stampsync.ledger.database import Database, Row

Area = Literal["feed", "file", "step", "notify", "roster"]


class Problem(Struct, gc=False):
    subject: str
    event: str
    date: dt.date | None
    fields: dict[str, str]
    reason: str
    since: float


class Problems:
    def __init__(self, database: Database) -> None:
        self._db = database

    def of(self, feed: str, area: Area, subjects: Sequence[str] | None = None) -> list[Problem]:
        sql = "SELECT subject, event, date, fields, reason, since FROM problems WHERE feed = ? AND area = ?"
        if subjects is None:
            return list(map(_problem, self._db.rows(sql, feed, area)))
        return list(map(_problem, self._db.rows_among(f"{sql} AND subject IN (...)", feed, area, among=subjects)))

    def update(self, feed: str, area: Area, problems: Sequence[Problem], solved: Sequence[str]) -> None:
        rows = [
            (
                feed,
                area,
                one.subject,
                one.event,
                one.date and str(one.date),
                pack_fields(one.fields),
                one.reason,
                one.since,
            )
            for one in problems
        ]
        self._db.rows_among(
            "DELETE FROM problems WHERE feed = ? AND area = ? AND subject IN (...)", feed, area, among=solved
        )
        self._db.replace("problems", 3, rows)


def _problem(row: Row) -> Problem:
    subject, event, date, fields, reason, since = row
    day = dt.date.fromisoformat(date) if date else None
    return Problem(subject, event, day, unpack_fields(fields), reason, since)
