"""A thread for each feed, for its steps, and for each notifier, so that none holds up another."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Protocol

from stampsync.catalog.scan import Scope
from stampsync.config import Feed
from stampsync.engine.context import Run
from stampsync.engine.move.memory import Memory
from stampsync.engine.run import Turn
from stampsync.engine.threads import is_past_grace
from stampsync.engine.waits import Progress
from stampsync.local import LocalStore
from stampsync.local.lock import Stopped
from stampsync.plugin import Event, explain
from stampsync.watch.pairs import Pairs
from stampsync.watch.schedule import Backoff, Schedule

if TYPE_CHECKING:
    from stampsync.watch.changes import Changes

RESCAN, POLL = 30.0, 5.0
"""Seconds between full scans: with events or for a remote source, and for a folder that gives no events."""
_TICK = 1.0
"""Seconds between looks at the clock, which may jump, and at whether the folder is still the same one."""

Report = Callable[[Iterable[Event]], None]


class Task(Protocol):
    must_retry: bool

    def __iter__(self) -> Iterator[Event]: ...


class Loop(threading.Thread):
    """Does a task when it is asked to, every so often, and again with backoff after a failure."""

    def __init__(self, name: str, run: Run, task: Callable[[Progress], Task], report: Report) -> None:
        super().__init__(name=name, daemon=True)
        self._run, self._task, self._report = run, task, report
        self.schedule, self.progress = Schedule(), Progress(run.config.patience)
        self._backoff = Backoff(longest=300)

    def run(self) -> None:
        while not self._run.stop.is_set():
            try:
                failed = self._turn()
            except Stopped:
                return
            except Exception as error:  # The ledger's disk may be full; this thread has to outlive that.
                failed = True
                if not self._run.stop.is_set():
                    self._report([self._run.event("failed", self.name, reason=error)])
            if failed:
                self._run.stop.wait(self._backoff.delay())
                self.schedule.look()

    def _turn(self) -> bool:
        """Wait for work and do it. Tell whether it failed."""
        if not self.schedule.take(patience=RESCAN):
            return False
        self.schedule.look("", RESCAN)
        return self._attempt(self._task(self.progress))

    def _attempt(self, task: Task) -> bool:
        if self._run.stop.is_set():
            raise Stopped("the watcher was stopped")
        self._report(task)
        if not task.must_retry:
            self._backoff.reset()
        return task.must_retry


class FeedLoop(Loop):
    def __init__(self, run: Run, feed: Feed, report: Report, *, poll: bool, rescan: float | None) -> None:
        super().__init__(feed.name, run, lambda progress: Turn(run, feed, self._memory, progress), report)
        self._feed, self._memory, self._poll, self._rescan = feed, Memory(run, feed), poll, rescan
        self._backoff, self._file_backoff = Backoff(longest=RESCAN), Backoff(longest=RESCAN)
        self._changes: Changes | None = None
        self._pairs = Pairs(feed)
        self._deadline = math.inf
        self._said_polling = False

    def run(self) -> None:
        try:
            super().run()
        finally:
            self._stop_listening()

    def _turn(self) -> bool:
        due = self.schedule.take(_TICK)
        if self._lost_events() or "" in due or self._run.clock() >= self._deadline or (due and self._has_claims()):
            return self._full_pass()
        if not due:
            return False
        scope = self._scope(due)
        if "" in scope.paths:
            return self._full_pass()
        return self._pass(Turn(self._run, self._feed, self._memory, self.progress, scope))

    def _has_claims(self) -> bool:
        return (self._changes is not None and self._changes.saw_claims_left()) or self._memory.has_claims

    def _full_pass(self) -> bool:
        memory, self._pairs = self._memory, Pairs(self._feed)
        with self.progress.watched():
            self.progress.beat(self._feed.source.location)
            self._listen()  # First, or a file could land between the scan and the watch.
        if (now := self._run.clock()) >= self._deadline:
            memory.restart_grace()  # It counts from the deadline, not from an earlier scan.
        self._deadline = self._feed.calendar.next_deadline(now) if self._feed.roster else math.inf
        failed = self._pass(self._task(self.progress))
        if not memory.failed and not memory.look_again:
            self._file_backoff.reset()
        polled = self._changes is None and self._feed.source.local_path
        self.schedule.look("", self._rescan or (POLL if polled else RESCAN))
        if memory.grace_ends is not None and not failed:
            self.schedule.look_again({"": memory.grace_ends - time.monotonic()})
        return failed

    def _scope(self, paths: set[str]) -> Scope:
        """Where events do not tell which files a sidecar speaks for, the pass looks at its whole folder."""
        if not self._feed.sidecars:
            return Scope(paths)
        if self._changes and (paired := self._pairs.scope(paths)):
            return paired
        marker = self._feed.marker
        if marker and marker.reaches_down:
            paths = {path.rpartition("/")[0] if marker.matches(path) else path for path in paths}
        whole = Scope(paths)
        folders = {path.rpartition("/")[0] for path in paths}
        return Scope(paths, {folder for folder in folders if not whole.covers(folder)})

    def _pass(self, turn: Task) -> bool:
        memory = self._memory
        memory.begin_pass()
        failed = self._attempt(turn)
        if memory.left_lingering and self._changes:
            self._changes.saw_claims_left()  # They are this pass's own, and call for no full one.
        if memory.failed:
            self.schedule.hold(memory.failed, self._file_backoff.delay())
        self.schedule.look_again(memory.look_again)
        return failed

    def _listen(self) -> None:
        source = self._feed.source
        if self._changes or self._poll or not isinstance(source, LocalStore):
            return
        try:
            if not source.is_on_own_disk():
                raise OSError(0, "its filesystem gives no events")
            from stampsync.watch.changes import Changes

            self._changes = Changes(source.local_path, self._feed, self.schedule.look)
            self._memory.settling.follow(self._changes.writers)
        except (FileNotFoundError, NotADirectoryError):
            self.schedule.look("", _TICK)  # The pass reports it, unless it is back by then.
        except Exception as error:  # Files can be moved without events.
            if not self._said_polling:
                self._run.observer.note(f"{self._feed.name}: polling {source.location}: {explain(error)}")
            self._said_polling = True

    def _lost_events(self) -> bool:
        if self._changes is None or (self._changes.is_alive() and not self._changes.root_is_gone()):
            return False
        if self._changes.root_is_gone():
            reason = f"{self._feed.source.location} was moved or removed; watching resumes on a folder of that name"
            self._report([self._run.event("failed", self._feed.name, reason=reason)])
        self._stop_listening()
        return True

    def _stop_listening(self) -> None:
        if self._changes:
            self._changes.close()
        self._changes = None
        self._memory.settling.follow(())


def join_all(loops: Sequence[Loop]) -> bool:
    """Feeds finish or release their batches. Tell whether a thread had to be left; its work stays due."""
    stopped_at = time.monotonic()
    for loop in loops:
        loop.schedule.look()
    for loop in loops:
        while loop.is_alive() and not is_past_grace(loop.progress, stopped_at):
            loop.join(0.05)
    return any(loop.is_alive() for loop in loops)
