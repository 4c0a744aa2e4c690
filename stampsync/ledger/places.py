"""What has been learned of sources and destinations."""

from collections.abc import Mapping, Sequence

from stampsync.ledger.database import Database


class Places:
    def __init__(self, database: Database) -> None:
        self._db = database

    def mounts(self) -> list[str]:
        return [point for (point,) in self._db.rows("SELECT point FROM mounts")]

    def add_mount(self, point: str) -> None:
        self._db.insert("INSERT INTO mounts VALUES ... ON CONFLICT DO NOTHING", [(point,)])

    def forget_mount(self, point: str) -> None:
        self._db.allow_changes("mounts")
        self._db.rows("DELETE FROM mounts WHERE point = ?", point)

    def notes(self, feed: str, kind: str) -> dict[str, tuple[str, str]]:
        """By path in the source: the version that a note is about, and the note."""
        rows = self._db.rows("SELECT path, version, note FROM source_notes WHERE feed = ? AND kind = ?", feed, kind)
        return {path: (version, note) for path, version, note in rows}

    def update_notes(self, feed: str, kind: str, new: Mapping[str, tuple[str, str]], dropped: Sequence[str]) -> None:
        with self._db.transaction():
            sql = "DELETE FROM source_notes WHERE feed = ? AND kind = ? AND path IN (...)"
            self._db.rows_among(sql, feed, kind, among=dropped)
            rows = [(feed, kind, path, *note) for path, note in new.items()]
            self._db.replace("source_notes", 3, rows)
