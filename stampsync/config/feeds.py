"""From a `[[feed]]` table to a feed."""

import datetime as dt
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar

from msgspec import Struct

from stampsync.config import values
from stampsync.config.document import Environment
from stampsync.config.model import Feed
from stampsync.config.places import Paths, check_target, own_paths_in
from stampsync.config.registry import Registry, Unavailable
from stampsync.config.settings import FeedSettings
from stampsync.config.steps import FOR_PLUGINS, Table
from stampsync.config.values import listed, within
from stampsync.plugin import (
    ConfigError,
    Settings,
    Store,
    parse_duration,
    parse_size,
    suggest,
)
from stampsync.rules.calendars import Calendar
from stampsync.rules.names import Layout
from stampsync.rules.patterns import Pattern
from stampsync.rules.roster import Roster
from stampsync.rules.same_file import SameFile
from stampsync.rules.selection import Selection
from stampsync.rules.sidecars import ChecksumFile, Sidecar

Value = TypeVar("Value")
_MAY_HOLD_SECRETS = ("source_options", "destination_options")


class Builder(Struct, kw_only=True):
    folder: Path
    state: Path
    zone: dt.tzinfo | None
    registry: Registry
    environment: Environment
    own_paths: Sequence[Path]
    paths: Paths
    """It goes by spelling alone: building a feed touches none of its folders."""
    settle: float | None
    """From the command line; it beats each feed's own."""

    def feed(self, table: Table) -> Feed:
        """Build all of a feed but what `Plugins` adds."""
        filled = {
            key: value if key in FOR_PLUGINS else self.environment.fill(value, secret=key in _MAY_HOLD_SECRETS)
            for key, value in table.items()
        }
        return self.feed_from(Settings(filled).read(FeedSettings))

    def feed_from(self, shape: FeedSettings) -> Feed:
        def setting(key: str, parse: Callable[[Any], Value]) -> Value | None:
            with within(key):
                return None if (given := getattr(shape, key)) is None else parse(given)

        source, destination, quarantine = self._stores(shape)
        with within("expect"):
            expected = values.parse_expected(shape.expect) if isinstance(shape.expect, dict) else {}
        selection = Selection(
            setting("match", lambda texts: [Pattern(text, expected) for text in listed(texts)]) or (),
            setting("exclude", lambda texts: [Pattern(text) for text in listed(texts)]) or (),
            own_paths_in(source, self.own_paths, self.paths),
        )
        with within("expect"):
            _check_captured(expected, selection)
            roster = Roster(expected) if shape.expect else None
        with within("layout"):
            layout = Layout(shape.layout, selection.fields)
        same_file = None if shape.same_file is None else listed(shape.same_file)
        with within("same_file"):
            _check_captured(same_file or (), selection)
        feed = Feed(
            name=shape.name,
            formerly=listed(shape.formerly),
            destination_options=shape.destination_options,
            same_file=SameFile(same_file, roster, shape.resend == "adds"),
            source=source,
            destination=destination,
            quarantine=quarantine if shape.on_reject == "quarantine" else None,
            withdrawn_to=quarantine,
            retain=setting("retain", parse_duration),
            requires=setting("requires", lambda places: [self._required(place, shape) for place in listed(places)])
            or (),
            selection=selection,
            layout=layout,
            roster=roster,
            calendar=Calendar(
                self.zone,
                setting("due", values.parse_time),
                shape.due_after_days,
                setting("workdays", lambda words: set(map(values.parse_weekday, words))) or range(7),
                setting("holidays", lambda given: list(map(values.parse_holiday, given))) or (),
                shape.expect_on == "workdays",
            ),
            min_size=setting("min_size", parse_size) or 0,
            max_size=setting("max_size", parse_size),
            modified_after=setting("modified_after", self._moment),
            modified_before=setting("modified_before", self._moment),
            delete_undersized=shape.on_reject == "delete",
            keep_source=shape.keep_source,
            settle=setting("settle", parse_duration),
            marker=setting("marker", Sidecar),
            checksum_file=setting("checksum_file", ChecksumFile),
            check_format=shape.check_format,
            linger=setting("linger", parse_duration) or 0,
            checksum=shape.checksum,
            mode=setting("mode", values.parse_mode),
        )
        if self.settle is not None:
            feed.settle = self.settle
        feed.broken = next((store.reason for store in (source, *feed.targets) if isinstance(store, Unavailable)), None)
        _check_agreement(feed, shape)
        return feed

    def _stores(self, shape: FeedSettings) -> tuple[Store, Store, Store]:
        with within("source"):
            source = self._store(shape.source, "source", shape.source_options)
        with within("destination"):
            destination = self._store(shape.destination, "destination", shape.destination_options)
            check_target(destination, source, self.paths)
        with within("quarantine"):
            quarantine = self._store(shape.quarantine, "destination", _options_for(shape.quarantine, shape))
            if shape.on_reject == "quarantine":
                check_target(quarantine, source, self.paths)
        return source, destination, quarantine

    def _store(self, place: str, role: Literal["source", "destination"], options: Mapping[str, Any]) -> Store:
        return self.registry.store(place, Settings(options, self.folder, role=role, state=self.state / "stores"))

    def _required(self, place: str, shape: FeedSettings) -> tuple[Store, str]:
        folder, slash, name = place.rstrip("/").rpartition("/")
        if folder.endswith(":/") or not name:
            folder, slash, name = place, "", ""
        return self._store(folder + slash or ".", "destination", _options_for(place, shape)), name

    def _moment(self, value: object) -> dt.datetime | dt.timedelta:
        return values.parse_moment(value, self.zone, time.time())


def _options_for(place: str, shape: FeedSettings) -> Table:
    """A further URL gets the options of the feed's own URL with the same scheme."""
    scheme = place.partition("://")[0] + "://"
    if shape.destination.startswith(scheme):
        return shape.destination_options
    return shape.source_options if shape.source.startswith(scheme) else {}


def _check_captured(fields: Iterable[str], selection: Selection) -> None:
    for field in sorted(set(fields).difference(selection.fields)):
        raise ConfigError(f"not every `match` pattern captures {{{field}}}; {suggest(field, selection.fields)}")


def _check_agreement(feed: Feed, shape: FeedSettings) -> None:
    if feed.max_size is not None and feed.max_size < feed.min_size:
        raise ConfigError("max_size is below min_size, so every file would be rejected")
    if feed.retain is not None and feed.retain < 86_400:
        raise ConfigError('retain: it must be a day or more, such as "90d"')
    after, before = feed.modified_after, feed.modified_before
    if isinstance(after, dt.datetime) and isinstance(before, dt.datetime) and after >= before:
        raise ConfigError("modified_after is not earlier than modified_before, so no file could be taken")
    if feed.calendar.has_deadline and not feed.roster:
        raise ConfigError("a deadline needs `expect`; `expect = true` asks for at least one file a day")
