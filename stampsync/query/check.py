"""Trying all that a config names, without moving anything."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from msgspec import Struct

from stampsync.catalog.reachable import require_reachable
from stampsync.catalog.scan import Scan
from stampsync.config import Config, Feed
from stampsync.config.model import Channel
from stampsync.engine.move.settling import SETTLE_BLIND
from stampsync.engine.watchdog import Watchdog
from stampsync.ledger import Ledger
from stampsync.local.lock import short_id
from stampsync.plugin import Payload, PluginError, StampsyncError, Store, explain, redact
from stampsync.query.shared_files import check_no_file_is_shared

_Action = Callable[[], Iterable[str] | str | None]


class Check(Struct, omit_defaults=True):
    subject: str
    ok: bool
    feed: str | None = None
    detail: str | None = None


def check_all(config: Config) -> Iterator[Check]:
    def attempt(subject: str, feed: str | None, action: _Action) -> Iterator[Check]:
        """An action may have several things to say, and may fail after it has said some."""
        is_silent, watchdog = True, Watchdog(config.patience)
        watchdog.beat("it")
        try:
            for detail in watchdog.each(_details(action)):
                is_silent = False
                yield Check(subject, True, feed, redact(detail, config.secrets))
        except Exception as error:
            yield Check(subject, False, feed, redact(explain(error), config.secrets))
        else:
            if is_silent:
                yield Check(subject, True, feed)

    state = config.ledger if isinstance(config.ledger, Path) else "on PostgreSQL"
    yield from attempt(f"state {state}", None, partial(_check_ledger, config.ledger))
    for feed in config.feeds:
        yield from attempt(f"source {feed.source.location}", feed.name, partial(_check_source, config, feed))
        if feed.roster_file:
            problem = feed.roster_file.problem()
            yield Check(f"roster {feed.roster_file.path}", not problem, feed.name, problem)
        if feed.rivals:
            yield from attempt("match", feed.name, partial(check_no_file_is_shared, feed))
        for target in feed.targets:
            yield from attempt(f"destination {target.location}", feed.name, partial(_check_target, target))
        if decrypter := feed.contents.decrypter:
            yield from attempt("decrypt", feed.name, decrypter.check)
        for one in feed.contents.checks:
            yield from attempt(f"check {one.name}", feed.name, one.check.check)
        for step in feed.steps:
            yield from attempt(f"step {step.name}", feed.name, step.step.check)
            for store in step.step.stores():
                with contextlib.closing(store):
                    yield from attempt(
                        f"step {step.name} to {store.location}", feed.name, partial(_check_target, store)
                    )
    for channel in config.channels:
        yield from attempt(f"notifier {channel.name}", None, partial(_check_channel, channel))


def _details(action: _Action) -> Iterator[str]:
    details = action()
    yield from [details] if isinstance(details, str) else details or ()


def _check_ledger(place: Path | str) -> str | None:
    with Ledger(place, read_only=True) as ledger:
        ledger.database.check()
    return _check_creatable(place) if isinstance(place, Path) else ledger.database.location


def _check_source(config: Config, feed: Feed) -> Iterator[str]:
    with Ledger(config.ledger, read_only=True) as ledger:
        require_reachable(feed, ledger)
    first = next(Scan(feed.source, feed.selection.enters).all(), None)
    if feed.source.local_path and not feed.keep_source and not os.access(feed.source.local_path, os.W_OK):
        yield "it is read-only: files directly in it will be delivered, but cannot be removed"
    if first and not first.sees_writers and feed.settle is None:
        yield f"writers cannot be seen here, so files settle for {SETTLE_BLIND:g} s"
    yield from feed.source.examine("kept source" if feed.keep_source else "source")


def _check_target(target: Store) -> Iterator[str]:
    if target.local_path and not target.local_path.exists():
        yield from filter(None, [_check_creatable(target.local_path)])
        return
    target.stat("")
    findings = target.examine("destination")
    if first := next(findings, None):
        yield first
        yield from findings
    else:
        _stage_a_file(target)


def _stage_a_file(target: Store) -> None:
    """The trial for a backend that has none of its own."""
    owner = short_id(f"check {os.getpid()}")
    try:
        with target.as_destination(owner, 1) as destination:
            staged = destination.stage(".stampsync-check", Payload([b"check"], 5, "blake3"))
            try:
                destination.flush()
            finally:
                destination.discard(staged)
    finally:
        target.sweep(owner)


def _check_creatable(folder: Path) -> str | None:
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise StampsyncError(f"{nearest} cannot be written to by this user")
    return None if nearest == folder else "it will be made"


def _check_channel(channel: Channel) -> None:
    if channel.notifier is None:
        raise PluginError(channel.broken)
    channel.notifier.check()
