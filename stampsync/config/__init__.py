"""Reads the settings and the command line, and loads plugins, into feeds that are ready to run."""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from stampsync.config.document import Environment, find_config, read_document
from stampsync.config.feeds import Builder
from stampsync.config.folders import Folders, resolved
from stampsync.config.model import Config, Feed
from stampsync.config.places import Paths
from stampsync.config.plugins import Plugins
from stampsync.config.registry import Registry
from stampsync.config.settings import FeedSettings, FileSettings
from stampsync.config.values import parse_zone, within
from stampsync.plugin import ConfigError, Settings, parse_duration, parse_timeout, redact, suggest
from stampsync.rules.calendars import Calendar

__all__ = ["Choice", "Config", "Feed", "load_config"]

Place = str | os.PathLike[str]
MOST_WORKERS = 64


class Choice(Struct, frozen=True):
    """What the command line, or a caller, asks for."""

    source: Place | None = None
    destination: Place | None = None
    config: Place | None = None
    state: Place | None = None
    feeds: Sequence[str] = ()
    settle: str | float | None = None
    workers: int | None = None


def load_config(choice: Choice, *, plugins: bool = True) -> Config:
    """Raise ConfigError for any mistake.

    Without `plugins`, as for a command that only reads, steps and notifiers are left out with their secrets, and
    a chosen name may be that of a feed which has left the config.
    """
    environment = Environment()
    try:
        return _load(choice, environment, plugins)
    except ConfigError as error:
        raise ConfigError(redact(str(error), environment.secrets)) from None


def _load(choice: Choice, environment: Environment, plugins: bool) -> Config:
    if "" in (choice.source, choice.destination, choice.config, choice.state):
        raise ConfigError("a path is empty; is a shell variable unset?")
    if choice.workers is not None and not 1 <= choice.workers <= MOST_WORKERS:
        raise ConfigError(f"--workers must be from 1 to {MOST_WORKERS}")
    with within("--settle"):
        settle = None if choice.settle is None else parse_duration(choice.settle)
    path = find_config(choice.config)
    folder = path.parent if path else Path.cwd()
    given = choice.state or os.environ.get("STAMPSYNC_STATE")
    url = _ledger_url(given)
    state = Path(os.path.realpath((not url and given) or folder / ".stampsync"))
    if os.path.exists(state) and not os.path.isdir(state):
        raise ConfigError(f"the state folder {state} is a file")
    builder = Builder(
        folder=folder,
        state=state,
        zone=None,
        registry=Registry(),
        environment=environment,
        own_paths=[state, *(state / f"ledger.sqlite{end}" for end in ("", "-wal", "-shm")), *([path] if path else [])],
        paths=Paths(look=False),
        settle=settle,
    )
    with within(str(path)):
        shape = Settings(read_document(path) if path else {}).read(FileSettings)
        with within("timezone"):
            builder.zone = parse_zone(environment.fill(shape.timezone, secret=False)) if shape.timezone else None
        patience = parse_timeout(shape.patience, "patience")
        maker = Plugins(
            folder=folder, state=state, registry=builder.registry, environment=environment, are_wanted=plugins
        )
        configured = maker.add_to(_configured_feeds(shape, builder), shape.feed)
        channels = maker.channels(shape.notify)
        if path and not configured and choice.destination is None:
            raise ConfigError("it has no [[feed]]; `stampsync init` writes an example")
    folders = Folders(builder.own_paths, builder.paths)
    if choice.source is None and choice.destination is None and configured:
        chosen = _named(configured, choice.feeds, must_exist=plugins)
        with within(str(path)):
            feeds = located = folders.with_rivals(folders.locate_all(chosen), configured)
    else:
        with within(str(path)):
            located = folders.with_rivals(folders.locate_all(configured), configured)
        feeds = _named(_feeds_for_places(choice, located, builder, folders), choice.feeds, must_exist=plugins)
    return Config(
        path=path,
        state=state,
        ledger=url or state,
        calendar=Calendar(builder.zone),
        feeds=feeds,
        configured={feed.name: feed for feed in (*configured, *located)},
        channels=channels,
        secrets=environment.secrets,
        registry=builder.registry,
        workers=choice.workers,
        patience=patience,
    )


def _ledger_url(state: Place | None) -> str | None:
    """No part of it is quoted, as it may hold a password."""
    scheme, is_url, _ = state.partition("://") if isinstance(state, str) else ("", "", "")
    if is_url and scheme.lower().partition("+")[0] not in ("postgresql", "postgres"):
        raise ConfigError("--state takes a folder, or a URL that begins with postgresql://")
    return str(state) if is_url else None


def _configured_feeds(shape: FileSettings, builder: Builder) -> list[Feed]:
    feeds: dict[str, Feed] = {}
    for number, table in enumerate(shape.feed, start=1):
        with within(f"feed '{table['name']}'" if "name" in table else f"feed {number}"):
            feed = builder.feed(table)
            if feeds.setdefault(feed.name, feed) is not feed:
                raise ConfigError("another feed has this name")
    for feed in feeds.values():
        for name in set(feed.formerly).intersection(feeds):
            raise ConfigError(f"feed '{feed.name}': formerly: a feed named '{name}' is still in the config")
    return list(feeds.values())


def _feeds_for_places(choice: Choice, configured: list[Feed], builder: Builder, folders: Folders) -> list[Feed]:
    builder = replace(builder, folder=Path.cwd())
    source = os.fspath(choice.source or "landing")
    if choice.destination is None and configured:
        above = resolved(builder.registry.store(source, Settings(folder=builder.folder, role="source")))
        if chosen := [feed for feed in configured if folders.may_lie_in(feed.source, above, feed)]:
            return chosen
        raise ConfigError(f"no feed has its source at or under {above.location}; add a DESTINATION for a one-off move")
    one_off = builder.feed_from(FeedSettings("one-off", source, os.fspath(choice.destination or "raw")))
    (feed,) = folders.locate_all([one_off])
    name = feed.source.location.rstrip("/").rpartition("/")[2] or feed.name
    for other in configured:
        pairs = [(feed.source, store) for store in (other.source, other.destination)]
        if any(folders.may_lie_in(a, b, feed, other) for pair in pairs for a, b in (pair, pair[::-1])):
            raise ConfigError(f"{feed.source.location} overlaps feed '{other.name}'; run that with --feed instead")
        if folders.may_lie_in(feed.destination, other.source, feed, other):
            raise ConfigError(f"{feed.destination.location} is in the source of feed '{other.name}'")
        if other.name == name:
            name = feed.source.location
    return [replace(feed, name=name, is_one_off=True)]


def _named(feeds: list[Feed], names: Sequence[str], *, must_exist: bool) -> list[Feed]:
    known = [feed.name for feed in feeds]
    for name in names if must_exist else ():
        if name not in known:
            raise ConfigError(f"there is no feed '{name}'; {suggest(name, known)}")
    return [feed for feed in feeds if not names or feed.name in names]
