"""What all parts of one run share."""

import datetime as dt
import os
import pwd
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct

from stampsync.config import Config, Feed
from stampsync.ledger import Ledger
from stampsync.plugin import ConfigError, Event, EventName, Store, explain, redact
from stampsync.rules.dates import parse_date

LONGEST_RANGE = 3660


class Dates(Struct, frozen=True):
    """The dates that a run is asked for. One date also takes undated files; a range does not."""

    first: dt.date
    last: dt.date
    is_range: bool = False

    @classmethod
    def parse(cls, first: dt.date | str | None, last: dt.date | str | None, today: dt.date) -> "Dates | None":
        if first is None:
            if last is not None:
                raise ConfigError("--to needs --date")
            return None
        start, end = (
            parse_date(f"{day:%Y%m%d}" if isinstance(day, dt.date) else day, today) for day in (first, last or first)
        )
        if end < start:
            raise ConfigError(f"--to {end} is before --date {start}")
        if (end - start).days >= LONGEST_RANGE:
            raise ConfigError(f"a range can have at most {LONGEST_RANGE:,} days")
        return cls(start, end, last is not None)

    def __contains__(self, date: dt.date) -> bool:
        return self.first <= date <= self.last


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
        watching: bool = False,
        observer: Observer | None = None,
        stop: threading.Event | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.config, self.ledger, self.dates, self.dry_run, self.watching = config, ledger, dates, dry_run, watching
        self.observer, self.stop, self.clock = observer or Observer(), stop or threading.Event(), clock
        self.started = clock()
        self.name = f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime(self.started))}-{os.urandom(3).hex()}"

    def ledger_id(self) -> int:
        """A run is recorded only once it changes something."""
        try:
            user = pwd.getpwuid(os.geteuid()).pw_name
        except KeyError:
            user = str(os.geteuid())
        return self.ledger.run(self.name, self.started, "watch" if self.watching else "once", user, os.uname().nodename)

    def route_id(self, feed: Feed, target: Store) -> int:
        return self.ledger.route(feed.name, feed.source.location, target.location)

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


def prefix_of(store: Store) -> str:
    return f"{store.location.rstrip('/')}/"


def located(store: Store, path: str) -> str:
    return prefix_of(store) + path if path else store.location
