"""What `stampsync once` does, for schedulers written in Python."""

import datetime as dt
import time
from collections.abc import Generator, Sequence

from stampsync.config import Choice, Place, load_config
from stampsync.engine.context import Run
from stampsync.engine.run import run_once
from stampsync.ledger import Ledger
from stampsync.plugin import ConfigError, Event, LedgerError, StampsyncError, Summary
from stampsync.rules.dates import Dates

__all__ = ["ConfigError", "Event", "LedgerError", "StampsyncError", "Summary", "once"]


def once(
    source: Place | None = None,
    destination: Place | None = None,
    *,
    config: Place | None = None,
    state: Place | None = None,
    feed: str | Sequence[str] = (),
    date: dt.date | str | None = None,
    to: dt.date | str | None = None,
    dry_run: bool = False,
    strict: bool = False,
    replace: bool = False,
    settle: str | float | None = None,
    workers: int | None = None,
) -> Generator[Event | Summary, None, None]:
    """Move files as the result is consumed. It yields an event for each outcome, and last a summary.

    A mistake in the arguments or the config raises ConfigError at once. A ledger that cannot be
    used raises LedgerError. Any other failure is a `failed` event.
    """
    feeds = [feed] if isinstance(feed, str) else feed
    loaded = load_config(Choice(source, destination, config, state, feeds, settle, workers))
    dates = Dates.parse(date, to, loaded.calendar.today(time.time()))

    def events() -> Generator[Event | Summary, None, None]:
        with Ledger(loaded.state, read_only=dry_run, patience=loaded.patience) as ledger:
            yield from run_once(Run(loaded, ledger, dates=dates, dry_run=dry_run, strict=strict, replace=replace))

    return events()
