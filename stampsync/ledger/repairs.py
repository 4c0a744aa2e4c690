"""What people have put right."""

import datetime as dt
from collections.abc import Collection, Iterable, Sequence
from itertools import starmap
from typing import Literal

from msgspec import Struct

from stampsync.ledger.arrivals import Arrival, Recorded
from stampsync.ledger.database import Database
from stampsync.ledger.files import COLUMNS
from stampsync.ledger.routes import on_routes


class Operation(Struct, gc=False):
    feed: str
    run: int
    time: float
    event: str
    date: str
    subject: str
    reason: str | None


class Repairs:
    def __init__(self, database: Database) -> None:
        self._db = database

    def mark_gone(self, routes: Collection[int], copy: Arrival, how: Literal["moved", "pruned"] | None) -> None:
        """Mark every row that tells of one copy. With None, it is back."""
        sql = (
            f"UPDATE files INDEXED BY files_by_name SET gone = ? WHERE {on_routes(routes)} AND name = ? AND version = ?"
        )
        self._db.rows(sql, how, copy.name, copy.version)

    def queue_removals(self, rows: Iterable[int]) -> None:
        self._db.insert("INSERT INTO removals VALUES ... ON CONFLICT DO NOTHING", [(row,) for row in rows])

    def removals(self, routes: Collection[int]) -> list[Recorded]:
        sql = f"SELECT {COLUMNS} FROM removals CROSS JOIN files WHERE files.id = file AND {on_routes(routes)}"
        return list(starmap(Recorded, self._db.rows(sql)))

    def finish_removals(self, rows: Sequence[int]) -> None:
        self._db.rows_among("DELETE FROM removals WHERE file IN (...)", among=rows)

    def successor(self, row: Recorded) -> Recorded:
        """Give the row of the copy that a moved one has become."""
        sql = f"""SELECT {COLUMNS} FROM files WHERE taken_from IN (
                      SELECT id FROM files WHERE name = ? AND version = ? AND checksum = ?) ORDER BY id DESC"""
        while row.gone == "moved" and (found := self._db.rows(sql, row.name, row.version, row.checksum)):
            if (later := Recorded(*found[0])).id <= row.id:
                break
            row = later
        return row

    def log(self, operations: Sequence[Operation]) -> None:
        columns = Operation.__struct_fields__
        rows = [[getattr(one, column) for column in columns] for one in operations]
        self._db.insert(f"INSERT INTO operations ({', '.join(columns)}) VALUES ...", rows)

    def operations(self, dates: tuple[dt.date, dt.date] | None) -> list[Operation]:
        sql = f"SELECT {', '.join(Operation.__struct_fields__)} FROM operations WHERE date BETWEEN ? AND ? ORDER BY id"
        return list(starmap(Operation, self._db.rows(sql, *map(str, dates or (dt.date.min, dt.date.max)))))
