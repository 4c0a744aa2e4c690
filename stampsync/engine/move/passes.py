"""One pass over a feed's source: finish what a crash left, then scan, plan and transfer."""

import contextlib
from collections.abc import Collection, Iterable, Iterator, Sequence

from stampsync.catalog.reachable import require_reachable
from stampsync.catalog.scan import Scan, Scope, in_chunks
from stampsync.config import Feed
from stampsync.engine.context import Run, reading_time
from stampsync.engine.move.dry_run import DryRun
from stampsync.engine.move.memory import Memory
from stampsync.engine.move.moves import Result
from stampsync.engine.move.outcomes import Outcomes
from stampsync.engine.move.plan import Planner, Unsettled
from stampsync.engine.move.pool import Batch, Pool
from stampsync.engine.move.recorder import Recorder
from stampsync.engine.move.recovery import lock_source, recover
from stampsync.engine.move.sidecars import Sidecars
from stampsync.engine.waits import Progress
from stampsync.local.lock import Stopped
from stampsync.plugin import Entry, Event, Unreachable, counted, explain

_PUT_IN_ORDER = 20_000
"""Versions of one file under several names go oldest first, among so many listed files."""


class Pass:
    """With `only`, it takes just those files, which an earlier pass of the same run put off."""

    def __init__(
        self,
        run: Run,
        feed: Feed,
        memory: Memory,
        progress: Progress,
        scope: Scope | None = None,
        only: Collection[str] | None = None,
    ) -> None:
        self._run, self._feed, self._memory, self._progress = run, feed, memory, progress
        self._scope, self._only = scope, only
        self._recorders = [Recorder(run, feed, target, progress) for target in feed.targets]
        self._sidecars = Sidecars(self._recorders[0], memory.bad_checksums, scope) if feed.sidecars else None
        self._scan = Scan(feed.source, feed.selection.enters, self._list)
        self._may_wait = not (run.watching or run.dry_run or only)
        self._staged_anything = False
        self._error: BaseException | None = None
        self.unsettled: dict[str, float] = {}
        """Files that were put off, and in how many seconds each may be ready."""

    @property
    def to_quarantine(self) -> Collection[str]:
        return self._outcomes.to_quarantine

    def __iter__(self) -> Iterator[Event]:
        run, feed = self._run, self._feed
        require_reachable(feed, run.ledger, self._progress.beat)
        with run.movers.enter(run.stop, self._progress, feed.source.location), contextlib.ExitStack() as stack:
            self._check_going()
            self._pools = self._begin(stack)
            self._outcomes = Outcomes(run, feed, self._memory, self._scope, self._sidecars, self._only)
            finished = False
            try:
                yield from self._recover()
                self._planner = Planner(run, feed, self._memory, self._sidecars, self._pools[0].has)
                yield from self._move_all()
                yield from self._tidy()
                finished = True
            finally:
                is_full = finished and self._scope is None and not self._only
                self._memory.end_pass(
                    may_have_claims=bool(self._outcomes.still_hidden) or not finished,
                    left_lingering=finished and self._planner.saw_lingering,
                    strays=self._planner.strays if is_full else None,
                )
                self._outcomes.save(finished=finished and not self._unreadable)

    @property
    def _unreadable(self) -> dict[str, str]:
        return {one: why for one, why in self._scan.unreadable.items() if self._feed.selection.may_have_files_in(one)}

    def _list(self, folder: str) -> Iterator[Entry]:
        self._progress.beat()
        return self._feed.source.list(folder)

    def _begin(self, stack: contextlib.ExitStack) -> Sequence[Pool | DryRun]:
        """Take our turn. Give a pool for the archive, and one for the quarantine if there is any."""
        run, source = self._run, self._feed.source
        self._progress.beat(f"{source.location} or {self._feed.destination.location}")
        if run.dry_run:
            return [DryRun(recorder) for recorder in self._recorders]
        locks = stack.enter_context(lock_source(run, self._feed, self._progress))
        stack.callback(self._sweep_if_used)
        checks = None
        if self._feed.contents.check_names:
            from stampsync.engine.move.checks import Checks

            checks = Checks(run, self._feed)
        return [stack.enter_context(Pool(recorder, locks, checks)) for recorder in self._recorders]

    def _recover(self) -> Iterator[Event]:
        """Finish what a crash left."""
        if self._run.dry_run:
            self._run.catalog(self._feed).follow_moved_archives()
            return
        for row, event in recover(self._run, self._feed, self._progress, thoroughly=self._scope is None):
            self._staged_anything = True
            self._outcomes.note_reported(row)
            yield event

    def _move_all(self) -> Iterator[Event]:
        try:
            yield from self._plan(self._scan.some(self._scope) if self._scope else self._scan.all())
        except (Unreachable, Stopped) as error:
            self._error = self._error or error
        for pool in self._pools:
            if self._error:
                pool.drop_unsent()
            yield from self._ended(pool.finish())
        if self._error:
            raise self._error

    def _plan(self, entries: Iterable[Entry]) -> Iterator[Event]:
        for chunk in in_chunks(entries, _PUT_IN_ORDER if self._feed.same_file.joins_names else 500):
            candidates, unchanged = self._planner.select(chunk, self._only)
            if self._sidecars or self._run.dry_run:  # These read files while they are planned.
                size = sum(one.entry.size for one in candidates)
                self._progress.beat(extra_seconds=reading_time(self._feed, size, len(candidates)))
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
                    self.unsettled[move.path] = verdict.seconds
                    self._outcomes.put_off(move)
                else:
                    yield from self._outcomes.unsettled(move, verdict)
            yield from self._outcomes.unchanged([] if self._only else unchanged)
            self._check_going()

    def _ended(self, batches: Iterable[Batch]) -> Iterator[Event]:
        """Let a pool send what it has gathered, and report the batches that have ended."""
        if self._sidecars and not self._run.dry_run:
            self._sidecars.save()
        for batch in batches:
            self._staged_anything = True
            self._error = self._error or batch.error
            yield from self._outcomes.of_batch(batch)

    def _check_going(self) -> None:
        self._progress.beat()
        if self._error or self._run.stop.is_set():
            raise Stopped("the run was stopped")

    def _tidy(self) -> Iterator[Event]:
        run, feed, planner = self._run, self._feed, self._planner
        for folder, reason in () if self._only else self._unreadable.items():
            yield from self._outcomes.failure(folder, f"the folder cannot be read: {reason}")
        if run.dates and not self._only and (planner.undated or planner.other_dates):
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
        if self._scope is None and not feed.keep_source and not self._unreadable:
            self._outcomes.close_rows_of_absent_sources(planner.rows_seen)

    def _sweep_if_used(self) -> None:
        for recorder in self._recorders if self._staged_anything else ():
            with contextlib.suppress(Exception):  # The next pass sweeps again, and reports it.
                recorder.sweep()
