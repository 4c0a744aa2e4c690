"""What all parts of one run share."""

import contextlib
import os
import pwd
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from stampsync.catalog import Catalog, Day, identify_feeds
from stampsync.config import Config, Feed
from stampsync.engine.waits import Gate, Progress
from stampsync.ledger import Ledger
from stampsync.local.lock import Stopped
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
        command: str = "once",
        observer: Observer | None = None,
        stop: threading.Event | None = None,
        clock: Callable[[], float] = time.time,
        on_store: Callable[[str], None] = lambda place: None,
    ) -> None:
        self.config, self.ledger, self.dates, self.dry_run = config, ledger, dates, dry_run
        self.observer, self.stop, self.clock = observer or Observer(), stop or threading.Event(), clock
        self.started = clock()
        self.name = f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime(self.started))}-{os.urandom(3).hex()}"
        self.is_strict, self.may_replace = strict, replace
        self.movers, self.steppers = Gate(), Gate()
        self._command, self.watching = command, command == "watch"
        self.on_store, self.has_stuck_threads = on_store, False
        for note in identify_feeds(config, ledger):
            self.observer.note(note)
        self._catalogs = {feed.name: Catalog(config, ledger, feed, clock, on_store) for feed in config.feeds}

    def ledger_id(self) -> int:
        """A run is recorded only once it changes something."""
        try:
            user = pwd.getpwuid(os.geteuid()).pw_name
        except KeyError:
            user = str(os.geteuid())
        return self.ledger.run(self.name, self.started, self._command, user, os.uname().nodename)

    def catalog(self, feed: Feed) -> Catalog:
        return self._catalogs[feed.name]

    def adopt(self, feed: Feed, day: Day, progress: Progress, *, done: bool = False) -> Day:
        """Record what the archive has of a date and the ledger lacks."""

        def on_read(size: int) -> None:
            if self.stop.is_set():
                raise Stopped("the run was stopped")
            progress.beat()
            self.observer.advanced(size)

        if day.unrecorded and not self.dry_run and self._command != "adopt":
            found = counted(len(day.unrecorded), "file")
            self.observer.note(f"{feed.name}: adopting {found} of {day.date}, which the ledger did not know")
            self.observer.planned(sum(row.size for row in day.unrecorded))
        return self.catalog(feed).adopt(day, self.ledger_id, on_read, done=done)

    def lock(self, name: str) -> contextlib.AbstractContextManager[object]:
        """Take turns with other runs that share the ledger."""
        return contextlib.nullcontext() if self.dry_run else self.ledger.database.lock(name, self.stop)

    def close(self, *, has_stuck_threads: bool = False) -> None:
        """Closing a store that a stuck thread is using would hang too."""
        self.has_stuck_threads = has_stuck_threads
        if has_stuck_threads:
            return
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


def reading_time(feed: Feed, size: int, files: int = 1) -> float:
    """Give the seconds that a slow disk, or a slow server, may take over some files."""
    is_local = feed.source.local_path and feed.destination.local_path
    return files / 1000 + size / 20e6 if is_local else files / 10 + size / 0.5e6
