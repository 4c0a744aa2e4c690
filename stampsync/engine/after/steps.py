"""Running a feed's steps on what it has delivered."""

import contextlib
import datetime as dt
from collections.abc import Generator, Iterator
from functools import partial
from pathlib import Path

from stampsync.catalog.locations import located
from stampsync.config import Feed
from stampsync.config.model import FeedStep
from stampsync.engine.after.roster import is_complete
from stampsync.engine.context import Run
from stampsync.engine.problems import ProblemLog
from stampsync.ledger.arrivals import unpack_fields
from stampsync.ledger.files import Recorded
from stampsync.local.lock import short_id, take_turn
from stampsync.plugin import Delivered, Done, Event, Job, LedgerError, Store, printable, redact
from stampsync.rules.dates import days
from stampsync.rules.names import name_values, versioned


def state_lock(run: Run, name: str) -> contextlib.AbstractContextManager[int]:
    """Take turns with other runs that share the ledger."""
    folder = run.config.state / "locks" / short_id(name)
    folder.mkdir(parents=True, exist_ok=True)
    return take_turn(folder, run.stop)


class Steps:
    """With `catch_up`, a step that is new or mended also gets today's files, and those that were parked."""

    def __init__(self, run: Run, feed: Feed, *, catch_up: bool = True) -> None:
        self._run, self._feed, self._catch_up = run, feed, catch_up
        self.must_retry = False

    def __iter__(self) -> Iterator[Event]:
        run, feed, ledger = self._run, self._feed, self._run.ledger
        if not feed.steps or run.dry_run:
            return
        if not (asked := self._asked_dates()) and not ledger.follow_ups.due(feed.name, "steps"):
            return
        with state_lock(run, f"steps of {feed.name}"):
            due, route = ledger.follow_ups.due(feed.name, "steps"), run.route_id(feed, feed.destination)
            self._problems = ProblemLog(run, feed.name, "step")
            examined = set()
            for date in sorted({*asked, *due}):
                files = ledger.files.latest_versions(route, date)
                retry = False
                for step in feed.steps if files else ():
                    retry |= yield from self._step(step, date, files)
                if retry and date not in due:
                    ledger.follow_ups.add(feed.name, "steps", [str(date)], 0)
                if run.stop.is_set():
                    break
                examined.add(date)
                if not retry and date in due:
                    ledger.follow_ups.finish(feed.name, "steps", date, due[date])
                self.must_retry |= retry
            self._problems.save(lambda problem: problem.date in examined)

    def _asked_dates(self) -> list[dt.date]:
        run, feed = self._run, self._feed
        if run.dates:
            return days(run.dates.first, run.dates.last)
        if not self._catch_up:
            return []
        troubled = [problem.date for problem in run.ledger.problems.of(feed.name, "step") if problem.date]
        return [feed.calendar.today(run.clock()), *troubled]

    def _step(self, step: FeedStep, date: dt.date, files: list[Recorded]) -> Generator[Event, None, bool]:
        """Return whether it has to be tried again."""
        run, feed = self._run, self._feed
        results = run.ledger.steps.of(feed.name, step.key, date)
        offered = {row.id: self._describe(row, date, new=row.id not in results) for row in files}
        for row, reason in results.items():
            if reason and (file := offered.pop(row, None)):  # Still a problem, but no longer news.
                self._problems.report(f"{step.name}: {file.location}", self._failure(step, date, reason, file))
        try:
            if run.stop.is_set() or not any(file.new for file in offered.values()):
                return False
            if step.when_complete and not is_complete(run, feed, date):
                return False
            now = feed.calendar.local(max(row.time for row in files))
            values = {"feed": feed.name, "date": date, "now": now}
            job = Job(feed.name, date, list(offered.values()), values, run.config.state / "steps" / step.type)
            yield from self._results(step, job, {file.key: row for row, file in offered.items()})
        except LedgerError:
            raise
        except Exception as error:
            if run.stop.is_set():  # It was cut short, which is no failure. It stays due.
                return True
            if self._problems.report(f"{step.name}: {date}", event := self._failure(step, date, error)):
                yield event
            return True
        return False

    def _results(self, step: FeedStep, job: Job, rows: dict[str, int]) -> Iterator[Event]:
        run, feed = self._run, self._feed
        for result in step.step.run(job):
            if isinstance(result, Done):
                files, parked = result.files, None
                event = run.event(
                    "step",
                    feed.name,
                    step=step.name,
                    date=job.date,
                    source=files[0].location if len(files) == 1 else None,
                    destination=result.output and redact(result.output, run.config.secrets),
                    rows_read=result.rows_read,
                    rows_written=result.rows_written,
                )
            else:
                event = self._failure(step, job.date, result.reason, result.file)
                files, parked = [result.file], printable(event.reason or "")
                self._problems.report(
                    f"{step.name}: {result.file.location}", self._failure(step, job.date, parked, result.file)
                )
            with run.ledger.transaction():
                run.ledger.steps.add(feed.name, step.key, job.date, [rows[file.key] for file in files], parked)
                run.post([] if parked else [event])
            yield event
            if run.stop.is_set():
                return

    def _failure(self, step: FeedStep, date: dt.date, why: str | Exception, file: Delivered | None = None) -> Event:
        return self._run.event(
            "failed", self._feed.name, step=step.name, date=date, source=file and file.location, reason=why
        )

    def _describe(self, row: Recorded, date: dt.date, *, new: bool) -> Delivered:
        arrival, feed = row.arrival, self._feed
        key = arrival.name or ""
        path = versioned(key, arrival.version)
        location = located(feed.destination, path)
        values = {
            **dict.fromkeys(feed.selection.fields, ""),  # The feed may have gained a field since.
            **unpack_fields(arrival.fields),
            **name_values(arrival.source.rpartition("/")[2]),
            "feed": feed.name,
            "date": date,
            "now": feed.calendar.local(row.time),
            "path": location,
        }
        return Delivered(
            key, location, arrival.size, arrival.checksum, values, new, partial(_fetch, feed.destination, path)
        )


@contextlib.contextmanager
def _fetch(store: Store, path: str) -> Iterator[Path]:
    if store.local_path:
        yield store.local_path / path
        return
    import tempfile

    with tempfile.TemporaryDirectory(prefix="stampsync-") as folder:
        download = Path(folder, path.rpartition("/")[2])
        with download.open("wb") as file:
            file.writelines(store.read(path))
        yield download
