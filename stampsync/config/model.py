"""A config that is ready to run."""

import datetime as dt
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from stampsync.config.registry import Registry
from stampsync.config.roster_file import RosterFile
from stampsync.config.steps import Contents, FeedStep
from stampsync.plugin import Notifier, Store
from stampsync.rules.calendars import Calendar
from stampsync.rules.names import Layout
from stampsync.rules.roster import Roster
from stampsync.rules.same_file import SameFile
from stampsync.rules.selection import Selection
from stampsync.rules.sidecars import ChecksumFile, Sidecar

Moment = dt.datetime | dt.timedelta
"""An instant, or an age."""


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
    formerly: Sequence[str]
    is_one_off: bool = False
    source: Store
    destination: Store
    quarantine: Store | None
    withdrawn_to: Store
    """The quarantine, whether or not rejects go there."""
    retain: float | None
    requires: Sequence[tuple[Store, str]]
    selection: Selection
    layout: Layout
    expect: Roster | None
    roster_file: RosterFile | None
    rejects_unusual: bool
    same_file: SameFile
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
    check_format: bool
    linger: float
    checksum: str
    mode: int | None
    destination_options: Mapping[str, object]
    contents: Contents = Contents()
    steps: Sequence[FeedStep] = ()
    outputs: Sequence[str] = ()
    """What any feed's steps write into this destination: paths in it, with fields."""
    rivals: Sequence[Rival] = ()
    broken: str | None = None
    """Why a plugin that it needs could not be loaded."""
    check_places: Callable[[], object] | None = None
    """Set if its folders did not answer while the config was loaded. It waits for them, and raises if one is wrong."""

    @property
    def roster(self) -> Roster | None:
        return self.roster_file.roster() if self.roster_file else self.expect

    @property
    def sidecars(self) -> list[Sidecar]:
        return [sidecar for sidecar in (self.marker, self.checksum_file) if sidecar]

    @property
    def targets(self) -> list[Store]:
        return [self.destination, *([self.quarantine] if self.quarantine else [])]


class Config(Struct, kw_only=True, dict=True):
    path: Path | None
    ledger: Path | str
    """The state folder, or a PostgreSQL URL."""
    state: Path
    """The state folder. With a URL, it is only for plugins that must keep files."""
    calendar: Calendar
    feeds: Sequence[Feed]
    """Those that the command line chose."""
    configured: Mapping[str, Feed]
    """All that the file has, by name."""
    channels: Sequence[Channel]
    secrets: Collection[str]
    registry: Registry
    workers: int | None
    patience: float

    @cached_property
    def places(self) -> set[str]:
        """The location of every folder and file of ours. One may lie inside a feed's archive."""
        feeds = (*self.configured.values(), *self.feeds)
        return {
            str(self.state),
            str(self.path),
            *(one.location for feed in feeds for one in (feed.source, feed.destination, feed.withdrawn_to)),
        }

    @cached_property
    def by_destination(self) -> dict[str, list[Feed]]:
        feeds: dict[str, list[Feed]] = {}
        for feed in self.configured.values():
            feeds.setdefault(feed.destination.location, []).append(feed)
        return feeds

    def close(self) -> None:
        for feed in self.feeds:
            for store in (feed.source, feed.destination, feed.withdrawn_to, *(store for store, _ in feed.requires)):
                store.close()
