"""The config and the ledger, opened only to be asked."""

import contextlib
import datetime as dt
import time
from collections.abc import Iterable
from functools import cache
from typing import Self

from msgspec.structs import replace

from stampsync.catalog import Catalog, identify_feeds
from stampsync.config import Choice, Feed, load_config
from stampsync.engine.watchdog import Watchdog
from stampsync.ledger import Ledger
from stampsync.ledger.routes import Route
from stampsync.plugin import ConfigError, Settings, Store, explain, redact, suggest
from stampsync.rules.dates import Dates


class Query:
    """It takes no lock and writes nothing. Feeds that only the ledger still knows are included."""

    def __init__(self, choice: Choice) -> None:
        self._choice = choice
        self.now = time.time()
        self.config = load_config(choice, plugins=False)
        self.ledger = ledger = Ledger(self.config.ledger, read_only=True, patience=self.config.patience)
        self.history, self.watchdog = ledger.history, Watchdog(self.config.patience)
        known = [*self.config.configured, *(feed.name for feed in self.config.feeds)]
        self._check_names([*known, *(route.feed for route in ledger.routes.all())])
        self.configured = [feed for feed in self.config.feeds if self._is_chosen(feed.name)]
        identify_feeds(replace(self.config, feeds=self.configured if self._has_feeds else ()), ledger)
        self._read_routes()
        self.run = cache(self.history.run)
        self._stores = {store.location: store for feed in self.config.feeds for store in feed.targets}
        self._closing = contextlib.ExitStack()
        self._closing.callback(self.config.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.ledger.database.close()
        if not self.watchdog.has_stuck_threads:
            self._closing.close()

    def leave_stores_open(self) -> None:
        """A store that never answered is still at work on another thread, and closing it would hang."""
        self._closing.pop_all()

    def dates(self, first: dt.date | str | None, last: dt.date | str | None) -> Dates | None:
        return Dates.parse(first, last, self.config.calendar.today(self.now))

    def explain(self, error: BaseException) -> str:
        return redact(explain(error), self.config.secrets)

    def destination(self, location: str) -> Store:
        """Prefer a configured store, which has the options that reach it."""
        if location not in self._stores:
            self._stores[location] = self.config.registry.store(location, Settings(role="destination"))
            self._closing.callback(self._stores[location].close)
        return self._stores[location]

    def catalogs(self) -> list[Catalog]:
        """Give one for each feed to report on. With no config, they are those that have been run."""
        if self._has_feeds or not self.all_routes:
            self._check_names(feed.name for feed in self.config.feeds)
            feeds = self.configured
        else:
            feeds = [
                self._one_off(route) for route in {(one.source, one.destination): one for one in self.routes}.values()
            ]
        return [self._catalog(feed) for feed in feeds]

    def configured_catalogs(self) -> list[Catalog]:
        """Leave out feeds whose patterns and layout are not known, but for one-off moves, which have the defaults."""
        one_offs = [self._one_off(route) for route in self.routes if route.one_off and not self._has_feeds]
        return [self._catalog(feed) for feed in (self.configured if self._has_feeds else one_offs)]

    def follow_moved_archives(self) -> None:
        for feed in self.configured if self._has_feeds else ():
            self.watchdog.call(self._catalog(feed).follow_moved_archives)
        self._read_routes()

    def by_destination(self) -> dict[str, list[int]]:
        routes: dict[str, list[int]] = {}
        for route in self.routes:
            routes.setdefault(route.destination, []).append(route.id)
        return routes

    @property
    def _has_feeds(self) -> bool:
        return bool(self.config.path or self._choice.source)

    def _read_routes(self) -> None:
        self.all_routes = {route.id: route for route in self.ledger.routes.all()}
        self.routes = [route for route in self.all_routes.values() if self._is_chosen(route.feed)]

    def _catalog(self, feed: Feed) -> Catalog:
        catalog = Catalog(self.config, self.ledger, feed, lambda: self.now, self.watchdog.beat)
        self._closing.callback(catalog.close)
        return catalog

    def _one_off(self, route: Route) -> Feed:
        config = load_config(Choice(route.source, route.destination, state=self.config.ledger), plugins=False)
        self._closing.callback(config.close)
        return replace(config.feeds[0], name=route.feed)

    def _is_chosen(self, feed: str) -> bool:
        return not self._choice.feeds or feed in self._choice.feeds

    def _check_names(self, names: Iterable[str]) -> None:
        known = set(names)
        for name in self._choice.feeds:
            if name not in known:
                raise ConfigError(f"there is no feed '{name}'; {suggest(name, known)}")
