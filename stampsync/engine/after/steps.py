"""Running a feed's steps on what it has delivered."""

import datetime as dt
import time
from collections.abc import Collection, Generator, Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from stampsync.catalog import Day
from stampsync.catalog.growing import FolderWatch, GrowingDay
from stampsync.catalog.recorded import DATES_KEPT
from stampsync.config import Feed
from stampsync.config.steps import FeedStep
from stampsync.engine.after.fallback import Fallback
from stampsync.engine.after.gates import awaited_feeds, is_held_back, untaken
from stampsync.engine.after.jobs import Jobs
from stampsync.engine.after.known import KnownDay, KnownDays, Standing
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
_SECONDS_FOR_A_FILE, _BYTES_IN_A_SECOND = 2, 100_000
"""A step that is slower than this, by over `patience`, is taken to hang. It may have to fetch, decrypt and unpack."""


class Steps:
    """With `catch_up`, a step that is new or mended also gets today's files, and those that were parked."""

    def __init__(
        self,
        run: Run,
        feed: Feed,
        progress: Progress,
        *,
        catch_up: bool = True,
        again: Collection[str] = (),
        known: KnownDays | None = None,
    ) -> None:
        """`again` has the keys of steps that were told to do their work anew."""
        self._again, self._known = again, known
        self._fallback = Fallback(run, feed)
        self._run, self._feed, self._progress, self._catch_up = run, feed, progress, catch_up
        self.must_retry = self.has_worked = False
        self.waiting: set[dt.date] = set()
        """Dates on which a step waits for a partner, or for another feed."""
        self.per_file_seconds = 0.0
        """Spent in steps that take each file by itself."""

    def __iter__(self) -> Iterator[Event]:
        run, feed, ledger = self._run, self._feed, self._run.ledger
        if not feed.steps or not ((asked := self._asked_dates()) or ledger.follow_ups.due(feed.name, "steps")):
            return
        problems = ProblemLog(run, feed.name, "step", [_ALL_STEPS])
        try:
            with run.lock(f"steps of {feed.name}"), run.steppers.enter(run.stop, self._progress):
                yield from self._days(sorted({*asked, *ledger.follow_ups.due(feed.name, "steps")}))
                if self._fallback.dates:
                    yield from self._days(sorted(self._fallback.dates))
        except (LedgerError, Stopped):
            raise
        except StampsyncError as error:
            self.must_retry = True
            if problems.report(_ALL_STEPS, event := run.event("failed", feed.name, step=_ALL_STEPS, reason=error)):
                yield event
        problems.save()

    def _days(self, dates: list[dt.date]) -> Iterator[Event]:
        run, feed, self.has_worked = self._run, self._feed, True
        self._problems, self._jobs, examined = ProblemLog(run, feed.name, "step"), Jobs(run, feed), set()
        with self._progress.watched():
            self._progress.beat(feed.destination.location)
            for known, due in self._look_at(dates):
                if run.stop.is_set():
                    break
                yield from self._day(known, due)
                examined.add(known.day.date)
        self._problems.save(lambda problem: problem.date in examined and not run.stop.is_set())

    def _asked_dates(self) -> list[dt.date]:
        run, feed = self._run, self._feed
        if run.dates:
            return days(run.dates.first, run.dates.last)
        if not self._catch_up:
            return []
        troubled = [problem.date for problem in run.ledger.problems.of(feed.name, "step") if problem.date]
        return [feed.calendar.today(run.clock()), *troubled]

    def _look_at(self, dates: list[dt.date]) -> Iterator[tuple[KnownDay, int | None]]:
        """Give each with its follow-up, which is read first so that a file which comes meanwhile leaves it due."""
        catalog, kept = self._run.catalog(self._feed), self._known
        if kept is None or len(dates) > DATES_KEPT:
            yield from (self._begin(day, None) for day in catalog.days(dates) if not self._run.stop.is_set())
            return
        for date in dates:
            due = self._due(date)
            if (known := kept.grown(date, self._jobs)) is None:
                watch = kept.watch_anew(date)
                known, due = self._begin(next(catalog.days([date], watch.add)), watch)
            yield known, due
            kept.keep(known)

    def _begin(self, day: Day, watch: FolderWatch | None) -> tuple[KnownDay, int | None]:
        try:
            day = self._run.adopt(self._feed, day, self._progress)
        except LedgerError:
            raise
        except Exception as error:
            day = replace(day, unreadable=explain(error))
        due = self._due(day.date)
        return KnownDay(GrowingDay(self._run.catalog(self._feed), day, watch), self._jobs), due

    def _due(self, date: dt.date) -> int | None:
        return self._run.ledger.follow_ups.due(self._feed.name, "steps").get(date)

    def _day(self, known: KnownDay, due: int | None) -> Iterator[Event]:
        run, feed, follow_ups, day = self._run, self._feed, self._run.ledger.follow_ups, known.day
        retry = False
        for step in feed.steps if known.files or day.unreadable or known.withdrawn else ():
            began = time.monotonic()
            with self._progress.watched(bool(step.step.writes_to)):  # Any other bounds its own waits.
                self._progress.beat(step.step.writes_to)
                retry |= yield from self._step(step, known)
            self.per_file_seconds += (time.monotonic() - began) * step.step.per_file
        self.must_retry |= retry
        stays_due = retry or day.date in self.waiting
        if stays_due and due is None:
            follow_ups.add(feed.name, "steps", [str(day.date)], 0)
        elif due is not None and not (stays_due or run.dry_run or run.stop.is_set()):
            follow_ups.finish(feed.name, "steps", day.date, due)

    def _step(self, step: FeedStep, known: KnownDay) -> Generator[Event, None, bool]:
        """Return whether it has to be tried again."""
        run, day, parked = self._run, known.day, {}
        try:
            standing = self._standing(step, known)
            if not run.dry_run and (unheard := [row for row in known.withdrawn if -row.id not in standing.results]):
                yield from self._undo(step, known, standing, unheard)
                standing = self._standing(step, known)
            parked = standing.parked
            if not (run.dry_run or run.stop.is_set() or is_held_back(run.ledger, run.catalog(self._feed), step, day)):
                new, passed_over = self._choose(step, known, standing, parked)
                if new or (day.unreadable and not known.files):
                    if reason := awaited_feeds(run, step, day.date):
                        yield from self._report_waiting(step, day.date, reason)
                    else:
                        yield from self._run_step(step, known, standing, known.offer(new, passed_over), parked)
        except LedgerError:
            raise
        except Exception as error:
            known.standings.pop(step.key, None)
            # One that was cut short has not failed. It stays due.
            if not run.stop.is_set():
                event = self._failure(step, day.date, error)
                yield from [event] if self._problems.report(f"{step.name}: {day.date}", event) else []
            return True
        finally:
            still_parked = [
                self._report_parked(step, day.date, reason, known.files[row], is_news=False)
                for row, reason in parked.items()
            ]
        yield from (replace(event, event="parked") for event in still_parked if run.is_strict)
        return False

    def _standing(self, step: FeedStep, known: KnownDay) -> Standing:
        if step.key not in known.standings or not known.standings[step.key].is_as_in_ledger:
            results = self._run.ledger.steps
            known.standings[step.key] = Standing(results, self._feed.name, step, known.day.date, known.files)
        return known.standings[step.key]

    def _job(self, step: FeedStep, known: KnownDay, files: list[Delivered], **more: Any) -> Job:
        return self._jobs.job(step, known.day.date, known.latest_delivery, files, **more)

    def _undo(self, step: FeedStep, known: KnownDay, standing: Standing, unheard: list[Recorded]) -> Iterator[Event]:
        """Take withdrawn files out of what the step has made, and have it make that anew from what is left."""
        run, name, day, is_whole = self._run, self._feed.name, known.day, not step.step.per_file
        done = {row for row, parked in standing.results.items() if row > 0 and parked is None}
        # A file that came after its date was pruned has got into nothing that is made from all of the date's files.
        is_untouched = is_whole and day.is_pruned and done.isdisjoint(row.id for row in unheard)
        if to_redo := step.step.can_undo and not is_untouched:
            left = known.offer(known.files, standing.parked)
            yield from self._take_out(step, known, left, unheard)
            # It would keep the withdrawn rows for as long as the date is not complete.
            if is_whole and done and left and is_held_back(run.ledger, run.catalog(self._feed), step, day):
                standing.memo.clear()
                yield from self._run_step(step, known, standing, left, {})
                to_redo = False
        if not run.stop.is_set():
            with run.ledger.transaction():
                if to_redo:
                    run.ledger.steps.forget(name, step.key, day.date, parked_too=False)
                run.ledger.steps.add(name, step.key, day.date, [-row.id for row in unheard], None)

    def _take_out(
        self, step: FeedStep, known: KnownDay, left: list[Delivered], rows: list[Recorded]
    ) -> Iterator[Event]:
        job = self._job(step, known, left, fall_back=partial(self._fallback.prepare, step, known.day.date))
        gone = self._jobs.describe_withdrawn(job.date, rows, left)
        if not step.step.per_file:
            known.day.require_whole()
        elif self._feed.layout.joins_dates:  # Another date may have a version of the same file.
            job.fall_back([file.key for file in gone], lambda other: [file.key for file in other.files])
        return (self._done(step, job, done) for done in step.step.withdraw(job, gone))

    def _choose(
        self, step: FeedStep, known: KnownDay, standing: Standing, parked: Collection[int]
    ) -> tuple[set[int], list[int]]:
        """Give the rows to offer as new, and those to leave out.

        A date that is run by name also gets another try at what is parked, and at what was deleted since.
        """
        if not self._run.dates:
            return standing.to_do.difference(parked), list(parked)
        done = known.offer((), standing.to_do)
        forgotten = step.step.forgotten(self._job(step, known, done)) if done else ()
        return standing.to_do.union(known.rows[file.key] for file in forgotten), []

    def _run_step(
        self, step: FeedStep, known: KnownDay, standing: Standing, offered: list[Delivered], parked: dict[int, str]
    ) -> Iterator[Event]:
        """Keep `parked` to those that are still parked, which is no news."""
        run, day, rows = self._run, known.day, known.rows
        if not (step.step.per_file and offered):
            day.require_whole()
        memo = standing.memo if known.can_grow else None
        job = self._job(step, known, offered, again=step.key in self._again, memo=memo)
        if step.step.writes_to:
            to_read = [file.size for file in offered if file.new or not step.step.per_file]
            self._progress.beat(extra_seconds=len(to_read) * _SECONDS_FOR_A_FILE + sum(to_read) / _BYTES_IN_A_SECOND)
        for result in step.step.run(job):
            if isinstance(result, Waiting):
                if rows[result.file.key] not in parked:
                    yield from self._report_waiting(step, day.date, result.reason, result.file.location)
                continue
            if isinstance(result, Done):
                files, reason = [file for file in result.files if file.new], None
                events = [] if result.skipped else [self._done(step, job, result)]
                notices = [] if all(file.adopted for file in result.files) else events
            else:
                files, reason = [result.file], printable(redact(result.reason, run.config.secrets))
                if (row := rows[result.file.key]) in parked:
                    standing.add([row] * (parked[row] != reason), reason)
                    parked[row] = reason
                    continue
                events, notices = [self._report_parked(step, day.date, reason, result.file)], []
            with run.ledger.transaction():
                standing.add([rows[file.key] for file in files], reason)
                run.post(notices)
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
