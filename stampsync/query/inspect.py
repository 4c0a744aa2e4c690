"""What is at a path or URL."""

import datetime as dt
import math
import os
import time
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from stampsync.config import Config
from stampsync.config.values import parse_moment, within
from stampsync.engine.move.selection import instant_ns
from stampsync.local import LocalStore, syscalls
from stampsync.plugin import ConfigError, Entry, Settings, Store


class Facts(Struct, gc=False):
    exists: bool
    name: str
    type: str | None = None
    size: int | None = None
    created: dt.datetime | None = None
    modified: dt.datetime | None = None


class Inspection:
    def __init__(self, config: Config, place: str, after: str | None, before: str | None) -> None:
        if not place:
            raise ConfigError("the path is empty; is a shell variable unset?")
        self._zone = config.calendar.zone
        self._after = self._instant("--modified-after", after, -math.inf)
        self._before = self._instant("--modified-before", before, math.inf)
        if self._after >= self._before:
            raise ConfigError("--modified-after is not earlier than --modified-before, so nothing could be listed")
        self._store, self._path = _open(config, place)
        location = self._store.location if "://" in place else os.path.abspath(os.path.expanduser(place))
        name = (self._path or location).rstrip("/").rpartition("/")[2] or "/"
        entry = self._stat()
        self.facts = self._facts(entry, name) if entry else Facts(False, name)
        self.in_window = None if after is None and before is None else bool(entry and self._is_in_window(entry))

    def close(self) -> None:
        self._store.close()

    def children(self) -> Iterator[Facts]:
        for entry in filter(self._is_in_window, self._store.list(self._path)):
            yield self._facts(entry, entry.path.rpartition("/")[2])

    def _stat(self) -> Entry | None:
        root = self._store.local_path
        if root and not root.is_dir():  # A local store's root can only be a folder.
            entry = LocalStore(root.parent).stat(root.name)
            return entry and replace(entry, path="")
        return self._store.stat(self._path)

    def _is_in_window(self, entry: Entry) -> bool:
        """A folder in an object store has no time, and is always listed."""
        return not _has_time(entry) or self._after <= entry.modified_ns < self._before

    def _facts(self, entry: Entry, name: str) -> Facts:
        root = self._store.local_path
        created = syscalls.created_ns(str(root / entry.path)) if root else entry.created_ns
        modified = entry.modified_ns if _has_time(entry) else None
        size = entry.size if entry.kind == "file" else None
        return Facts(True, name, entry.kind, size, self._time(created), self._time(modified))

    def _time(self, nanoseconds: int | None) -> dt.datetime | None:
        if nanoseconds is None:
            return None
        try:
            moment = dt.datetime.fromtimestamp(0, dt.UTC) + dt.timedelta(microseconds=nanoseconds // 1000)
            return moment.astimezone(self._zone)
        except (OverflowError, ValueError):  # A sender can set a time beyond the year 9999.
            return None

    def _instant(self, option: str, text: str | None, otherwise: float) -> float:
        now = time.time()
        with within(option):
            return instant_ns(None if text is None else parse_moment(text, self._zone, now), now, otherwise)


def _has_time(entry: Entry) -> bool:
    return entry.kind != "folder" or entry.modified_ns != 0


def _open(config: Config, place: str) -> tuple[Store, str]:
    """A URL under a feed's source or destination is reached with that feed's options."""
    if "://" not in place:
        return LocalStore(Path(os.path.expanduser(place))).resolved(), ""
    url = f"{place.rstrip('/')}/"
    for store in (store for feed in config.feeds for store in (feed.source, *feed.targets)):
        if url.startswith(root := f"{store.location.rstrip('/')}/"):
            return store, url.removeprefix(root).rstrip("/")
    return config.registry.store(place, Settings(role="source")), ""
