"""What all parts of one run share."""

import os
import pwd
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from stampsync.catalog import Catalog, Day, identify_feeds
from stampsync.config import Config, Feed
from stampsync.ledger import Ledger
from stampsync.plugin import Event, EventName, counted, explain, redact
from stampsync.rules.dates import Dates


class Observer:
    """Hears what is not an outcome. Any thread may call it."""

    def note(self, text: str) -> None: ...

    def planned(self, size: int) -> None:
        """So many more bytes are on their way."""

    def advanced(self, size: int) -> None: ...

    def passed(self, feed: str) -> None:
        """A pass over the feed ran to its end."""


class Run:
    def __init__(
        self,
        config: Config,
        ledger: Ledger,
        *,
        dates: Dates | None = None,
        dry_run: bool = False,
        strict: bool = False,
        replace: bool = False,
        watching: bool = False,
        observer: Observer | None = None,
        stop: threading.Event | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.config, self.ledger, self.dates, self.dry_run, self.watching = config, ledger, dates, dry_run, watching
        self.observer, self.stop, self.clock = observer or Observer(), stop or threading.Event(), clock
        self.started = clock()
        self.name = f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime(self.started))}-{os.urandom(3).hex()}"
        self.is_strict, self.may_replace = strict, replace
        for note in identify_feeds(config, ledger):
            self.observer.note(note)
        self._catalogs = {feed.name: Catalog(config, ledger, feed, clock) for feed in config.feeds}

    def ledger_id(self) -> int:
        """A run is recorded only once it changes something."""
        try:
            user = pwd.getpwuid(os.geteuid()).pw_name
        except KeyError:
            user = str(os.geteuid())
        return self.ledger.run(self.name, self.started, "watch" if self.watching else "once", user, os.uname().nodename)

    def catalog(self, feed: Feed) -> Catalog:
        return self._catalogs[feed.name]

    def adopt(self, feed: Feed, day: Day) -> Day:
        """Record what the archive has of a date and the ledger lacks."""
        if day.unrecorded and not self.dry_run:
            found = counted(len(day.unrecorded), "file")
            self.observer.note(f"{feed.name}: adopting {found} of {day.date}, which the ledger did not know")
        return self.catalog(feed).adopt(day, self.ledger_id)

    def close(self) -> None:
        for catalog in self._catalogs.values():
            catalog.close()
        self.config.close()

    def event(self, name: EventName, feed: str, *, reason: str | BaseException | None = None, **details: Any) -> Event:
        if reason is not None:
            reason = redact(reason if isinstance(reason, str) else explain(reason), self.config.secrets)
        return Event(name, self.name, feed, reason=reason, dry_run=self.dry_run, **details)

    def wants_notice(self, name: str) -> bool:
        return any(name in channel.on for channel in self.config.channels)

    def post(self, events: Sequence[Event]) -> None:
        """Queue notices. Call it in the transaction that records the change, so that a crash loses neither."""
        for channel in self.config.channels:
            self.ledger.outbox.post(
                channel.name, [event for event in events if event.event in channel.on], self.clock()
            )
