"""What steps keep for themselves. Each change is durable when it returns."""

from stampsync.ledger.database import Database


class Notes:
    def __init__(self, database: Database) -> None:
        self._db = database

    def get(self, scope: str, key: str) -> str | None:
        return next(
            (note for (note,) in self._db.rows("SELECT note FROM notes WHERE scope = ? AND key = ?", scope, key)), None
        )

    def put(self, scope: str, key: str, note: str | None) -> None:
        """None deletes it."""
        with self._db.transaction():
            self._db.rows("DELETE FROM notes WHERE scope = ? AND key = ?", scope, key)
            self._db.insert("INSERT INTO notes VALUES ...", [] if note is None else [(scope, key, note)])
