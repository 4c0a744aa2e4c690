"""One pass over a feed's source: finish what a crash left, then scan, plan and transfer."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence

from stampsync.catalog.locations import located
from stampsync.catalog.scan import Scan, Scope, in_chunks, look_again
from stampsync.config import Feed
from stampsync.engine.context import Run
from stampsync.engine.move.dry_run import DryRun
from stampsync.engine.move.memory import Memory
from stampsync.engine.move.moves import Result
from stampsync.engine.move.outcomes import Outcomes
from stampsync.engine.move.plan import Planner, Unsettled
from stampsync.engine.move.pool import Batch, Pool
from stampsync.engine.move.recorder import Recorder
from stampsync.engine.move.sidecars import Sidecars
from stampsync.local.lock import Stopped, take_turn
from stampsync.plugin import Entry, Event, PluginError, Unreachable, counted, explain

_MOST_DEFERRED = 20_000
_PUT_IN_ORDER = 20_000
"""Versions of one file under several names go oldest first, among so many listed files."""


def check_reachable(feed: Feed) -> None:
    if feed.broken:
        raise PluginError(feed.broken)
    for store, name in feed.requires:
        if store.stat(name) is None:
            raise Unreachable(f"the feed is unreachable: it requires {located(store, name)}, which is absent")


class Pass:
    def __init__(self, run: Run, feed: Feed, memory: Memory, scope: Scope | None = None) -> None:
        self._run, self._feed, self._memory, self._scope = run, feed, memory, scope
        self._recorders = [Recorder(run, feed, target) for target in feed.targets]
        self._sidecars = Sidecars(self._recorders[0], memory.verdicts) if feed.sidecars else None
        self._scan = Scan(feed.source, enter=lambda folder: folder not in feed.selection.own_paths)
        self._may_wait = not (run.watching or run.dry_run)
        self._deferred: list[tuple[Entry, float]] = []
        self._staged_anything = False
        self._error: BaseException | None = None

    def __iter__(self) -> Iterator[Event]:
        run, feed = self._run, self._feed
        check_reachable(feed)
        with contextlib.ExitStack() as stack:
            self._pools = self._begin(stack)
            self._outcomes = Outcomes(run, feed, self._memory, self._scope, self._sidecars)
            finished = False
            try:
                yield from self._recover()
                self._planner = Planner(run, feed, self._memory.settling, self._sidecars, self._pools[0].has)
                yield from self._move_all()
                yield from self._tidy()
                finished = True
            finally:
                self._memory.end_pass(may_have_claims=bool(self._outcomes.still_hidden) or not finished)
                self._outcomes.save(finished=finished and not self._scan.unreadable)

    def _begin(self, stack: contextlib.ExitStack) -> Sequence[Pool | DryRun]:
        """Take our turn. Give a pool for the archive, and one for the quarantine if there is any."""
        if self._run.dry_run:
            return [DryRun(recorder) for recorder in self._recorders]
        source, note = self._feed.source, self._run.observer.note
        waiting = f"{self._feed.name}: waiting for another run on {source.location}"
        lock = stack.enter_context(
            take_turn(source.local_path or source.location, self._run.stop, lambda: note(waiting))
        )
        stack.callback(self._sweep_if_used)
        return [stack.enter_context(Pool(recorder, [lock])) for recorder in self._recorders]

    def _recover(self) -> Iterator[Event]:
        """Finish what a crash left."""
        if self._scope is None:
            self._run.catalog(self._feed).follow_moved_archives()
        for recorder in self._recorders if not self._run.dry_run else ():
            if self._scope is None:
                try:
                    recorder.sweep()
                except OSError as error:
                    place = recorder.route.destination.location
                    raise Unreachable(f"{place} is unreachable: {explain(error)}") from error
            for event in self._outcomes.of_open_intents(recorder):
                self._staged_anything = True
                yield event

    def _move_all(self) -> Iterator[Event]:
        try:
            yield from self._plan(self._scan.some(self._scope) if self._scope else self._scan.all())
            yield from self._wait_for_deferred()
        except (Unreachable, Stopped) as error:
            self._error = self._error or error
        for pool in self._pools:
            if self._error:
                pool.drop_unsent()
            yield from self._ended(pool.finish())
        if self._error:
            raise self._error

    def _plan(self, entries: Iterable[Entry], *, again: bool = False) -> Iterator[Event]:
        for chunk in in_chunks(entries, _PUT_IN_ORDER if self._feed.same_file.joins_names else 500):
            candidates, unchanged = self._planner.select(chunk, again=again)
            for move, verdict in self._planner.judge(candidates):
                if verdict is None:
                    pool = self._pools[bool(move.rejection and move.name)]
                    if pool.is_busy_with(move.name):
                        yield from self._ended(pool.finish())
                    if move.path in self._outcomes.still_hidden:
                        yield from self._outcomes.of_file(
                            move, Result("waiting", "an earlier version is still claimed")
                        )
                    elif pool.add(move):
                        yield from self._ended(pool.send())
                        self._check_going()
                elif not isinstance(verdict, Unsettled):
                    yield from self._outcomes.of_file(move, verdict)
                elif self._may_wait:
                    self._deferred.append((move.entry, verdict.seconds))
                else:
                    yield from self._outcomes.unsettled(move, verdict)
            yield from self._outcomes.unchanged(unchanged)
            self._check_going()
            if len(self._deferred) >= _MOST_DEFERRED:
                yield from self._wait_for_deferred(whole_period=True)

    def _wait_for_deferred(self, *, whole_period: bool = False) -> Iterator[Event]:
        """Wait once, for all fresh files together. What is still changing then is left for the next run."""
        deferred, self._deferred, self._may_wait = self._deferred, [], False
        if not deferred:
            return
        for pool in self._pools:
            yield from self._ended(pool.finish())
        settling = self._memory.settling
        seconds = max(settling.period(entry) if whole_period else seconds for entry, seconds in deferred)
        files = f"{'over ' if whole_period else ''}{counted(len(deferred), 'fresh file')}"
        self._run.observer.note(f"{self._feed.name}: waiting {math.ceil(seconds)} s for {files} to settle")
        self._run.stop.wait(seconds + 0.01)
        self._check_going()
        yield from self._plan(look_again(self._feed.source, (entry.path for entry, _ in deferred)), again=True)

    def _ended(self, batches: Iterable[Batch]) -> Iterator[Event]:
        """Let a pool send what it has gathered, and report the batches that have ended."""
        if self._sidecars and not self._run.dry_run:
            self._sidecars.save()
        for batch in batches:
            self._staged_anything = True
            self._error = self._error or batch.error
            yield from self._outcomes.of_batch(batch)

    def _check_going(self) -> None:
        if self._error or self._run.stop.is_set():
            raise Stopped("the run was stopped")

    def _tidy(self) -> Iterator[Event]:
        run, feed, planner = self._run, self._feed, self._planner
        for folder, reason in self._scan.unreadable.items():
            yield from self._outcomes.failure(folder, f"the folder cannot be read: {reason}")
        if run.dates and (planner.undated or planner.other_dates):
            stamped = f"{counted(planner.undated, 'undated file')} taken as {run.dates.first}; " * bool(planner.undated)
            left = "without a date in the range" if run.dates.is_range else "of other dates"
            run.observer.note(f"{feed.name}: {stamped}{counted(planner.other_dates, 'file')} {left} left")
        if run.dry_run:
            return
        if self._scan.hideouts:
            with feed.source.as_source() as source:
                for hideout in self._scan.hideouts:
                    source.tidy(hideout)
        if self._sidecars:
            for path, error in self._sidecars.remove_spent(self._scope):
                yield from self._outcomes.failure(path, f"it could not be removed: {explain(error)}")
        if self._scope is None:
            self._memory.settling.forget_absent()
            if not feed.keep_source and not self._scan.unreadable:
                self._outcomes.close_rows_of_absent_sources(planner.rows_seen)

    def _sweep_if_used(self) -> None:
        for recorder in self._recorders if self._staged_anything else ():
            with contextlib.suppress(Exception):  # The next pass sweeps again, and reports it.
                recorder.sweep()
