"""What each entry of a feed sent in each period."""

from collections.abc import Mapping
from functools import lru_cache

import msgspec

from stampsync.ledger.database import Database
from stampsync.rules.habits import Sent

_MOST_PARTS = 16
"""A watcher adds a part for each file, and they would be slow to read."""
_decode = msgspec.json.Decoder(dict[str, Sent]).decode
_LARGE = 1 << 14


class Habits:
    def __init__(self, database: Database) -> None:
        self._db = database
        self._decoder_of = lru_cache(maxsize=8)(lambda feed, period, part: lru_cache(maxsize=1)(_decode))
        """A watcher reads the same few large parts for each file that comes, and never one that has been rewritten."""

    def periods(self, feed: str) -> list[int]:
        return [one for (one,) in self._db.rows("SELECT DISTINCT period FROM habits WHERE feed = ? ORDER BY 1", feed)]

    def of(self, feed: str, period: int) -> dict[str, Sent]:
        found: dict[str, Sent] = {}
        sql = "SELECT part, sent FROM habits WHERE feed = ? AND period = ? ORDER BY part"
        for part, text in self._db.rows(sql, feed, period):
            try:
                found |= self._decoder_of(feed, period, part)(text) if len(text) > _LARGE else _decode(text)
            except msgspec.DecodeError as error:
                raise self._db.damaged("the senders' history cannot be read") from error
        return found

    def add(self, feed: str, period: int, sent: Mapping[str, Sent]) -> None:
        ((parts,),) = self._db.rows("SELECT count(*) FROM habits WHERE feed = ? AND period = ?", feed, period)
        if parts >= _MOST_PARTS:
            sent, parts = {**self.of(feed, period), **sent}, 0
            self._db.rows("DELETE FROM habits WHERE feed = ? AND period = ?", feed, period)
        self._db.insert("INSERT INTO habits VALUES ...", [(feed, period, parts, msgspec.json.encode(sent).decode())])
