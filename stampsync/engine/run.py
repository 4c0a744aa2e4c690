"""The order of a run. Each feed takes it on a thread of its own, so that none holds up another."""

import itertools
import math
import threading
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
from stampsync.engine.threads import FeedThreads
from stampsync.engine.waits import Progress
from stampsync.local.lock import Stopped
from stampsync.plugin import Event, EventName, LedgerError, Summary, counted


def run_once(run: Run) -> Iterator[Event | Summary]:
    tally, threads = Tally(run), FeedThreads[Event](run.stop)
    notices = [Notices(run, channel) for channel in run.config.channels]
    feeds = {Progress(run.config.patience): feed for feed in run.config.feeds}
    ended = {feed.name: threading.Event() for feed in run.config.feeds}

    def notify(feed: Feed | None) -> Iterator[Event]:
        for channel in notices:
            yield from channel.send(feed.name if feed else None)

    def run_feed(feed: Feed, progress: Progress) -> Iterator[Event]:
        try:
            yield from Turn(run, feed, Memory(run, feed), progress)
            yield from notify(feed)
            if feed.steps and not feed.broken:
                await_others(feed)
                yield from Steps(run, feed, progress)
                ended[feed.name].set()
                yield from notify(feed)
        finally:
            ended[feed.name].set()

    def await_others(feed: Feed) -> None:
        """The feeds in `wait_for` may become complete in this very run. Each ends, or is given up as stalled."""
        for name in (name for step in feed.steps for name in step.wait_for if name in ended):
            while not ended[name].wait(0.2):
                if run.stop.is_set():
                    raise Stopped("the run was stopped")

    def give_up(progress: Progress) -> None:
        ended[feeds[progress].name].set()
        events = itertools.chain(report_stall(run, feeds[progress], progress), notify(feeds[progress]))
        threads.start(events, Progress(run.config.patience))

    try:
        for progress, feed in feeds.items():
            threads.start(run_feed(feed, progress), progress)
        yield from tally.count(threads.events(give_up))
        if notices:  # Feeds that were not chosen, or have left the config, may have some waiting.
            threads.start(notify(None), Progress(run.config.patience))
            yield from tally.count(threads.events(give_up))
    finally:
        run.close(has_stuck_threads=threads.left_behind)
    yield tally.summary()


def report_stall(run: Run, feed: Feed, progress: Progress) -> Iterator[Event]:
    problems = ProblemLog(run, feed.name, "feed")
    is_news = problems.report("", event := run.event("failed", feed.name, reason=progress.complaint))
    problems.save()
    yield from [event] if is_news else []


class Turn:
    """A feed's move and then its roster. If the feed cannot be reached, that is one event, and nothing is missing."""

    def __init__(self, run: Run, feed: Feed, memory: Memory, progress: Progress, scope: Scope | None = None) -> None:
        self._run, self._feed, self._memory, self._progress, self._scope = run, feed, memory, progress, scope
        self.must_retry = False

    def __iter__(self) -> Iterator[Event]:
        run, feed, failure = self._run, self._feed, None
        try:
            with self._progress.watched():
                yield from (
                    self._move()
                    if feed.roster is None
                    else self._move_and_check(RosterCheck(run, feed, self._progress))
                )
        except Stopped:
            return
        except LedgerError:
            raise
        except Exception as error:
            self.must_retry, failure = True, run.event("failed", feed.name, reason=error)
        else:
            run.observer.passed(feed.name)
        problems = ProblemLog(run, feed.name, "feed")
        if failure and problems.report("", failure):
            yield failure
        # Files that were put back have to settle again, and a pass that tried none proves nothing.
        problems.save(lambda _: not self._memory.look_again)

    def _move_and_check(self, roster: RosterCheck) -> Iterator[Event]:
        for event in self._move():
            if event.reason or event.dry_run:
                roster.hear(event)
            yield event
        may_judge = self._scope is None and self._memory.grace_is_over()
        yield from roster.events(self._memory.strays) if may_judge else roster.late_arrivals()

    def _move(self) -> Iterator[Event]:
        """`once` waits one time, for all fresh files together, and holds no lock meanwhile."""
        run, feed = self._run, self._feed
        latest = Pass(run, feed, self._memory, self._progress, self._scope)
        yield from latest
        if latest.unsettled:
            seconds = max(latest.unsettled.values())
            files = counted(len(latest.unsettled), "fresh file")
            run.observer.note(f"{feed.name}: waiting {math.ceil(seconds)} s for {files} to settle")
            with self._progress.watched(False):
                run.stop.wait(seconds + 0.01)
        for _ in range(2):  # A file that was waited for may then be rejected, and go to quarantine.
            if paths := {*latest.unsettled, *latest.to_quarantine}:
                latest = Pass(run, feed, self._memory, self._progress, self._scope, only=paths)
                yield from latest


class Tally:
    def __init__(self, run: Run) -> None:
        self._run = run
        self.counts = dict.fromkeys(get_args(EventName), 0)

    def count(self, events: Iterable[Event]) -> Iterator[Event]:
        counts = self.counts
        for event in events:
            counts[event.event] += 1
            if event.step and event.event == "waiting" and self._run.is_strict:
                counts["parked"] += 1  # A step has not taken a file, so the run must not be green.
            yield event

    def summary(self) -> Summary:
        return Summary("summary", self._run.name, **self.counts, dry_run=self._run.dry_run)
