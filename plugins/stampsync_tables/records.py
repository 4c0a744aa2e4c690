"""The record of loads. It lives beside the table, and changes in the same transaction as the rows."""

import datetime as dt
import hashlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

import msgspec
import sqlalchemy as sa

from stampsync.plugin import Delivered, Job, valid_unicode
from stampsync_tables.options import shaping_hash
from stampsync_tables.sql_types import SQL_TYPES
from stampsync_tables.target import TABLE_OPTIONS, Target

Item = TypeVar("Item")
_AT_ONCE = 800
"""Old SQLite allows 999 parameters."""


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
        self._settings, self._schema = shaping_hash(target.options), target.schema
        self._template = ""
        """For a `table` with fields, the end of `settings`: it tells this step's tables from another step's."""
        if target.full_name != target.options.table:
            self._template = hashlib.sha256(target.options.table.encode()).hexdigest()[:6]
            self._settings = self._settings[:10] + self._template
        self._of_table = self.table.c.table_name == target.name

    def id_of(self, file: Delivered) -> int:
        """The same for every version of a file, and known without asking, so that it outlives this record."""
        return self._id(self.job.feed, file.key)

    def wanted(self, file: Delivered) -> Record:
        return Record(self.job.date, file.checksum, self._settings)

    def all(self) -> dict[int, Record]:
        """By id: what is recorded of all that is in the table."""
        return self._select(self._of_table)

    def find(self, files: Sequence[Delivered]) -> dict[str, dict[int, Record]]:
        """By key, then id: what is recorded of each file, also under its own or its feed's former names."""
        feeds = (self.job.feed, *self.job.former_names)
        ids = {file.key: {self._id(feed, key) for feed in feeds for key in _keys(file)} for file in files}
        for key, inherited in self._inherited([file for file in files if file.adopted_checksums]):
            ids[key].add(inherited)
        found: dict[int, Record] = {}
        for some in in_pieces(sorted(one for group in ids.values() for one in group)):
            found |= self._select(self.table.c.id.in_(some))
        return {key: {one: found[one] for one in group if one in found} for key, group in ids.items()}

    def elsewhere(self, files: Sequence[Delivered], *, later: bool = False) -> Iterator[tuple[Delivered, str, int]]:
        """Each other table that this step has put one of these files in, with the file's id there.

        Versions of a later date are given only with `later`, and then alone.
        """
        columns, feeds = self.table.c, (self.job.feed, *self.job.former_names)
        by_key = {valid_unicode(key): file for file in files for key in _keys(file)}
        query = sa.select(*columns["id", "table_name", "feed", "file", "date", "checksum"])
        query = query.where(~self._of_table, columns.settings.endswith(self._template), columns.file.in_(by_key))
        for found, table, feed, key, date, checksum in self.connection.execute(query).all():
            if key not in by_key or self.job.is_behind(date) != later:
                continue
            file = by_key[key]
            if feed in feeds or (checksum in file.adopted_checksums and feed not in self.job.other_feeds):
                yield file, self._full_name(table), found

    def superseded(self, files: Sequence[Delivered]) -> set[str]:
        """Give the keys of those whose version of a later date went to other tables."""
        pieces = in_pieces(files) if self._template else ()
        return {file.key for some in pieces for file, _, _ in self.elsewhere(some, later=True)}

    def tables_of_the_date(self) -> list[str]:
        """Those that this step has put any file of the job's date in."""
        columns, feeds = self.table.c, (self.job.feed, *self.job.former_names)
        of_step = columns.settings.endswith(self._template) if self._template else self._of_table
        query = sa.select(columns.table_name).where(of_step, columns.feed.in_(feeds), columns.date == self.job.date)
        return [self._full_name(table) for table in self.connection.scalars(query.distinct())]

    def first_date(self) -> dt.date | None:
        first: dt.date | None = self.connection.scalar(sa.select(sa.func.min(self.table.c.date)).where(self._of_table))
        return first

    def write(self, files: Sequence[Delivered], replaced: Sequence[int] = ()) -> None:
        """If two runs both found no record of a file, the primary key stops the second."""
        for some in in_pieces(sorted(replaced)):
            self.connection.execute(self.table.delete().where(self.table.c.id.in_(some)))
        self._insert([(self.id_of(file), self.job.feed, valid_unicode(file.key), *self.wanted(file)) for file in files])

    def recover(self, file_ids: sa.Table) -> None:
        """If the table was restored without this record, note whose rows it has, so that they are not doubled."""
        if self.connection.scalar(sa.select(self.table.c.id).where(self._of_table).limit(1)) is None:
            column = file_ids.c[0]
            query = sa.select(column).where(column.is_not(None), column.not_in(sa.select(self.table.c.id))).distinct()
            self._insert([(found, "", "", dt.date(1970, 1, 1), "", "") for found in self.connection.scalars(query)])

    def clear(self) -> None:
        self.connection.execute(self.table.delete().where(self._of_table))

    def _full_name(self, table: str) -> str:
        return ".".join(filter(None, [self._schema, table]))

    def _id(self, feed: str, key: str) -> int:
        name = msgspec.json.encode([self.table_name, feed, valid_unicode(key)])
        return int.from_bytes(hashlib.sha256(name).digest()[:7])

    def _select(self, chosen: sa.ColumnElement[bool]) -> dict[int, Record]:
        query = sa.select(self.table.c.id, *self.table.c[Record._fields]).where(chosen).with_for_update()
        return {row[0]: Record(*row[1:]) for row in self.connection.execute(query)}

    def _inherited(self, files: Sequence[Delivered]) -> Iterator[tuple[str, int]]:
        """A feed that was renamed while its ledger was lost knows its records only by their paths and bytes."""
        keys = {
            (valid_unicode(key), checksum): file.key
            for file in files
            for key in _keys(file)
            for checksum in file.adopted_checksums
        }
        query = sa.select(*self.table.c["id", "feed", "file", "checksum"])
        query = query.where(self._of_table, self.table.c.date == self.job.date)
        for found, feed, key, checksum in self.connection.execute(query) if keys else ():
            if (key, checksum) in keys and feed not in self.job.other_feeds:
                yield keys[key, checksum], found

    def _insert(self, rows: Sequence[tuple[object, ...]]) -> None:
        if rows:
            names = ("table_name", "id", "feed", "file", *Record._fields)
            values = [dict(zip(names, (self.table_name, *row), strict=True)) for row in rows]
            self.connection.execute(self.table.insert(), values)


def _keys(file: Delivered) -> tuple[str, ...]:
    return (file.key, *file.replaces)


def in_pieces(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    """Each is few enough for one statement."""
    return (items[start : start + _AT_ONCE] for start in range(0, len(items), _AT_ONCE))
