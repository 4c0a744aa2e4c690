"""From a `[[feed]]` table to a feed."""

import datetime as dt
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

from msgspec import Struct

from stampsync.config import values
from stampsync.config.document import Environment
from stampsync.config.model import Feed
from stampsync.config.places import Paths, check_target, own_paths_in
from stampsync.config.registry import Registry, Unavailable
from stampsync.config.roster_file import RosterFile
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
from stampsync.rules.patterns import HOUR, Pattern
from stampsync.rules.roster import Roster
from stampsync.rules.same_file import SameFile
from stampsync.rules.selection import Selection
from stampsync.rules.sidecars import ChecksumFile, Sidecar

Value = TypeVar("Value")
_LONGEST_DUE_AFTER = 100 * 86_400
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
            return _setting(shape, key, parse)

        calendar, hourly = self._calendar(shape), shape.every == "hour"
        source, destination, quarantine = self._stores(shape)
        with within("expect"):
            expected = values.parse_expected(shape.expect) if isinstance(shape.expect, dict) else {}
        selection = Selection(
            setting("match", lambda texts: [Pattern(text, expected, hourly=hourly) for text in listed(texts)]) or (),
            setting("exclude", lambda texts: [Pattern(text) for text in listed(texts)]) or (),
            own_paths_in(source, [*self.own_paths, *map(self._local, listed(shape.roster))], self.paths),
        )
        with within("expect"):
            _check_captured(expected, selection)
            roster = Roster(expected, hourly=hourly) if shape.expect else None
        roster_file = setting("roster", lambda path: self._roster_file(path, shape, selection))
        with within("layout"):
            layout = Layout(shape.layout, selection.fields)
        same_file = None if shape.same_file is None else [*listed(shape.same_file), *[HOUR] * hourly]
        with within("same_file"):
            _check_captured(same_file or (), selection)
        moment = partial(values.parse_moment, zone=calendar.zone, now=time.time())
        feed = Feed(
            name=shape.name,
            formerly=listed(shape.formerly),
            destination_options=shape.destination_options,
            same_file=SameFile(
                same_file,
                roster_file.roster if roster_file else (lambda: roster) if roster else None,
                shape.resend == "adds",
            ),
            source=source,
            destination=destination,
            quarantine=quarantine if shape.on_reject == "quarantine" else None,
            withdrawn_to=quarantine,
            retain=setting("retain", parse_duration),
            requires=setting("requires", lambda places: [self._required(place, shape) for place in listed(places)])
            or (),
            selection=selection,
            layout=layout,
            expect=roster,
            roster_file=roster_file,
            rejects_unusual=shape.on_unusual == "reject",
            calendar=calendar,
            min_size=setting("min_size", parse_size) or 0,
            max_size=setting("max_size", parse_size),
            modified_after=setting("modified_after", moment),
            modified_before=setting("modified_before", moment),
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

    def _calendar(self, shape: FeedSettings) -> Calendar:
        _check_schedule(shape)
        return Calendar(
            _setting(shape, "timezone", values.parse_zone) or self.zone,
            _setting(shape, "due", values.parse_time),
            shape.due_after_days,
            _setting(shape, "workdays", lambda words: set(map(values.parse_weekday, words))) or range(7),
            _setting(shape, "holidays", lambda given: list(map(values.parse_holiday, given))) or (),
            shape.expect_on == "workdays",
            shape.every,
            _setting(shape, "due_on", lambda given: values.parse_due_on(given, shape.every)),
            _setting(shape, "due_after", parse_duration) or 0,
            dt.timedelta(days=shape.date_offset),
        )

    def _roster_file(self, path: str, shape: FeedSettings, selection: Selection) -> RosterFile:
        hourly = shape.every == "hour"
        if shape.expect:
            raise ConfigError("it takes the place of `expect`; give one of them")
        if "://" in path:
            raise ConfigError("it must be a local file")
        if not (captured := [field for field in selection.fields if not (hourly and field == HOUR)]):
            raise ConfigError("every `match` pattern must capture a field for its columns, such as {store}")
        return RosterFile(self._local(path), captured, selection.include, hourly=hourly)

    def _local(self, path: str) -> Path:
        return Path(os.path.abspath(self.folder / os.path.expanduser(path)))


def _setting(shape: FeedSettings, key: str, parse: Callable[[Any], Value]) -> Value | None:
    with within(key):
        return None if (given := getattr(shape, key)) is None else parse(given)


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
    if feed.calendar.due_after > _LONGEST_DUE_AFTER:
        raise ConfigError('due_after: it can be "100d" at most')


def _check_schedule(shape: FeedSettings) -> None:
    by_day = shape.due is not None or shape.due_after_days > 0
    if (by_day or shape.due_on is not None or shape.due_after is not None) and not (shape.expect or shape.roster):
        raise ConfigError("a deadline needs `expect` or `roster`; `expect = true` asks for one file in each period")
    if shape.every != "hour" and shape.due_after is not None:
        raise ConfigError('due_after: it needs every = "hour"; other feeds have `due` and `due_after_days`')
    if shape.every == "hour" and by_day:
        raise ConfigError('an hourly feed has no `due` or `due_after_days`; set due_after = "20m" instead')
    if shape.every == "hour" and not shape.match:
        raise ConfigError('an hourly feed needs a `match` with %H, such as "*_{date:%Y%m%d_%H}.csv"')
