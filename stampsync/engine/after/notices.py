"""Sending what waits in the outbox."""

import threading
from collections import Counter
from collections.abc import Iterator, Sequence

from stampsync.config.model import Channel
from stampsync.engine.context import Run
from stampsync.engine.problems import ProblemLog
from stampsync.local.lock import Stopped
from stampsync.plugin import Digest, Event, LedgerError, PluginError, printable

MOST_EVENTS = 10_000
"""In one digest; more make a second."""
_MOST_LINES = 40
_WORST_FIRST = ("failed", "missing", "rejected", "unusual", "late", "waiting", "step", "delivered", "duplicate")


def digest_of(feed: str, events: Sequence[Event]) -> Digest:
    counts = Counter(event.event for event in events)
    names = sorted(counts, key=_WORST_FIRST.index)
    title = printable(f"stampsync {feed}: {', '.join(f'{counts[name]:,} {name}' for name in names)}")
    lines = [event.describe() for event in sorted(events, key=lambda event: names.index(event.event))[:_MOST_LINES]]
    if len(events) > _MOST_LINES:
        lines.append(f"and {len(events) - _MOST_LINES:,} more; see `stampsync status`")
    return Digest(feed, title, "\n".join(lines), events)


class Notices:
    """One notifier's. After a failure it sends no more: each further feed would wait out the same timeout."""

    def __init__(self, run: Run, channel: Channel) -> None:
        self._run, self._channel = run, channel
        self._sending = threading.Lock()
        self.must_retry = False

    def __iter__(self) -> Iterator[Event]:
        return self.send(None)

    def send(self, only_feed: str | None) -> Iterator[Event]:
        run, channel = self._run, self._channel
        for feed in () if run.dry_run else run.ledger.outbox.feeds(channel.name, only_feed):
            with self._sending:
                if self.must_retry or run.stop.is_set():
                    return
                problems, failures = ProblemLog(run, feed, "notify", [channel.name]), []
                try:
                    with run.lock(f"notices to {channel.name}"):
                        self._send(feed)
                except (LedgerError, Stopped):
                    raise
                except Exception as error:
                    self.must_retry = True
                    event = run.event("failed", feed, step=f"notifier {channel.name}", reason=error)
                    failures = [event] if problems.report(channel.name, event) else []
                problems.save()
            yield from failures

    def _send(self, feed: str) -> None:
        outbox, channel = self._run.ledger.outbox, self._channel
        if channel.notifier is None:
            raise PluginError(channel.broken)
        while events := (oldest := outbox.oldest(channel.name, feed, MOST_EVENTS))[0]:
            channel.notifier.send(digest_of(feed, events))
            outbox.mark_sent(channel.name, feed, oldest[1])
            if len(events) < MOST_EVENTS:
                return
