"""From a `[[feed]]` table to a feed."""

import contextlib
import datetime as dt
import os
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from stampsync.config import values
from stampsync.config.document import Environment
from stampsync.config.model import Channel, Feed, FeedStep
from stampsync.config.places import Paths, check_target, own_paths_in
from stampsync.config.registry import Registry, Unavailable, UnloadedStep
from stampsync.config.settings import FeedSettings, NotifySettings, StepSettings, Table
from stampsync.config.values import listed, within
from stampsync.local.lock import short_id
from stampsync.plugin import (
    ConfigError,
    PluginError,
    Settings,
    Step,
    Store,
    parse_duration,
    parse_size,
    suggest,
    to_json,
)
from stampsync.rules.calendars import Calendar
from stampsync.rules.names import Layout
from stampsync.rules.patterns import Pattern
from stampsync.rules.roster import Roster
from stampsync.rules.same_file import SameFile
from stampsync.rules.selection import Selection
from stampsync.rules.sidecars import ChecksumFile, Sidecar

Value = TypeVar("Value")
Shape = TypeVar("Shape", StepSettings, NotifySettings)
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
        """Build all of a feed but its steps."""
        filled = {
            key: value if key == "step" else self.environment.fill(value, secret=key in _MAY_HOLD_SECRETS)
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
            quarantine=quarantine,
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
            members=listed(shape.members),
            table=shape.table,
            steps=(),
        )
        if self.settle is not None:
            feed.settle = self.settle
        feed.broken = next((store.reason for store in (source, *feed.targets) if isinstance(store, Unavailable)), None)
        _check_agreement(feed, shape)
        return feed

    def add_steps(self, feed: Feed, tables: Sequence[Table], *, plugins: bool) -> None:
        steps: list[FeedStep] = []
        for number, table in enumerate(tables, start=1):
            with within(f"step {number}"):
                shape = _common(table, StepSettings)
                step: Step = UnloadedStep()
                if shape.when == "complete" and not feed.roster:
                    raise ConfigError('when = "complete" needs `expect` on the feed')
                try:
                    if plugins:
                        own = self._own(table, StepSettings)
                        own = replace(own, fields=feed.selection.fields, members=feed.members, table=feed.table)
                        step = self.registry.make("steps", shape.type, own)
                except PluginError as error:
                    feed.broken = feed.broken or str(error)
                name, key = _unique(shape.name or shape.type, [step.name for step in steps]), _step_key(table, feed)
                complete = shape.when == "complete"
                steps.append(FeedStep(name, shape.type, key, complete, step, str(table), self._output(table)))
        feed.steps = steps

    def spelt(self, place: str) -> str:
        """Give a path or URL in full, as the config spells it."""
        return place.rstrip("/") if "://" in place else os.path.normpath(self.folder / os.path.expanduser(place))

    def _output(self, table: Table) -> str | None:
        with contextlib.suppress(ConfigError):  # `status` runs without the steps' variables.
            if isinstance(to := table.get("to"), str):
                return self.spelt(self.environment.fill(to, secret=False))
        return None

    def channels(self, tables: Sequence[Table]) -> list[Channel]:
        channels: list[Channel] = []
        for number, table in enumerate(tables, start=1):
            with within(f"notify {number}"):
                shape, settings = _common(table, NotifySettings), self._own(table, NotifySettings)
                try:
                    parts, broken = self.registry.make("notifiers", shape.type, settings).parts(), None
                except PluginError as error:
                    parts, broken = [None], str(error)
                for part in parts:
                    name = _unique(shape.name or shape.type, [channel.name for channel in channels])
                    channels.append(Channel(name, shape.on, part, broken))
        return channels

    def _own(self, table: Table, shape: type[Shape]) -> Settings:
        """Give the keys of a table that are its plugin's."""
        ours = shape.__struct_fields__
        rest = self.environment.fill({key: value for key, value in table.items() if key not in ours}, secret=True)
        return Settings(rest, self.folder, other_keys=ours)

    def _stores(self, shape: FeedSettings) -> tuple[Store, Store, Store | None]:
        with within("source"):
            source = self._store(shape.source, "source", shape.source_options)
        with within("destination"):
            destination = self._store(shape.destination, "destination", shape.destination_options)
            check_target(destination, source, self.paths)
        if shape.on_reject != "quarantine":
            return source, destination, None
        with within("quarantine"):
            quarantine = self._store(shape.quarantine, "destination", _options_for(shape.quarantine, shape))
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


def _common(table: Table, shape: type[Shape]) -> Shape:
    return Settings({key: value for key, value in table.items() if key in shape.__struct_fields__}).read(shape)


def _options_for(place: str, shape: FeedSettings) -> Table:
    """A further URL gets the options of the feed's own URL with the same scheme."""
    scheme = place.partition("://")[0] + "://"
    if shape.destination.startswith(scheme):
        return shape.destination_options
    return shape.source_options if shape.source.startswith(scheme) else {}


def _check_captured(fields: Iterable[str], selection: Selection) -> None:
    for field in sorted(set(fields).difference(selection.fields)):
        raise ConfigError(f"not every `match` pattern captures {{{field}}}; {suggest(field, selection.fields)}")


def _step_key(table: Table, feed: Feed) -> str:
    """It is stored. A feed's way of reading counts only where it is set, and never for a command, which reads none."""
    reading = {"feed.members": feed.members, "feed.table": feed.table} if table["type"] != "command" else {}
    items = [item for item in table.items() if item[0] != "name"] + [item for item in reading.items() if item[1]]
    return short_id(to_json(sorted(items)).decode())


def _unique(name: str, taken: Collection[str]) -> str:
    return name if name not in taken else f"{name} {len(taken) + 1}"


def _check_agreement(feed: Feed, shape: FeedSettings) -> None:
    if feed.max_size is not None and feed.max_size < feed.min_size:
        raise ConfigError("max_size is below min_size, so every file would be rejected")
    after, before = feed.modified_after, feed.modified_before
    if isinstance(after, dt.datetime) and isinstance(before, dt.datetime) and after >= before:
        raise ConfigError("modified_after is not earlier than modified_before, so no file could be taken")
    if feed.calendar.has_deadline and not feed.roster:
        raise ConfigError("a deadline needs `expect`; `expect = true` asks for at least one file a day")
