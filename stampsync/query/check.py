"""Trying all that a config names, without moving anything."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from msgspec import Struct

from stampsync.catalog.scan import Scan
from stampsync.config import Config, Feed
from stampsync.config.model import Channel
from stampsync.engine.move.passes import check_reachable
from stampsync.engine.move.settling import SETTLE_BLIND
from stampsync.ledger import Ledger
from stampsync.local.lock import short_id
from stampsync.plugin import Payload, PluginError, StampsyncError, Store, explain, redact


class Check(Struct, omit_defaults=True):
    subject: str
    ok: bool
    feed: str | None = None
    detail: str | None = None


def check_all(config: Config) -> Iterator[Check]:
    def attempt(subject: str, feed: str | None, action: Callable[[], str | None]) -> Check:
        try:
            return Check(subject, True, feed, action())
        except Exception as error:
            return Check(subject, False, feed, redact(explain(error), config.secrets))

    yield attempt(f"state {config.state}", None, partial(_check_state, config.state))
    for feed in config.feeds:
        yield attempt(f"source {feed.source.location}", feed.name, partial(_check_source, feed))
        for target in feed.targets:
            yield attempt(f"destination {target.location}", feed.name, partial(_check_target, target))
        for step in feed.steps:
            yield attempt(f"step {step.name}", feed.name, step.step.check)
    for channel in config.channels:
        yield attempt(f"notifier {channel.name}", None, partial(_check_channel, channel))


def _check_state(state: Path) -> str | None:
    with Ledger(state, read_only=True) as ledger:
        ledger.database.check()
    return _check_creatable(state)


def _check_source(feed: Feed) -> str | None:
    check_reachable(feed)
    first = next(Scan(feed.source).all(), None)
    if feed.source.local_path and not feed.keep_source and not os.access(feed.source.local_path, os.W_OK):
        return "it is read-only: files directly in it will be delivered, but cannot be removed"
    if first and not first.sees_writers and feed.settle is None:
        return f"writers cannot be seen here, so files settle for {SETTLE_BLIND:g} s"
    return None


def _check_target(target: Store) -> str | None:
    if target.local_path and not target.local_path.exists():
        return _check_creatable(target.local_path)
    owner = short_id(f"check {os.getpid()}")
    try:
        target.stat("")
        with target.as_destination(owner, 1) as destination:
            staged = destination.stage(".stampsync-check", Payload([b"check"], 5, "blake3"))
            try:
                destination.flush()
            finally:
                destination.discard(staged)
    finally:
        target.sweep(owner)
    return None


def _check_creatable(folder: Path) -> str | None:
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise StampsyncError(f"{nearest} cannot be written to by this user")
    return None if nearest == folder else "it will be made"


def _check_channel(channel: Channel) -> None:
    if channel.notifier is None:
        raise PluginError(channel.broken)
    channel.notifier.check()
