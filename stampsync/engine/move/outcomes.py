"""From what became of each file in a pass, to events and to the ledger's list of problems."""

from collections.abc import Collection, Iterator, Sequence

from stampsync.catalog.locations import prefix_of
from stampsync.catalog.scan import Scope
from stampsync.config import Feed
from stampsync.engine.context import Run
from stampsync.engine.move.memory import Memory
from stampsync.engine.move.moves import Move, Past, Result
from stampsync.engine.move.plan import Unsettled, contents_version
from stampsync.engine.move.pool import Batch
from stampsync.engine.move.recorder import Recorder
from stampsync.engine.move.sidecars import Sidecars
from stampsync.engine.problems import ProblemLog
from stampsync.ledger.arrivals import Recorded
from stampsync.ledger.problems import Problem
from stampsync.plugin import Event, EventName, counted

_LOOK_AGAIN_SECONDS = 1.0


class Outcomes:
    def __init__(
        self,
        run: Run,
        feed: Feed,
        memory: Memory,
        scope: Scope | None,
        sidecars: Sidecars | None,
        only: Collection[str] | None,
    ) -> None:
        self._run, self._feed, self._memory, self._scope, self._sidecars = run, feed, memory, scope, sidecars
        subjects = list(only) if only else list(scope.paths) if scope and not scope.folders else None
        self._problems = ProblemLog(run, feed.name, "file", subjects)
        self._prefix = prefix_of(feed.source)
        self._reported_rows: set[int] = set()
        self._still_there: set[str] = set()
        self._removed_late = 0
        self.still_hidden: set[str] = set()
        self.to_quarantine: set[str] = set()
        """Files that turned out to be invalid while they were copied. A further pass takes them."""

    def note_reported(self, row: int) -> None:
        self._reported_rows.add(row)

    def of_batch(self, batch: Batch) -> Iterator[Event]:
        if self._run.dry_run and batch.recorded:
            batch.recorder.foresee(batch.recorded[0], batch.moves[0].entry)  # Its batches have one file.
        yield from batch.recorder.events(batch.recorded)
        touched = []
        for move, result in zip(batch.moves, batch.results, strict=False):
            if move.lingers:
                self._still_there.add(move.path)
            if result.outcome == "recorded" and not result.stays and not self._sidecars:
                continue
            if move.past and (earlier := move.past.unremoved):
                if result.outcome == "unchanged":
                    touched.append((earlier.id, move))
                elif result.outcome == "finished" and not result.stays:
                    yield from self._finished(batch.recorder, earlier, move.past)
            if result.outcome == "rejected":
                self._memory.bad_contents.put(move.path, contents_version(self._feed, move.entry), result.reason or "")
                if self._feed.quarantine:
                    self.to_quarantine.add(move.path)
                    continue
            if result.outcome == "waiting" and self._run.watching:
                self._memory.look_again_in(move.path, _LOOK_AGAIN_SECONDS)
            yield from self.of_file(move, result)
        if touched and not self._run.dry_run:  # Otherwise each later run would read these again.
            with self._run.ledger.transaction():
                for row, move in touched:
                    self._run.ledger.files.mark_seen(row, move.entry, move.identity)

    def of_file(self, move: Move, result: Result) -> Iterator[Event]:
        if result.still_hidden:
            self.still_hidden.add(move.path)
        if result.outcome in ("waiting", "rejected", "failed"):
            yield from self._problem(result.outcome, move, result.reason)
        elif result.stays:
            self._still_there.add(move.path)
            yield from self._problem(result.stays, move, result.reason)
        else:
            yield from self.unchanged([move.path] if result.outcome == "unchanged" else [])
            if self._sidecars:
                self._sidecars.need(move.path, -1)

    def unchanged(self, paths: Sequence[str]) -> list[Event]:
        run, feed, prefix = self._run, self._feed.name, self._prefix
        return [Event("unchanged", run.name, feed, None, prefix + path, dry_run=run.dry_run) for path in paths]

    def unsettled(self, move: Move, wait: Unsettled) -> Iterator[Event]:
        """To a watcher every file is fresh at first, which is no news."""
        if self._run.watching:
            self._memory.look_again_in(move.path, wait.seconds)
            self._problems.keep(move.path)
        else:
            yield from self._problem("waiting", move, str(wait))

    def put_off(self, move: Move) -> None:
        """A further pass of this run has the last word on it."""
        self._problems.keep(move.path)

    def failure(self, path: str, reason: str) -> Iterator[Event]:
        event = self._run.event("failed", self._feed.name, source=self._prefix + path, reason=reason)
        if self._problems.report(path, event):
            yield event

    def close_rows_of_absent_sources(self, rows_seen: set[int]) -> None:
        """After a full pass: a crash may have come between an unlink and its record, or someone else removed it."""
        files = self._run.ledger.files
        kept = files.kept_sources(self._run.catalog(self._feed).routes_to(*self._feed.targets))
        gone = [row for row, source in kept.items() if row not in rows_seen and source not in self._still_there]
        files.mark_removed(gone, None, self._run.clock())

    def save(self, *, finished: bool) -> None:
        dates, scope = self._run.dates, self._scope

        def was_examined(problem: Problem) -> bool:
            in_scope = (
                not scope or problem.subject in scope.paths or problem.subject.rpartition("/")[0] in scope.folders
            )
            return finished and in_scope and (not dates or not problem.date or problem.date in dates)

        self._problems.save(was_examined)
        if self._removed_late and not self._run.dry_run:
            sources = counted(self._removed_late, "source")
            self._run.observer.note(f"{self._feed.name}: removed {sources} that an earlier run delivered")

    def _finished(self, recorder: Recorder, earlier: Recorded, past: Past) -> Iterator[Event]:
        """A run that could not remove it has reported it. One that died with it still claimed has not."""
        if earlier.id in self._reported_rows:
            return
        if earlier.hidden and not past.has_lingered and not self._problems.is_known(earlier.source):
            yield recorder.event(earlier)
        else:
            self._removed_late += 1

    def _problem(self, name: EventName, move: Move, reason: str | None) -> Iterator[Event]:
        source, fields = self._prefix + move.path, move.fields or None
        event = self._run.event(name, self._feed.name, date=move.date, source=source, fields=fields, reason=reason)
        if name == "failed" and self._run.watching:
            self._memory.try_again(move.path)
        if self._problems.report(move.path, event):
            yield event
