"""What a step waits for: its feed's roster, the steps before it, and other feeds."""

import datetime as dt

from stampsync.catalog import Catalog, Day
from stampsync.config.steps import FeedStep
from stampsync.engine.after.roster import is_incomplete
from stampsync.engine.context import Run
from stampsync.ledger import Ledger


def untaken(ledger: Ledger, catalog: Catalog, step: FeedStep, day: Day) -> list[int]:
    """List the rows that a step has not done, parked ones too. A withdrawal that it has not heard of is negative."""
    results = ledger.steps.of(catalog.feed.name, step.key, day.date)
    rows = [*(file.current.id for file in day.unpruned), *(-row.id for row in catalog.withdrawn(day.date))]
    return [row for row in rows if results.get(row, "not offered") is not None]


def is_held_back(ledger: Ledger, catalog: Catalog, step: FeedStep, day: Day) -> bool:
    """With `when = "complete"`, a step waits for the roster, and for the steps before it."""
    feed = catalog.feed
    if not step.when_complete:
        return False
    before = feed.steps[: feed.steps.index(step)]
    return is_incomplete(ledger, feed, day.date, day.files) or any(untaken(ledger, catalog, one, day) for one in before)


def awaited_feeds(run: Run, step: FeedStep, date: dt.date) -> str | None:
    """Say why the feeds in `wait_for` are not complete. Only the ledger is asked, as their stores may hang."""
    catalogs = (Catalog(run.config, run.ledger, run.config.configured[name], run.clock) for name in step.wait_for)
    lacks = [f"feed '{one.feed.name}', {lack}" for one in catalogs if (lack := _lack(run.ledger, one, date))]
    return f"it waits for {'; and for '.join(lacks)}" if lacks else None


def _lack(ledger: Ledger, catalog: Catalog, date: dt.date) -> str | None:
    feed, day = catalog.feed, Day(date, catalog.recorded(date))
    if feed.calendar.expects_files(date):
        if is_incomplete(ledger, feed, date, day.files):
            return "whose roster is not full"
        if not (feed.roster or day.arrived):
            return "which has no file"
    behind = (step for step in feed.steps if untaken(ledger, catalog, step, day))
    return next((f"whose step {step.name} has not taken every file" for step in behind), None)
