"""Making a feed's checks and steps, and the notifiers, with their plugins."""

import contextlib
import graphlib
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from stampsync.config.document import Environment
from stampsync.config.model import Channel, Feed
from stampsync.config.places import splits
from stampsync.config.registry import Kind, Registry, UnloadedStep
from stampsync.config.settings import NotifySettings
from stampsync.config.steps import CheckSettings, Contents, ContentSettings, FeedCheck, FeedStep, StepSettings, Table
from stampsync.config.values import listed, within
from stampsync.local.lock import short_id
from stampsync.plugin import ConfigError, PluginError, Settings, Store, suggest, to_json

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
        _check_wait_for(built)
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
        contents = Contents(
            listed(given.members), self.environment.fill(given.table, secret=False), given.decrypt is not None
        )
        steps, checks, broken = list[FeedStep](), list[FeedCheck](), [feed.broken] if feed.broken else []

        def make(kind: Kind, name: str, table: Table, shape: type[Struct]) -> Any:
            """Give None if its plugin is broken, or is not wanted."""
            try:
                if self.are_wanted:
                    return self.registry.make(kind, name, self._for_feed(self._own(table, shape), feed, contents))
            except PluginError as error:
                broken.append(str(error))
            return None

        with within("decrypt"):
            decrypter = None if given.decrypt is None else make("ciphers", "decrypt", given.decrypt, Struct)
        for number, table in enumerate(given.check, start=1):
            with within(f"check {number}"):
                its = _common(table, CheckSettings)
                if check := make("checks", its.type, table, CheckSettings):
                    checks.append(FeedCheck(_unique(its.name or its.type, [one.name for one in checks]), check))
        for number, table in enumerate(given.step, start=1):
            with within(f"step {number}"):
                shape = _common(table, StepSettings)
                if (complete := shape.when == "complete") and not feed.roster:
                    raise ConfigError('when = "complete" needs `expect` on the feed')
                step = make("steps", shape.type, table, StepSettings) or UnloadedStep()
                name, key = _unique(shape.name or shape.type, [step.name for step in steps]), _step_key(table, contents)
                output, wait_for = self._output(table), listed(shape.wait_for)
                if shape.type == "copy" and self._takes_back(feed_table, output):
                    raise ConfigError("to: it lies in the feed's source, so each copy would arrive again; set `match`")
                steps.append(FeedStep(name, shape.type, key, complete, step, str(table), output, wait_for))
        text = str([given.check, given.decrypt, given.members, given.table]) if given.check or decrypter else ""
        contents = replace(contents, decrypter=decrypter, checks=checks, checks_text=text)
        return replace(feed, contents=contents, steps=steps, broken=next(iter(broken), None))

    def _for_feed(self, settings: Settings, feed: Feed, contents: Contents) -> Settings:
        return replace(
            settings,
            fields=feed.selection.fields,
            members=contents.members,
            table=contents.table,
            encrypted=contents.is_encrypted,
            open_store=self._open_store,
            open_encrypter=lambda keys: self.registry.make("ciphers", "encrypt_to", Settings(keys, self.folder)),
        )

    def _open_store(self, place: str, options: Mapping[str, Any]) -> Store:
        return self.registry.store(
            place, Settings(options, self.folder, role="destination", state=self.state / "stores")
        )

    def _spelt(self, place: str) -> str:
        """Give a path or URL in full, as the config spells it."""
        place = str(self.environment.fill(place, secret=False))
        return place.rstrip("/") if "://" in place else os.path.normpath(self.folder / os.path.expanduser(place))

    def _takes_back(self, feed_table: Table, output: str | None) -> bool:
        takes_all = not {"match", "exclude"}.intersection(feed_table)
        return takes_all and (output or "").startswith(f"{self._spelt(feed_table['source'])}/")

    def _output(self, table: Table) -> str | None:
        with contextlib.suppress(ConfigError):  # `status` runs without the steps' variables.
            if isinstance(to := table.get("to"), str):
                return self._spelt(to + "{name}" * to.endswith("/"))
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
    reading = {"feed.members": contents.members, "feed.table": contents.table, "feed.decrypt": contents.is_encrypted}
    items = [item for item in table.items() if item[0] not in ("name", "wait_for")]
    items += [item for item in reading.items() if item[1] and table["type"] != "command"]
    return short_id(to_json(sorted(items)).decode())


def _check_wait_for(feeds: Sequence[Feed]) -> None:
    awaited = {feed.name: [name for step in feed.steps for name in step.wait_for] for feed in feeds}
    for feed, names in awaited.items():
        for name in (name for name in names if name not in awaited):
            raise ConfigError(f"feed '{feed}': wait_for: there is no feed '{name}'; {suggest(name, awaited)}")
    try:
        graphlib.TopologicalSorter(awaited).prepare()
    except graphlib.CycleError as error:
        circle = " waits for ".join(f"'{name}'" for name in reversed(error.args[1]))
        raise ConfigError(f"wait_for: feed {circle}, so none of them could ever be complete") from None


def _unique(name: str, taken: Collection[str]) -> str:
    return name if name not in taken else f"{name} {len(taken) + 1}"
