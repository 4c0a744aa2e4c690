"""All the threads that watch under one config."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from stampsync.config import Feed
from stampsync.engine.after.notices import Notices
from stampsync.engine.after.steps import Steps
from stampsync.engine.context import Run
from stampsync.plugin import Event
from stampsync.watch.loops import FeedLoop, Loop, Report, join_all

_PATIENCE = 3.0


class Service:
    """It runs from when it is made until `close`. `report` is called on several threads."""

    def __init__(self, run: Run, report: Report, *, poll: bool = False, rescan: float | None = None) -> None:
        self.run = run
        notifiers = [Loop(channel.name, run, partial(Notices, run, channel), report) for channel in run.config.channels]
        self._loops = list(notifiers)
        for feed in run.config.feeds:
            steps = [Loop(feed.name, run, _steps_of(run, feed), _then_wake(report, notifiers))] if feed.steps else []
            mover = FeedLoop(run, feed, _then_wake(report, steps + notifiers), poll=poll, rescan=rescan)
            self._loops += [*steps, mover]
        for loop in self._loops:
            loop.start()

    def close(self) -> None:
        self.run.stop.set()
        join_all(self._loops, _PATIENCE)
        self.run.close()


def _steps_of(run: Run, feed: Feed) -> Callable[[], Steps]:
    """The settings can only have changed before the first turn."""
    turns = itertools.count()
    return lambda: Steps(run, feed, catch_up=next(turns) == 0)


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
