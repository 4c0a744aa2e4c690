"""What the load step is asked to do, each on a connection of its own."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from stampsync.plugin import Delivered, Done, Job, Parked
from stampsync_tables import sqlite_file
from stampsync_tables.database import (
    CONNECT_SECONDS,
    Database,
    connect,
    database_url,
    describe,
    sqlite_path,
)
from stampsync_tables.file_loader import FileLoader
from stampsync_tables.files import Files
from stampsync_tables.loader import Loader
from stampsync_tables.options import LoadOptions
from stampsync_tables.routing import described
from stampsync_tables.snapshot_loader import SnapshotLoader
from stampsync_tables.table_names import TableNames
from stampsync_tables.target import Target, longest_name


def check(options: LoadOptions, folder: Path) -> None:
    url = database_url(options.url, folder)
    if (path := sqlite_path(url)) and not path.exists():
        return  # connecting would create it
    with connect(url, CONNECT_SECONDS, f"table {options.table}") as database:
        names = TableNames(options.table, longest_name(database.connection.dialect))
        if not names.fields:
            with database.transaction(f"table {options.table}"):
                Target(database.connection, names.name({}), options).require_bookkeeping()


def load(job: Job, options: LoadOptions, folder: Path) -> Iterator[Done | Parked]:
    url = database_url(options.url, folder)
    with Files(options) as files:
        path = sqlite_path(url)
        created = path and not path.exists() and sqlite_file.create(path, files.stats(job.files))
        with connect(url, job.patience, f"table {options.table}") as database:
            if created:
                sqlite_file.mark(database)
            loader = _loader(database, job, options, files)
            try:
                yield from loader.load()
            except Exception:
                yield from loader.result()  # what was committed before the fault is still done
                raise
            yield from loader.result()


def forgotten(job: Job, options: LoadOptions, folder: Path) -> list[Delivered]:
    url = database_url(options.url, folder)
    if (path := sqlite_path(url)) and not path.exists():
        return list(job.files)
    with Files(options) as files, connect(url, job.patience, f"table {options.table}") as database:
        return _loader(database, job, options, files).forgotten()


def withdraw(job: Job, gone: Sequence[Delivered], options: LoadOptions, folder: Path) -> Iterator[Done]:
    url = database_url(options.url, folder)
    if (path := sqlite_path(url)) and not path.exists():
        return
    with Files(options) as files, connect(url, job.patience, f"table {options.table}") as database:
        if tables := _loader(database, job, options, files).withdraw(gone):
            yield Done(gone, f"{described(tables)} in {describe(database.url)}", 0, 0)


def _loader(database: Database, job: Job, options: LoadOptions, files: Files) -> Loader:
    return (SnapshotLoader if options.replace == "table" else FileLoader)(database, job, options, files)
