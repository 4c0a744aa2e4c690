"""Copying a whole ledger, between any two databases."""

from stampsync.ledger.database import Database, decoded
from stampsync.plugin import StampsyncError

_PAGE = 5000
_HISTORY = ("runs", "intents", "missing", "outbox")


def copy_ledger(source: Database, target: Database) -> int:
    """Give the number of rows. The source is read as it was at one instant, and the target gets all or nothing."""
    copied = 0
    with source.transaction(), target.transaction():
        if any(target.rows(f"SELECT 1 FROM {table} LIMIT 1") for table in _HISTORY):
            raise StampsyncError(f"{target.location} holds history already; name a new folder or schema")
        for table in source.tables():
            target.rows(f"DELETE FROM {table}")
            columns = [f'"{column}"' for column in source.columns(table)]
            insert = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ..."
            for rows in source.pages(f"SELECT {', '.join(columns)} FROM {table}", _PAGE):
                target.insert(insert, rows if table == "intents" else list(map(decoded, rows)))
                copied += len(rows)
            if '"id"' in columns:
                target.restart_ids(table)
    return copied
