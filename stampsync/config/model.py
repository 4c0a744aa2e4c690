"""A config that is ready to run."""

import datetime as dt
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from stampsync.config.registry import Registry
from stampsync.plugin import Notifier, Step, Store
from stampsync.rules.calendars import Calendar
from stampsync.rules.names import Layout
from stampsync.rules.roster import Roster
from stampsync.rules.selection import Selection
from stampsync.rules.sidecars import ChecksumFile, Sidecar

Moment = dt.datetime | dt.timedelta
"""An instant, or an age."""


class FeedStep(Struct, frozen=True):
    name: str
    type: str
    key: str
    """Changes with the settings, so that a mended step gets its parked files again."""
    when_complete: bool
    step: Step


class Channel(Struct, frozen=True):
    name: str
    on: Collection[str]
    notifier: Notifier | None
    broken: str | None = None


class Rival(Struct, frozen=True):
    """Another feed that sees some of the same files. Its path for one is `above` + ours, less `below`."""

    name: str
    selection: Selection
    above: str
    below: str

    def wants(self, path: str) -> bool:
        return path.startswith(self.below) and self.selection.match(self.above + path[len(self.below) :]) is not None


class Feed(Struct, kw_only=True):
    name: str
    source: Store
    destination: Store
    quarantine: Store | None
    requires: Sequence[tuple[Store, str]]
    selection: Selection
    layout: Layout
    roster: Roster | None
    calendar: Calendar
    min_size: int
    max_size: int | None
    modified_after: Moment | None
    modified_before: Moment | None
    delete_undersized: bool
    keep_source: bool
    settle: float | None
    marker: Sidecar | None
    checksum_file: ChecksumFile | None
    checksum: str
    mode: int | None
    members: Sequence[str]
    table: Mapping[str, object]
    steps: Sequence[FeedStep]
    rivals: Sequence[Rival] = ()
    broken: str | None = None
    """Why a plugin that it needs could not be loaded."""

    @property
    def sidecars(self) -> list[Sidecar]:
        return [sidecar for sidecar in (self.marker, self.checksum_file) if sidecar]

    @property
    def targets(self) -> list[Store]:
        return [self.destination, *([self.quarantine] if self.quarantine else [])]


class Config(Struct, kw_only=True):
    path: Path | None
    state: Path
    calendar: Calendar
    feeds: Sequence[Feed]
    """Those that the command line chose."""
    channels: Sequence[Channel]
    secrets: Collection[str]
    registry: Registry
    workers: int | None

    def close(self) -> None:
        for feed in self.feeds:
            for store in (feed.source, *feed.targets, *(store for store, _ in feed.requires)):
                store.close()
