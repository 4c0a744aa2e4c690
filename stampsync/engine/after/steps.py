"""Running a feed's steps on what it has delivered."""

import datetime as dt
from collections.abc import Collection, Generator, Iterator

from msgspec.structs import replace

from stampsync.catalog import Day
from stampsync.config import Feed
from stampsync.config.steps import FeedStep
from stampsync.engine.after.gates import awaited_feeds, is_held_back, untaken
from stampsync.engine.after.jobs import Jobs
from stampsync.engine.context import Run
from stampsync.engine.problems import ProblemLog
from stampsync.engine.waits import Progress
from stampsync.ledger.arrivals import Recorded
from stampsync.local.lock import Stopped
from stampsync.plugin import (
    Delivered,
    Done,
    Event,
    Job,
    LedgerError,
    StampsyncError,
    Waiting,
    explain,
    printable,
    redact,
)
from stampsync.rules.dates import days

__all__ = ["Steps", "is_held_back", "untaken"]

_ALL_STEPS = "steps"


class Steps:
    """With `catch_up`, a step that is new or mended also gets today's files, and those that were parked."""

    def __init__(
        self, run: Run, feed: Feed, progress: Progress, *, catch_up: bool = True, again: Collection[str] = ()
    ) -> None:
        """`again` has the keys of steps that were told to do their work anew."""
        self._again = again
        self._run, self._feed, self._progress, self._catch_up = run, feed, progress, catch_up
        self.must_retry = False
        self.waiting: set[dt.date] = set()
        """Dates on which a step waits for a partner, or for another feed."""

    def __iter__(self) -> Iterator[Event]:
        run, feed, ledger = self._run, self._feed, self._run.ledger
        if not feed.steps or not ((asked := self._asked_dates()) or ledger.follow_ups.due(feed.name, "steps")):
            return
        problems = ProblemLog(run, feed.name, "step", [_ALL_STEPS])
        try:
            with run.lock(f"steps of {feed.name}"), run.steppers.enter(run.stop, self._progress):
                yield from self._days(sorted({*asked, *ledger.follow_ups.due(feed.name, "steps")}))
        except (LedgerError, Stopped):
            raise
        except StampsyncError as error:
            self.must_retry = True
            if problems.report(_ALL_STEPS, event := run.event("failed", feed.name, step=_ALL_STEPS, reason=error)):
                yield event
        problems.save()

    def _days(self, dates: list[dt.date]) -> Iterator[Event]:
        run, feed = self._run, self._feed
        self._problems, self._jobs, examined = ProblemLog(run, feed.name, "step"), Jobs(run, feed), set()
        with self._progress.watched():
            self._progress.beat(feed.destination.location)
            for day in run.catalog(feed).days(dates):
                if run.stop.is_set():
                    break
                yield from self._day(day)
                examined.add(day.date)
        self._problems.save(lambda problem: problem.date in examined and not run.stop.is_set())

    def _asked_dates(self) -> list[dt.date]:
        run, feed = self._run, self._feed
        if run.dates:
            return days(run.dates.first, run.dates.last)
        if not self._catch_up:
            return []
        troubled = [problem.date for problem in run.ledger.problems.of(feed.name, "step") if problem.date]
        return [feed.calendar.today(run.clock()), *troubled]

    def _day(self, day: Day) -> Iterator[Event]:
        run, feed, follow_ups = self._run, self._feed, self._run.ledger.follow_ups
        try:
            day = run.adopt(feed, day, self._progress)
        except LedgerError:
            raise
        except Exception as error:
            day = replace(day, unreadable=explain(error))
        # The ledger is read in this order, so that a file which comes meanwhile leaves its date due.
        due = follow_ups.due(feed.name, "steps").get(day.date)
        day = run.catalog(feed).refreshed(day)
        files, withdrawn, retry = self._jobs.describe(day), run.catalog(feed).withdrawn(day.date), False
        with self._progress.watched(False):  # A step bounds its own waits.
            for step in feed.steps if files or day.unreadable or withdrawn else ():
                retry |= yield from self._step(step, day, files, withdrawn)
        self.must_retry |= retry
        stays_due = retry or day.date in self.waiting
        if stays_due and due is None:
            follow_ups.add(feed.name, "steps", [str(day.date)], 0)
        elif due is not None and not (stays_due or run.dry_run or run.stop.is_set()):
            follow_ups.finish(feed.name, "steps", day.date, due)

    def _step(
        self, step: FeedStep, day: Day, files: dict[int, Delivered], withdrawn: list[Recorded]
    ) -> Generator[Event, None, bool]:
        """Return whether it has to be tried again."""
        run, parked = self._run, {}
        try:
            if withdrawn and not run.dry_run:
                yield from self._undo(step, day, files, withdrawn)
            results = run.ledger.steps.of(self._feed.name, step.key, day.date)
            parked = {row: reason for row, reason in results.items() if reason and row in files}
            if not (run.dry_run or run.stop.is_set() or is_held_back(run.ledger, run.catalog(self._feed), step, day)):
                offered = self._offer(step, day, files, results)
                if any(file.new for file in offered.values()) or (day.unreadable and not files):
                    if reason := awaited_feeds(run, step, day.date):
                        yield from self._report_waiting(step, day.date, reason)
                    else:
                        yield from self._run_step(step, day, offered, parked)
        except LedgerError:
            raise
        except Exception as error:
            # One that was cut short has not failed. It stays due.
            if not run.stop.is_set():
                event = self._failure(step, day.date, error)
                yield from [event] if self._problems.report(f"{step.name}: {day.date}", event) else []
            return True
        finally:
            still_parked = [
                self._report_parked(step, day.date, reason, files[row], is_news=False) for row, reason in parked.items()
            ]
        yield from (replace(event, event="parked") for event in still_parked if run.is_strict)
        return False

    def _undo(
        self, step: FeedStep, day: Day, files: dict[int, Delivered], withdrawn: list[Recorded]
    ) -> Iterator[Event]:
        """Take withdrawn files out of what the step has made, and have it make that anew from what is left."""
        steps, name = self._run.ledger.steps, self._feed.name
        results = steps.of(name, step.key, day.date)
        if not (unheard := [row for row in withdrawn if -row.id not in results]):
            return
        if step.step.can_undo:
            if not step.step.per_file:
                day.require_whole()
            left = [file for row, file in files.items() if not results.get(row)]
            job = self._jobs.job(step, day, left)
            for done in step.step.withdraw(job, self._jobs.describe_withdrawn(day, unheard, left)):
                yield self._done(step, job, done)
        with self._run.ledger.transaction():
            if step.step.can_undo:
                steps.forget(name, step.key, day.date, parked_too=False)
            steps.add(name, step.key, day.date, [-row.id for row in unheard], None)

    def _offer(
        self, step: FeedStep, day: Day, files: dict[int, Delivered], results: dict[int, str | None]
    ) -> dict[int, Delivered]:
        """A date that is run by name also gets another try at what is parked, and at what was deleted since."""
        offered = {row: replace(file, new=results.get(row, "new") is not None) for row, file in files.items()}
        if not self._run.dates:
            return {row: file for row, file in offered.items() if not results.get(row)}
        if done := [file for file in offered.values() if not file.new]:
            forgotten = {file.key for file in step.step.forgotten(self._jobs.job(step, day, done))}
            return {row: replace(file, new=file.new or file.key in forgotten) for row, file in offered.items()}
        return offered

    def _run_step(
        self, step: FeedStep, day: Day, offered: dict[int, Delivered], parked: dict[int, str]
    ) -> Iterator[Event]:
        """Keep `parked` to those that are still parked, which is no news."""
        run, feed = self._run, self._feed
        if not (step.step.per_file and offered):
            day.require_whole()
        job, rows = (
            self._jobs.job(step, day, list(offered.values()), again=step.key in self._again),
            {file.key: row for row, file in offered.items()},
        )
        for result in step.step.run(job):
            if isinstance(result, Waiting):
                if rows[result.file.key] not in parked:
                    yield from self._report_waiting(step, day.date, result.reason, result.file.location)
                continue
            if isinstance(result, Done):
                files, reason = result.files, None
                events = [] if result.skipped else [self._done(step, job, result)]
            else:
                files, reason = [result.file], printable(redact(result.reason, run.config.secrets))
                if (row := rows[result.file.key]) in parked:
                    run.ledger.steps.add(feed.name, step.key, day.date, [row] * (parked[row] != reason), reason)
                    parked[row] = reason
                    continue
                events = [self._report_parked(step, day.date, reason, result.file)]
            with run.ledger.transaction():
                run.ledger.steps.add(feed.name, step.key, day.date, [rows[file.key] for file in files], reason)
                run.post([] if reason or all(file.adopted for file in files) else events)
            for file in files:
                parked.pop(rows[file.key], None)
            yield from events
            if run.stop.is_set():
                return

    def _done(self, step: FeedStep, job: Job, done: Done) -> Event:
        return self._run.event(
            "step",
            self._feed.name,
            step=step.name,
            date=job.date,
            source=done.files[0].location if len(done.files) == 1 else None,
            destination=done.output and redact(done.output, self._run.config.secrets),
            rows_read=done.rows_read,
            rows_written=done.rows_written,
        )

    def _report_parked(
        self, step: FeedStep, date: dt.date, reason: str, file: Delivered, *, is_news: bool = True
    ) -> Event:
        event = self._failure(step, date, reason, file.location)
        self._problems.report(f"{step.name}: {file.location}", event, is_news=is_news)
        return event

    def _report_waiting(self, step: FeedStep, date: dt.date, reason: str, source: str | None = None) -> Iterator[Event]:
        self.waiting.add(date)
        event = self._run.event("waiting", self._feed.name, step=step.name, date=date, source=source, reason=reason)
        if self._problems.report(f"{step.name}: {source or date}", event):
            yield event

    def _failure(self, step: FeedStep, date: dt.date, why: str | Exception, source: str | None = None) -> Event:
        return self._run.event("failed", self._feed.name, step=step.name, date=date, source=source, reason=why)
