"""All the threads that watch under one config."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

from stampsync.config import Feed
from stampsync.config.model import Channel
from stampsync.engine.after.notices import Notices
from stampsync.engine.after.steps import Steps
from stampsync.engine.context import Run
from stampsync.engine.run import report_stall
from stampsync.engine.waits import Progress
from stampsync.plugin import Event
from stampsync.watch.loops import FeedLoop, Loop, Report, join_all


class Service:
    """It runs from when it is made until `close`. `report` is called on several threads."""

    def __init__(self, run: Run, report: Report, *, poll: bool = False, rescan: float | None = None) -> None:
        self.run = run
        notifiers = [Loop(channel.name, run, _notices_of(run, channel), report) for channel in run.config.channels]
        self._loops, self._report = list(notifiers), _then_wake(report, notifiers)
        self._feeds: dict[Loop, Feed] = {}
        for feed in run.config.feeds:
            steps = [Loop(feed.name, run, _steps_of(run, feed), _then_wake(report, notifiers))] if feed.steps else []
            mover = FeedLoop(run, feed, _then_wake(report, steps + notifiers), poll=poll, rescan=rescan)
            self._feeds |= dict.fromkeys([*steps, mover], feed)
        self._loops += self._feeds
        for loop in self._loops:
            loop.start()

    def report_stalls(self) -> None:
        """Call it every few seconds. A thread that is stuck cannot speak for itself; it goes on if it comes free."""
        for loop, feed in self._feeds.items():
            if loop.progress.is_stalled:
                self._report(report_stall(self.run, feed, loop.progress))

    def close(self) -> None:
        self.run.stop.set()
        self.run.close(has_stuck_threads=join_all(self._loops))


def _notices_of(run: Run, channel: Channel) -> Callable[[Progress], Notices]:
    return lambda progress: Notices(run, channel)


def _steps_of(run: Run, feed: Feed) -> Callable[[Progress], Steps]:
    """The settings can only have changed before the first turn."""
    turns = itertools.count()
    return lambda progress: Steps(run, feed, progress, catch_up=next(turns) == 0)


def _then_wake(report: Report, followers: Sequence[Loop]) -> Report:
    def watched(events: Iterable[Event]) -> Iterator[Event]:
        anything = False
        try:
            for event in events:
                anything = True
                yield event
        finally:
            for follower in followers if anything else ():
                follower.schedule.look()

    return lambda events: report(watched(events))
