"""Making a feed's steps, and the notifiers, with their plugins."""

import contextlib
import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from stampsync.config.document import Environment
from stampsync.config.model import Channel, Feed
from stampsync.config.places import splits
from stampsync.config.registry import Registry, UnloadedStep
from stampsync.config.settings import NotifySettings
from stampsync.config.steps import Contents, ContentSettings, FeedStep, StepSettings, Table
from stampsync.config.values import listed, within
from stampsync.local.lock import short_id
from stampsync.plugin import ConfigError, PluginError, Settings, Step, to_json

Shape = TypeVar("Shape", bound=Struct)


class Plugins(Struct, kw_only=True):
    folder: Path
    state: Path
    registry: Registry
    environment: Environment
    are_wanted: bool
    """False for a command that only reads, which needs neither the plugins nor their secrets."""

    def add_to(self, feeds: Sequence[Feed], tables: Sequence[Table]) -> list[Feed]:
        """Give the feeds with their steps. `tables` are their `[[feed]]` tables."""
        built, archives, outputs = [], dict[str, list[str]](), dict[str, list[str]]()
        for feed, table in zip(feeds, tables, strict=True):
            with within(f"feed '{feed.name}'"):
                built.append(self._with_steps(feed, table))
                archives.setdefault(self._spelt(table["destination"]), []).append(feed.name)
        for feed in built:
            for output in filter(None, (step.output for step in feed.steps)):
                for folder, path in splits(output):
                    for owner in archives.get(folder, ()):
                        outputs.setdefault(owner, []).append(path.replace("{feed}", feed.name))
        return [replace(feed, outputs=outputs.get(feed.name, ())) for feed in built]

    def channels(self, tables: Sequence[Table]) -> list[Channel]:
        channels: list[Channel] = []
        for number, table in enumerate(tables if self.are_wanted else (), start=1):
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

    def _with_steps(self, feed: Feed, feed_table: Table) -> Feed:
        given = _common(feed_table, ContentSettings)
        contents = Contents(listed(given.members), self.environment.fill(given.table, secret=False))
        steps, broken = list[FeedStep](), feed.broken
        for number, table in enumerate(given.step, start=1):
            with within(f"step {number}"):
                shape = _common(table, StepSettings)
                step: Step = UnloadedStep()
                if shape.when == "complete" and not feed.roster:
                    raise ConfigError('when = "complete" needs `expect` on the feed')
                try:
                    if self.are_wanted:
                        own = self._own(table, StepSettings)
                        own = replace(own, fields=feed.selection.fields, members=contents.members, table=contents.table)
                        step = self.registry.make("steps", shape.type, own)
                except PluginError as error:
                    broken = broken or str(error)
                name, key = _unique(shape.name or shape.type, [step.name for step in steps]), _step_key(table, contents)
                complete = shape.when == "complete"
                steps.append(FeedStep(name, shape.type, key, complete, step, str(table), self._output(table)))
        return replace(feed, contents=contents, steps=steps, broken=broken)

    def _spelt(self, place: str) -> str:
        """Give a path or URL in full, as the config spells it."""
        place = str(self.environment.fill(place, secret=False))
        return place.rstrip("/") if "://" in place else os.path.normpath(self.folder / os.path.expanduser(place))

    def _output(self, table: Table) -> str | None:
        with contextlib.suppress(ConfigError):  # `status` runs without the steps' variables.
            if isinstance(to := table.get("to"), str):
                return self._spelt(to)
        return None

    def _own(self, table: Table, shape: type[Struct]) -> Settings:
        """Give the keys of a table that are its plugin's."""
        ours = shape.__struct_fields__
        rest = self.environment.fill({key: value for key, value in table.items() if key not in ours}, secret=True)
        return Settings(rest, self.folder, other_keys=ours)


def _common(table: Table, shape: type[Shape]) -> Shape:
    return Settings({key: value for key, value in table.items() if key in shape.__struct_fields__}).read(shape)


def _step_key(table: Table, contents: Contents) -> str:
    """It is stored. A feed's way of reading counts only where it is set, and never for a command, which reads none."""
    reading = {"feed.members": contents.members, "feed.table": contents.table} if table["type"] != "command" else {}
    items = [item for item in table.items() if item[0] != "name"] + [item for item in reading.items() if item[1]]
    return short_id(to_json(sorted(items)).decode())


def _unique(name: str, taken: Collection[str]) -> str:
    return name if name not in taken else f"{name} {len(taken) + 1}"
