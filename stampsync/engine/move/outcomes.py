"""From what became of each file in a pass, to events and to the ledger's list of problems."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from stampsync.catalog.locations import prefix_of
from stampsync.catalog.scan import Scope
from stampsync.engine.move.memory import Memory
from stampsync.engine.move.moves import Move, Result, arrival_for
from stampsync.engine.move.plan import Unsettled
from stampsync.engine.move.pool import Batch
from stampsync.engine.move.recorder import Recorder
from stampsync.engine.move.sidecars import Sidecars
from stampsync.engine.problems import ProblemLog
from stampsync.ledger.problems import Problem
from stampsync.plugin import Event, EventName
from stampsync.rules.names import versioned

_LOOK_AGAIN_SECONDS = 1.0


class Outcomes:
    def __init__(self, recorder: Sequence[Recorder], memory: Memory, scope: Scope | None) -> None:
        self._books, self._run, self._feed = recorder, recorder[0].run, recorder[0].feed
        self._memory, self._scope = memory, scope
        subjects = list(scope.paths) if scope and not scope.folders else None
        self._problems = ProblemLog(self._run, self._feed.name, "file", subjects)
        self._source_prefix = prefix_of(self._feed.source)
        self._archive_prefix = prefix_of(self._feed.destination)
        self.sidecars: Sidecars | None = None
        self.reported_rows: set[int] = set()
        """Deliveries that this pass finished for a crashed run, and has reported."""
        self.still_hidden: set[str] = set()
        self.predicted: dict[str, tuple[int, str]] = {}
        self._rows_still_there: set[str] = set()

    def of_batch(self, batch: Batch) -> Iterator[Event]:
        touched = []
        for move, result in zip(batch.moves, batch.results, strict=False):  # A batch that never began has no results.
            if result.outcome == "delivered" and not result.stays and not self.sidecars:
                yield self._archived("delivered", move, result)
                continue
            if result.outcome == "unchanged" and move.earlier:
                touched.append((move.earlier.row, move.entry))
            elif result.outcome == "waiting" and self._run.watching:
                self._memory.look_again[move.path] = _LOOK_AGAIN_SECONDS
            yield from self.events(batch.recorder, move, result)
        if touched:  # Otherwise each later run would read these again.
            with self._run.ledger.transaction():
                for row, entry in touched:
                    self._run.ledger.files.mark_seen(row, entry.identity, entry.changed_ns)

    def events(self, recorder: Recorder, move: Move, result: Result) -> Iterator[Event]:
        if result.still_hidden:
            self.still_hidden.add(move.path)
        match result.outcome:
            case "waiting" | "rejected" | "failed":
                yield from self._problem(result.outcome, move, result.reason)
                return
            case "unchanged":
                yield from self.unchanged([move.path])
            case "delivered" | "duplicate":
                yield self._archived(result.outcome, move, result)
            case "quarantined" | "deleted":
                yield recorder.event(arrival_for(move, result.outcome, result.version, result.checksum, False))
            case "finished" if move.earlier and move.earlier.row not in self.reported_rows and not result.stays:
                arrival = move.earlier.arrival  # A run that died with its claim still hidden never reported it.
                yield recorder.event(
                    arrival if arrival.hidden or arrival.reason else replace(arrival, outcome="duplicate")
                )
        if result.stays:
            self._rows_still_there.add(move.path)
            yield from self._problem(result.stays, move, result.reason)
        elif self.sidecars:
            self.sidecars.need(move.path, -1)

    def unchanged(self, paths: Sequence[str]) -> list[Event]:
        run, feed, prefix = self._run, self._feed.name, self._source_prefix
        return [Event("unchanged", run.name, feed, None, prefix + path, dry_run=run.dry_run) for path in paths]

    def unsettled(self, move: Move, wait: Unsettled) -> Iterator[Event]:
        """To a watcher every file is fresh at first, which is no news."""
        if self._run.watching:
            self._memory.look_again[move.path] = wait.seconds
            self._problems.keep(move.path)
        else:
            yield from self._problem("waiting", move, str(wait))

    def failure(self, path: str, reason: str) -> Iterator[Event]:
        event = self._run.event("failed", self._feed.name, source=self._source_prefix + path, reason=reason)
        if self._problems.report(path, event):
            yield event

    def close_rows_of_absent_sources(self, rows_seen: set[int]) -> None:
        """After a full pass: a crash may have come between an unlink and its record, or someone else removed it."""
        files = self._run.ledger.files
        for recorder in self._books:
            rows = sorted(files.kept_ids(recorder.id) - rows_seen)
            gone = [row for row in rows if files.get(row).arrival.source not in self._rows_still_there]
            files.mark_removed(gone, None, self._run.clock())

    def save(self, *, finished: bool) -> None:
        dates, scope = self._run.dates, self._scope

        def was_examined(problem: Problem) -> bool:
            in_scope = (
                not scope or problem.subject in scope.paths or problem.subject.rpartition("/")[0] in scope.folders
            )
            return finished and in_scope and (not dates or not problem.date or problem.date in dates)

        self._problems.save(was_examined)

    def _archived(self, name: EventName, move: Move, result: Result) -> Event:
        return Event(
            name,
            self._run.name,
            self._feed.name,
            move.date,
            self._source_prefix + move.path,
            self._archive_prefix + versioned(move.name or "", result.version),
            move.entry.size,
            result.checksum or None,
            move.fields or None,
            dry_run=self._run.dry_run,
        )

    def _problem(self, name: EventName, move: Move, reason: str | None) -> Iterator[Event]:
        source, fields = self._source_prefix + move.path, move.fields or None
        event = self._run.event(name, self._feed.name, date=move.date, source=source, fields=fields, reason=reason)
        if name == "failed" and self._run.watching:
            self._memory.failed.add(move.path)
        if self._problems.report(move.path, event):
            yield event
