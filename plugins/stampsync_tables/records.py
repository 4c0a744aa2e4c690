"""The record of loads. It lives beside the table, and changes in the same transaction as the rows."""

import datetime as dt
import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from stampsync.plugin import Delivered, Job, valid_unicode
from stampsync_tables.options import Options
from stampsync_tables.target import SQL_TYPES, TABLE_OPTIONS, Target


class Record(NamedTuple):
    date: dt.date
    checksum: str
    settings: str


class Records:
    def __init__(self, target: Target, job: Job) -> None:
        self.connection, self.job, self.table_name = target.connection, job, target.name
        self.table = sa.Table(
            "_stampsync_loads",
            sa.MetaData(),
            sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
            sa.Column("table_name", sa.Unicode(255), nullable=False),
            sa.Column("feed", SQL_TYPES["text"], nullable=False),
            sa.Column("file", SQL_TYPES["text"], nullable=False),
            sa.Column("date", sa.Date, nullable=False),
            sa.Column("checksum", sa.String(160), nullable=False),
            sa.Column("settings", sa.String(16), nullable=False),
            schema=target.schema,
            **TABLE_OPTIONS,
        )
        self.table.create(self.connection, checkfirst=True)
        # Only the settings that shape rows: a new password is no reason to load a file again.
        shaping = [getattr(target.options, key) for key in Options.__struct_fields__]
        self._settings = hashlib.sha256(msgspec.json.encode(shaping, order="sorted")).hexdigest()[:16]
        self._of_table = self.table.c.table_name == target.name

    def id_of(self, file: Delivered) -> int:
        """The same for every version of a file, and known without asking, so that it outlives this record."""
        name = msgspec.json.encode([self.table_name, self.job.feed, valid_unicode(file.key)])
        return int.from_bytes(hashlib.sha256(name).digest()[:7])

    def wanted(self, file: Delivered) -> Record:
        return Record(self.job.date, file.checksum, self._settings)

    def find(self, files: Sequence[Delivered] | None = None) -> dict[int, Record]:
        """By id: what is recorded of these files, or of all that are in the table."""
        chosen = self._of_table if files is None else self.table.c.id.in_([self.id_of(file) for file in files])
        query = sa.select(self.table.c.id, *self.table.c[Record._fields]).where(chosen).with_for_update()
        return {row[0]: Record(*row[1:]) for row in self.connection.execute(query)}

    def write(self, files: Sequence[Delivered], replaced: Sequence[int] = ()) -> None:
        """If two runs both found no record of a file, the primary key stops the second."""
        if replaced:
            self.connection.execute(self.table.delete().where(self.table.c.id.in_(replaced)))
        self._insert([(self.id_of(file), self.job.feed, valid_unicode(file.key), *self.wanted(file)) for file in files])

    def recover(self, file_ids: sa.Table) -> None:
        """If the table was restored without this record, note whose rows it has, so that they are not doubled."""
        if self.connection.scalar(sa.select(self.table.c.id).where(self._of_table).limit(1)) is None:
            column = file_ids.c[0]
            query = sa.select(column).where(column.is_not(None), column.not_in(sa.select(self.table.c.id))).distinct()
            self._insert([(found, "", "", dt.date(1970, 1, 1), "", "") for found in self.connection.scalars(query)])

    def clear(self) -> None:
        self.connection.execute(self.table.delete().where(self._of_table))

    def _insert(self, rows: Sequence[tuple[object, ...]]) -> None:
        if rows:
            names = ("table_name", "id", "feed", "file", *Record._fields)
            values = [dict(zip(names, (self.table_name, *row), strict=True)) for row in rows]
            self.connection.execute(self.table.insert(), values)
