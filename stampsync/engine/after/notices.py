"""Sending what waits in the outbox."""

from collections import Counter
from collections.abc import Iterator, Sequence

from stampsync.config.model import Channel
from stampsync.engine.after.steps import state_lock
from stampsync.engine.context import Run
from stampsync.engine.problems import ProblemLog
from stampsync.plugin import Digest, Event, LedgerError, PluginError, printable

MOST_EVENTS = 10_000
"""In one digest; more make a second."""
_MOST_LINES = 40
_WORST_FIRST = ("failed", "missing", "rejected", "late", "waiting", "step", "delivered", "duplicate")


def digest_of(feed: str, events: Sequence[Event]) -> Digest:
    counts = Counter(event.event for event in events)
    names = sorted(counts, key=_WORST_FIRST.index)
    title = printable(f"stampsync {feed}: {', '.join(f'{counts[name]:,} {name}' for name in names)}")
    lines = [event.describe() for event in sorted(events, key=lambda event: names.index(event.event))[:_MOST_LINES]]
    if len(events) > _MOST_LINES:
        lines.append(f"and {len(events) - _MOST_LINES:,} more; see `stampsync status`")
    return Digest(feed, title, "\n".join(lines), events)


class Notices:
    def __init__(self, run: Run, channel: Channel) -> None:
        self._run, self._channel = run, channel
        self.must_retry = False

    def __iter__(self) -> Iterator[Event]:
        run, channel = self._run, self._channel
        if run.dry_run or not run.ledger.outbox.feeds(channel.name):
            return
        with state_lock(run, f"notices to {channel.name}"):
            for feed in run.ledger.outbox.feeds(channel.name):
                problems = ProblemLog(run, feed, "notify", [channel.name])
                try:
                    self._send(feed)
                except LedgerError:
                    raise
                except Exception as error:
                    self.must_retry = True
                    event = run.event("failed", feed, step=f"notifier {channel.name}", reason=error)
                    if problems.report(channel.name, event):
                        yield event
                problems.save()
                if self.must_retry:  # Each further feed would wait out the same timeout.
                    return

    def _send(self, feed: str) -> None:
        outbox, channel = self._run.ledger.outbox, self._channel
        if channel.notifier is None:
            raise PluginError(channel.broken)
        while True:
            events, last = outbox.oldest(channel.name, feed, MOST_EVENTS)
            channel.notifier.send(digest_of(feed, events))
            outbox.mark_sent(channel.name, feed, last)
            if len(events) < MOST_EVENTS or feed not in outbox.feeds(channel.name):
                return
