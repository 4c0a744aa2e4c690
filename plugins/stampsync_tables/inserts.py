"""The quickest way to put rows into each kind of database, inside the caller's transaction."""

import contextlib
import datetime as dt
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from stampsync_tables.blocks import Block
from stampsync_tables.database import MYSQL
from stampsync_tables.pipeline import THREADS
from stampsync_tables.sheets import Rows, Sheet
from stampsync_tables.target import FILE_KEY, Target
from stampsync_tables.writing import FIELD_END, NULL, ROW_END

PYTHON_TYPES: dict[str, Callable[[str], object]] = {
    "integer": int,
    "decimal": Decimal,
    "float": float,
    "boolean": lambda text: text == "1",
    "date": dt.date.fromisoformat,
    "timestamp": dt.datetime.fromisoformat,
    "timestamptz": dt.datetime.fromisoformat,
}
COPY_ESCAPES = {b"\\": rb"\\", b"\t": rb"\t", b"\n": rb"\n", b"\r": rb"\r", NULL: rb"\N"}


class Inserter(ABC):
    threads = THREADS

    def __init__(self, target: Target) -> None:
        self.target, self.connection = target, target.connection

    @property
    def driver(self) -> Any:
        return self.connection.connection.driver_connection

    def convert(self, sheet: Sheet, block: Block) -> Any:
        """The part of the work that needs no connection, and so can run ahead on another thread."""
        return sheet.columns(block)

    @abstractmethod
    def insert(self, sheet: Sheet, pieces: Iterator[Any]) -> int:
        """Insert what `convert` made of each block, and count the rows."""

    def insert_all(self, converted: Iterator[tuple[Sheet, Iterator[Any]]]) -> int:
        return sum(self.insert(sheet, pieces) for sheet, pieces in converted)


class PostgresCopy(Inserter):
    def convert(self, sheet: Sheet, block: Block) -> tuple[int, bytes]:
        """The server reads its text format faster than CSV."""
        rows, values = sheet.joined(block)
        added = b"".join(FIELD_END + (NULL if text is None else text.encode()) for text in sheet.constants)
        return rows, _copy_text(values).replace(ROW_END, _copy_text(added) + b"\n")

    def insert_all(self, converted: Iterator[tuple[Sheet, Iterator[Any]]]) -> int:
        """Files with the same columns share one COPY, so that the server never waits for the next."""
        total = 0
        for _, alike in itertools.groupby(converted, key=lambda file: list(file[0].layout)):
            sheet, first = next(alike)
            others = (piece for _, pieces in alike for piece in pieces)  # noqa: B031
            total += self.insert(sheet, itertools.chain(first, others))
        return total

    def insert(self, sheet: Sheet, pieces: Iterator[tuple[int, bytes]]) -> int:
        from psycopg.sql import SQL, Identifier

        statement = SQL("COPY {} ({}) FROM STDIN").format(
            Identifier(*filter(None, [self.target.schema, self.target.name])),
            SQL(", ").join(Identifier(column.name) for column in sheet.layout.values()),
        )
        total = 0
        with self.driver.cursor() as cursor, cursor.copy(statement) as copy:
            for rows, text in pieces:
                copy.write(text)
                total += rows
        return total


def _copy_text(values: bytes) -> bytes:
    for byte, spelling in COPY_ESCAPES.items():
        values = values.replace(byte, spelling)
    return values.translate(bytes.maketrans(FIELD_END, b"\t"))


class SqliteValues(Inserter):
    """Many rows to a statement, with the added columns bound once for them all."""

    VARIABLES = 900
    threads = 1
    """Binding values holds the interpreter's lock, which more threads would only compete for."""

    def convert(self, sheet: Sheet, block: Block) -> tuple[int, pa.StringArray]:
        """The values, row after row."""
        rows, columns = sheet.columns(block)
        order = np.arange(rows * len(columns)).reshape(len(columns), rows).T.ravel()
        return rows, pa.concat_arrays(columns).take(order)

    def insert(self, sheet: Sheet, pieces: Iterator[tuple[int, pa.StringArray]]) -> int:
        quote = self.connection.dialect.identifier_preparer.quote_identifier
        table = ".".join(map(quote, filter(None, [self.target.schema, self.target.name])))
        names = ", ".join(quote(column.name) for column in sheet.layout.values())
        added = zip((key for key in sheet.layout if key in sheet.added), sheet.constants, strict=True)
        # As text, the file's id would be converted again for each row.
        constants, total = [int(text) if text and key == FILE_KEY else text for key, text in added], 0
        start = f"INSERT INTO {table} ({names}) SELECT *{', ?' * len(constants)} FROM (VALUES "
        width = len(sheet.layout) - len(constants)
        row, most = f"({','.join('?' * width)})", max(1, self.VARIABLES // width)
        for rows, values in pieces:
            done = 0
            while done < rows:
                # The last rows go in powers of two, since a statement of each new length has to be compiled.
                count = most if rows - done >= most else 2 ** ((rows - done).bit_length() - 1)
                # Values become objects a statement at a time, so that they are still in the processor's cache.
                batch = values.slice(done * width, count * width).to_pylist()
                self.driver.execute(start + ",".join([row] * count) + ")", constants + batch)
                done += count
            total += rows
        return total


class PortableInserts(Inserter):
    def insert(self, sheet: Sheet, pieces: Iterator[Rows]) -> int:
        instants = self.target.takes_instants(column.name for column in sheet.layout.values())
        with self._in_utc() if instants and self.target.dialect.name in MYSQL else contextlib.nullcontext():
            return self._insert(sheet, pieces)

    @contextlib.contextmanager
    def _in_utc(self) -> Iterator[None]:
        """MySQL takes no offset, and reads a TIMESTAMP in the session's zone, where an hour can come twice."""
        self.connection.exec_driver_sql("SET @stampsync_zone = @@time_zone, time_zone = '+00:00'")
        try:
            yield
        finally:
            if not self.connection.invalidated:
                self.connection.exec_driver_sql("SET time_zone = @stampsync_zone")

    def _insert(self, sheet: Sheet, pieces: Iterator[Rows]) -> int:
        table = self.target.table(column.name for column in sheet.layout.values())
        keys, constants, total = table.c.keys(), sheet.constants, 0
        types = [PYTHON_TYPES.get(column.type, str) for column in sheet.layout.values()]
        for _, columns in pieces:
            rows = (
                {
                    key: None if text is None else convert(text)
                    for key, convert, text in zip(keys, types, (*row, *constants), strict=True)
                }
                for row in zip(*(column.to_pylist() for column in columns), strict=True)
            )
            while batch := list(itertools.islice(rows, 5000)):
                self.connection.execute(table.insert(), batch)
                total += len(batch)
        return total


def inserter_for(target: Target) -> Inserter:
    driver = target.connection.dialect.driver
    if driver == "psycopg":
        return PostgresCopy(target)
    return SqliteValues(target) if driver == "pysqlite" else PortableInserts(target)
