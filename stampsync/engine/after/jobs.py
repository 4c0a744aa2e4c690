"""A date's files as a step sees them."""

import contextlib
import datetime as dt
import os
import time
from collections.abc import Iterator, Sequence
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import xxhash
from msgspec.structs import replace

from stampsync.catalog import File
from stampsync.catalog.files import current_files
from stampsync.catalog.locations import located
from stampsync.config import Feed
from stampsync.config.steps import FeedStep
from stampsync.engine.after.sending import open_sender
from stampsync.engine.context import Run
from stampsync.ledger import Ledger
from stampsync.ledger.arrivals import Recorded
from stampsync.plugin import Delivered, Entry, Job, Notes, Store
from stampsync.rules.names import name_values


class Jobs:
    def __init__(self, run: Run, feed: Feed) -> None:
        self._run, self._feed, self._catalog = run, feed, run.catalog(feed)
        self._rank = cache(self._find_rank)
        self._held: dict[str, set[str]] = {}

    def job(self, step: FeedStep, date: dt.date, latest: float | None, files: Sequence[Delivered], **more: Any) -> Job:
        """`latest` is the time of the date's last delivery."""
        config, feed = self._run.config, self._feed
        now = feed.calendar.local(self._run.clock() if latest is None else latest)
        former = {*feed.formerly, *self._run.ledger.routes.former_names(feed.name)}
        return Job(
            feed.name,
            date,
            files,
            {"feed": feed.name, "date": date, "now": now},
            config.state / "steps" / step.type,
            former_names=sorted(former.difference(config.configured)),
            other_feeds=config.configured.keys() - {feed.name},
            rank=self._rank,
            patience=config.patience,
            notes=_LedgerNotes(self._run.ledger, f"step {step.type}"),
            sender=partial(open_sender, self._run, feed, step.type, date),
            held=self._held.setdefault(step.name, set()),
            **more,
        )

    def describe_withdrawn(self, date: dt.date, rows: Sequence[Recorded], left: Sequence[Delivered]) -> list[Delivered]:
        """Leave out those that an earlier version will replace."""
        feed, keys = self._feed, {file.key for file in left}
        gone = current_files([replace(row, gone=None) for row in rows], feed.same_file, feed.selection)
        return [self.describe(file, date, keys, None) for file in gone if file.key not in keys]

    def describe(self, file: File, date: dt.date, keys: set[str], entry: Entry | None) -> Delivered:
        """As one that a step has done. `keys` are those of the date's files, and `entry` is how its copy was found."""
        feed, row, store = self._feed, file.current, self._catalog.store_of(file.current)
        location = located(store, row.path)
        values = {
            **dict.fromkeys(feed.selection.fields, ""),
            **file.fields,
            **name_values(row.source.rpartition("/")[2]),
            "feed": feed.name,
            "date": date,
            "now": feed.calendar.local(row.time),
            "path": location,
        }
        # Its name without the version is then another date's file, whose rows must stay.
        is_one_of_many = feed.same_file.adds and feed.layout.joins_dates
        return Delivered(
            *(file.key, location, row.size, row.checksum, values, False, partial(_fetch, store, row.path)),
            adopted=row.outcome == "adopted",
            adopted_checksums={one.checksum for one in file.versions if one.outcome != "delivered"},
            replaces=() if is_one_of_many else file.aliases - keys,
            decrypter=feed.contents.decrypter,
            stamp=self._stamp(file, location, entry) if entry else None,
            time=row.time,
            modified_ns=row.modified_ns,
        )

    def _stamp(self, file: File, location: str, entry: Entry) -> int:
        row = file.current
        of_values = f"{location} {row.date} {row.source} {row.time} {file.fields}"
        of_copy = f"{row.checksum} {entry.size} {entry.modified_ns} {entry.identity} {entry.changed_ns} {entry.mode}"
        return xxhash.xxh3_64_intdigest(os.fsencode(f"{self._settings} {of_values} {of_copy}"))

    @cached_property
    def _settings(self) -> str:
        feed = self._feed
        zone = feed.calendar.zone or (time.tzname, time.timezone)
        return f"{feed.name} {zone} {feed.contents.checks_version()}"

    def _find_rank(self, date: dt.date) -> tuple[dt.date, float, bool]:
        """A slip such as 2072 for 2027 must not keep every later file out of a snapshot."""
        calendar = self._feed.calendar
        has_come = date <= calendar.today(self._run.clock())
        files = self._catalog.recorded(date) or ([] if has_come else self._catalog.day(date).files)
        rows = [file.current for file in files] or self._catalog.withdrawn(date)  # Its output may still be there.
        delivered = max((row.time for row in rows), default=0)
        delivered = 0 if delivered > self._run.clock() + 300 else delivered  # A run's clock was ahead.
        return date if has_come else calendar.today(delivered), delivered, has_come


class _LedgerNotes(Notes):
    def __init__(self, ledger: Ledger, scope: str) -> None:
        self._ledger, self._scope = ledger, scope

    def get(self, key: str) -> str | None:
        return self._ledger.notes.get(self._scope, key)

    def put(self, key: str, note: str | None) -> None:
        self._ledger.notes.put(self._scope, key, note)


@contextlib.contextmanager
def _fetch(store: Store, path: str) -> Iterator[Path]:
    if store.local_path:
        yield store.local_path / path
        return
    import tempfile

    with tempfile.TemporaryDirectory(prefix="stampsync-") as folder:
        download = Path(folder, path.rpartition("/")[2])
        with download.open("wb") as file:
            file.writelines(store.read(path))
        yield download
