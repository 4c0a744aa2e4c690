"""All the threads that watch under one config."""

import itertools
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from stampsync.catalog.growing import FolderWatch
from stampsync.config import Feed
from stampsync.config.model import Channel
from stampsync.engine.after.known import KnownDays
from stampsync.engine.after.notices import Notices
from stampsync.engine.after.steps import Steps
from stampsync.engine.context import Run
from stampsync.engine.run import report_stall
from stampsync.engine.waits import Progress
from stampsync.plugin import Event
from stampsync.watch.loops import FeedLoop, Loop, Report, Task, join_all
from stampsync.watch.schedule import Backoff, Gathering

_LONGEST_PAUSE = 10.0


class Service:
    """It runs from when it is made until `close`. `report` is called on several threads."""

    def __init__(self, run: Run, report: Report, *, poll: bool = False, rescan: float | None = None) -> None:
        self.run = run
        notifiers = [Loop(channel.name, run, _notices_of(run, channel), report) for channel in run.config.channels]
        self._loops, self._report = list(notifiers), _then_wake(report, notifiers)
        self._feeds: dict[Loop, Feed] = {}
        steps: dict[str, Loop] = {}
        waiters: dict[str, list[Loop]] = {feed.name: [] for feed in run.config.feeds}
        for feed in (feed for feed in run.config.feeds if feed.steps):
            steps[feed.name] = _StepsLoop(run, feed, _then_wake(report, notifiers, waiters[feed.name]))
            for name in waiters.keys() & {name for step in feed.steps for name in step.wait_for}:
                waiters[name].append(steps[feed.name])
        for feed in run.config.feeds:
            own = [steps[feed.name]] if feed.steps else []
            report_moves = _then_wake(report, own, notifiers, waiters[feed.name])
            self._feeds |= dict.fromkeys([*own, FeedLoop(run, feed, report_moves, poll=poll, rescan=rescan)], feed)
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


class _StepsLoop(Loop):
    def __init__(self, run: Run, feed: Feed, report: Report) -> None:
        turns = itertools.count()  # The settings can only have changed before the first.
        self._known = known = KnownDays(partial(_watch_archive, feed)) if sys.platform == "linux" else None
        super().__init__(
            feed.name, run, lambda progress: Steps(run, feed, progress, catch_up=next(turns) == 0, known=known), report
        )
        self._pause, self._gathering = Backoff(longest=_LONGEST_PAUSE), Gathering()

    def run(self) -> None:
        try:
            super().run()
        finally:
            if self._known:
                self._known.close()

    def _attempt(self, task: Task) -> bool:
        assert isinstance(task, Steps)
        began = time.monotonic()
        failed = super()._attempt(task)
        if task.waiting:  # No event tells that a partner has taken a file.
            self.schedule.look("", self._pause.delay())
        else:
            self._pause.reset()
        if task.has_worked and not failed:
            self._run.stop.wait(self._gathering.rest_after(time.monotonic() - began - task.per_file_seconds))
        return failed


def _watch_archive(feed: Feed) -> FolderWatch:
    from stampsync.watch.archive import ArchiveWatch

    return ArchiveWatch(feed.destination)


def _then_wake(report: Report, *followers: Sequence[Loop]) -> Report:
    def watched(events: Iterable[Event]) -> Iterator[Event]:
        anything = False
        try:
            for event in events:
                anything = True
                yield event
        finally:
            for follower in itertools.chain(*followers) if anything else ():
                follower.schedule.look()

    return lambda events: report(watched(events))
