"""An output that holds only the newest date goes back to an earlier one, when that date's files are withdrawn."""

import datetime as dt
from collections.abc import Hashable, Iterator, Sequence

from stampsync.config import Feed
from stampsync.config.steps import FeedStep
from stampsync.engine.after.jobs import Jobs
from stampsync.engine.after.roster import is_incomplete
from stampsync.engine.context import Run
from stampsync.plugin import Delivered

_MOST_DATES = 100
"""A sender that has a table of its own may have sent nothing before, and the whole history would be searched."""


def dates_to_fall_back_on(
    run: Run, feed: Feed, step: FeedStep, date: dt.date, gone: Sequence[Delivered], left: Sequence[Delivered]
) -> Iterator[dt.date]:
    """Ask after the step has taken out what is `gone` of this date."""
    if step.step.newest_by is None and not feed.layout.joins_dates:
        return
    catalog, jobs, today = run.catalog(feed), Jobs(run, feed), feed.calendar.today(run.clock())
    emptied = {_output_of(step, file) for file in gone} - {_output_of(step, file) for file in left}
    others = sorted(run.ledger.history.dates(catalog.routes) - {date}, reverse=True)
    for other in others[:_MOST_DATES]:
        files = catalog.recorded(other)
        if not emptied or any(file.is_pruned for file in files):
            return
        described = (jobs.describe(file, other, set(), None) for file in files)
        its = [file for file in described if _output_of(step, file) in emptied]
        if not its or (step.when_complete and is_incomplete(run.ledger, feed, other, files)):
            continue
        if step.step.forgotten(jobs.job(step, other, max(file.current.time for file in files), its)):
            yield other
        if other <= today:  # A date that has not come may rank below an earlier one.
            emptied -= {_output_of(step, file) for file in its}


def _output_of(step: FeedStep, file: Delivered) -> Hashable:
    """Other steps keep the newest version of each file, and a layout without the date gives those several dates."""
    if step.step.newest_by is None:
        return file.key
    return tuple(str(file.values.get(field)).casefold() for field in step.step.newest_by)
