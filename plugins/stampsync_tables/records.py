"""The record of loads. It lives beside the table, and changes in the same transaction as the rows."""

import datetime as dt
import hashlib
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
        self._of_file = self.table.c.id == sa.bindparam("file_id")
        self._select = sa.select(*self.table.c[Record._fields]).where(self._of_file).with_for_update()

    def id_of(self, file: Delivered) -> int:
        """The same for every version of a file, and known without asking, so that it outlives this record."""
        name = msgspec.json.encode([self.table_name, self.job.feed, valid_unicode(file.key)])
        return int.from_bytes(hashlib.sha256(name).digest()[:7])

    def wanted(self, file: Delivered) -> Record:
        return Record(self.job.date, file.checksum, self._settings)

    def find(self, file: Delivered) -> Record | None:
        row = self.connection.execute(self._select, {"file_id": self.id_of(file)}).first()
        return Record(*row) if row else None

    def of_table(self) -> dict[int, Record]:
        query = sa.select(self.table.c.id, *self.table.c[Record._fields]).where(self._of_table).with_for_update()
        return {row[0]: Record(*row[1:]) for row in self.connection.execute(query)}

    def write(self, file: Delivered, replacing: bool) -> None:
        """If two runs both found no record, the primary key stops the second."""
        if replacing:
            self.connection.execute(self.table.delete().where(self._of_file), {"file_id": self.id_of(file)})
        names = {"table_name": self.table_name, "feed": self.job.feed, "file": valid_unicode(file.key)}
        self.connection.execute(self.table.insert(), {"id": self.id_of(file), **names, **self.wanted(file)._asdict()})

    def recover(self, rows: sa.Table) -> None:
        """If the table was restored without this record, note whose rows it has, so that they are not doubled."""
        if self.connection.scalar(sa.select(self.table.c.id).where(self._of_table).limit(1)) is None:
            unknown = {"feed": "", "file": "", **Record(dt.date(1970, 1, 1), "", "")._asdict()}
            for name in self.connection.scalars(sa.select(rows.c[0]).where(rows.c[0].is_not(None)).distinct()).all():
                if self.connection.execute(self._select, {"file_id": name}).first() is None:
                    self.connection.execute(self.table.insert(), {"id": name, "table_name": self.table_name, **unknown})

    def clear(self) -> None:
        self.connection.execute(self.table.delete().where(self._of_table))
