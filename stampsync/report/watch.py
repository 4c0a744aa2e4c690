"""A watcher's output: its news, a line for each pass that did something, and totals."""

import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, get_args

from stampsync.plugin import Event, EventName, Summary
from stampsync.report.console import Console, tell_counts

if TYPE_CHECKING:
    from stampsync.report.metrics import Metrics


class WatchReport:
    def __init__(self, console: Console, metrics: "Metrics | None") -> None:
        self._console, self._metrics = console, metrics
        self._totals: Counter[str] = Counter()
        self._lock = threading.Lock()

    def __call__(self, events: Iterable[Event]) -> None:
        counts: Counter[str] = Counter()
        feed = ""

        def news() -> Iterator[Event]:
            nonlocal feed
            for event in events:
                if event.event != "unchanged":
                    counts[event.event] += 1
                    feed = event.feed
                    yield event

        try:
            self._console.show(self._metrics.count(news()) if self._metrics else news())
        finally:
            self._console.end_progress()
            with self._lock:
                self._totals += counts
        if counts:
            self._console.say(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {feed}: {tell_counts(counts)}")

    def summarise(self, run: str) -> None:
        self._console.show(
            [Summary("summary", run, **{name: self._totals[name] for name in get_args(EventName)}, dry_run=False)]
        )
