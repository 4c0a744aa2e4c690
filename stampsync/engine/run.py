"""A feed's turn, and a whole run of `once`."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import get_args

from stampsync.catalog.scan import Scope
from stampsync.config import Feed
from stampsync.engine.after.notices import Notices
from stampsync.engine.after.roster import RosterCheck
from stampsync.engine.after.steps import Steps
from stampsync.engine.context import Run
from stampsync.engine.move.memory import Memory
from stampsync.engine.move.passes import Pass
from stampsync.engine.problems import ProblemLog
from stampsync.local.lock import Stopped
from stampsync.plugin import Event, EventName, LedgerError, Summary


class Turn:
    """A pass and then the roster. If the feed cannot be reached, that is one event, and nothing is missing."""

    def __init__(self, run: Run, feed: Feed, memory: Memory, scope: Scope | None = None) -> None:
        self._run, self._feed, self._memory, self._scope = run, feed, memory, scope
        self.must_retry = False

    def __iter__(self) -> Iterator[Event]:
        run, feed = self._run, self._feed
        problems = ProblemLog(run, feed.name, "feed")
        try:
            if feed.roster is None:
                yield from Pass(run, feed, self._memory, self._scope)
            else:
                roster = RosterCheck(run, feed, feed.roster)
                for event in Pass(run, feed, self._memory, self._scope):
                    if event.reason or event.dry_run:
                        roster.hear(event)
                    yield event
                may_judge = self._scope is None and self._memory.grace_is_over()
                yield from roster.events() if may_judge else roster.late_arrivals()
        except Stopped:
            return
        except LedgerError:
            raise
        except Exception as error:
            self.must_retry = True
            if problems.report("", event := run.event("failed", feed.name, reason=error)):
                yield event
        else:
            run.observer.passed(feed.name)
        # Files that were put back have to settle again, and a pass that tried none proves nothing.
        problems.save(lambda _: not self._memory.look_again)


def run_once(run: Run) -> Iterator[Event | Summary]:
    tally = Tally(run)
    with contextlib.closing(run):
        yield from tally.count(_everything(run))
    yield tally.summary()


def _everything(run: Run) -> Iterator[Event]:
    for feed in run.config.feeds:
        yield from Turn(run, feed, Memory(feed))
        if not feed.broken and not run.stop.is_set():
            yield from _unless_stopped(Steps(run, feed))
    for channel in run.config.channels if not run.stop.is_set() else ():
        yield from _unless_stopped(Notices(run, channel))


def _unless_stopped(events: Iterable[Event]) -> Iterator[Event]:
    try:
        yield from events
    except Stopped:
        return


class Tally:
    def __init__(self, run: Run) -> None:
        self._run = run
        self.counts = dict.fromkeys(get_args(EventName), 0)

    def count(self, events: Iterable[Event]) -> Iterator[Event]:
        counts = self.counts
        for event in events:
            counts[event.event] += 1
            yield event

    def summary(self) -> Summary:
        return Summary("summary", self._run.name, **self.counts, dry_run=self._run.dry_run)
