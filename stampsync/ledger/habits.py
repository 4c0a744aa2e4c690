"""What each entry of a feed usually sends."""

from collections.abc import Mapping, Sequence

import msgspec

from stampsync.ledger.database import Database
from stampsync.rules.habits import Habit

_decode, _encode = msgspec.json.Decoder(Habit).decode, msgspec.json.Encoder().encode


class Habits:
    def __init__(self, database: Database) -> None:
        self._db = database

    def has_any(self, feed: str) -> bool:
        return bool(self._db.rows("SELECT 1 FROM habits WHERE feed = ? LIMIT 1", feed))

    def of(self, feed: str, entries: Sequence[str]) -> dict[str, Habit]:
        sql = "SELECT entry, habit FROM habits WHERE feed = ? AND entry IN (...)"
        try:
            return {entry: _decode(text) for entry, text in self._db.rows_among(sql, feed, among=entries)}
        except msgspec.DecodeError as error:
            raise self._db.damaged("a sender's history cannot be read") from error

    def save(self, feed: str, habits: Mapping[str, Habit]) -> None:
        self._db.insert(
            "INSERT INTO habits VALUES ... ON CONFLICT (feed, entry) DO UPDATE SET habit = excluded.habit",
            [(feed, entry, _encode(habit).decode()) for entry, habit in habits.items()],
        )
