"""The config and the ledger, opened only to be asked."""

import contextlib
import time
from collections.abc import Iterable
from functools import cache
from typing import Self

from msgspec.structs import replace

from stampsync.config import Choice, Feed, load_config
from stampsync.ledger import Ledger
from stampsync.ledger.history import History, PastRoute
from stampsync.plugin import ConfigError, Settings, Store, explain, redact, suggest
from stampsync.rules.dates import Dates


class Query:
    """It takes no lock and writes nothing. Feeds that only the ledger still knows are included."""

    def __init__(self, choice: Choice) -> None:
        self._choice = choice
        self.now = time.time()
        self.config = load_config(replace(choice, feeds=()), plugins=False)
        self.ledger = ledger = Ledger(self.config.state, read_only=True)
        self.history = History(ledger.database)
        self.all_routes = {
            route.id: replace(
                route, source=ledger.location(route.source), destination=ledger.location(route.destination)
            )
            for route in self.history.routes()
        }
        self.routes = [route for route in self.all_routes.values() if self._is_chosen(route.feed)]
        self.configured = [feed for feed in self.config.feeds if self._is_chosen(feed.name)]
        self.run = cache(self.history.run)
        self._stores = {store.location: store for feed in self.config.feeds for store in feed.targets}
        self._closing = contextlib.ExitStack()
        self._closing.callback(self.config.close)
        self.is_in_use = False
        """A store that never answered is still at work on another thread, and closing it would hang."""
        self._check_names([*(feed.name for feed in self.config.feeds), *(r.feed for r in self.all_routes.values())])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.ledger.database.close()
        if not self.is_in_use:
            self._closing.close()

    def dates(self, first: str | None, last: str | None) -> Dates | None:
        return Dates.parse(first, last, self.config.calendar.today(self.now))

    def explain(self, error: BaseException) -> str:
        return redact(explain(error), self.config.secrets)

    def destination(self, location: str) -> Store:
        """Prefer a configured store, which has the options that reach it."""
        if location not in self._stores:
            self._stores[location] = self.config.registry.store(location, Settings(role="destination"))
            self._closing.callback(self._stores[location].close)
        return self._stores[location]

    def feeds(self) -> list[tuple[Feed, list[int]]]:
        """List the feeds to report on, each with its routes. With no config, they are those that have been run."""
        if self.config.path or self._choice.source or not self.all_routes:
            self._check_names(feed.name for feed in self.config.feeds)
            return [(feed, [one.id for one in self.routes if one.feed == feed.name]) for feed in self.configured]
        return [(self._one_off(route), [route.id]) for route in self.routes]

    def by_destination(self) -> dict[str, list[int]]:
        routes: dict[str, list[int]] = {}
        for route in self.routes:
            routes.setdefault(route.destination, []).append(route.id)
        return routes

    def _one_off(self, route: PastRoute) -> Feed:
        config = load_config(Choice(route.source, route.destination, state=self.config.state), plugins=False)
        self._closing.callback(config.close)
        return replace(config.feeds[0], name=route.feed)

    def _is_chosen(self, feed: str) -> bool:
        return not self._choice.feeds or feed in self._choice.feeds

    def _check_names(self, names: Iterable[str]) -> None:
        known = set(names)
        for name in self._choice.feeds:
            if name not in known:
                raise ConfigError(f"there is no feed '{name}'; {suggest(name, known)}")
