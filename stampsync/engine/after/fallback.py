"""An output that holds only the newest date goes back to an earlier one, when that date's files are withdrawn."""

import datetime as dt
from collections.abc import Callable, Collection

from stampsync.config import Feed
from stampsync.config.steps import FeedStep
from stampsync.engine.after.jobs import Jobs
from stampsync.engine.after.roster import is_incomplete
from stampsync.engine.context import Run
from stampsync.plugin import Job

_MOST_DATES = 100
"""A sender that has a table of its own may have sent nothing before, and the whole archive would be searched."""


class Fallback:
    def __init__(self, run: Run, feed: Feed) -> None:
        self._run, self._feed, self._catalog = run, feed, run.catalog(feed)
        self.dates: set[dt.date] = set()
        """Those that it has made due."""

    def prepare(
        self, step: FeedStep, date: dt.date, outputs: Collection[str], outputs_of: Callable[[Job], Collection[str]]
    ) -> None:
        """It is recorded before the outputs are emptied, as after a crash nobody could tell which they were."""
        run, feed, ledger, wanted = self._run, self._feed, self._run.ledger, set(outputs)
        jobs, others = Jobs(run, feed), [other for other in self._catalog.dates() if other != date] if wanted else []
        for day in self._catalog.days(others[::-1][:_MOST_DATES]):
            day.require_readable()
            other = day.date
            results = ledger.steps.of(feed.name, step.key, other)
            files = [jobs.describe(file, other, set(), None) for file in day.held if not results.get(file.current.id)]
            if not files or day.is_pruned:
                continue
            job = jobs.job(step, other, max(file.time for file in files), files)
            if not (its := wanted.intersection(outputs_of(job))):
                continue
            with ledger.transaction():
                ledger.steps.forget(feed.name, step.key, other, parked_too=False)
                ledger.follow_ups.add(feed.name, "steps", [str(other)], 0)
            self.dates.add(other)
            # A date that has not come may rank below an earlier one, and one that is not complete does not run yet.
            is_held_back = step.when_complete and is_incomplete(ledger, feed, other, day.files)
            if other <= feed.calendar.today(run.clock()) and not is_held_back and not (wanted := wanted - its):
                return
