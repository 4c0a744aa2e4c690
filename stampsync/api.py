"""The commands, for schedulers and scripts written in Python."""

import datetime as dt
import threading
import time
from collections.abc import Callable, Generator, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import msgspec

from stampsync.config import Choice, Place, load_config
from stampsync.engine.context import Run
from stampsync.engine.run import run_once
from stampsync.ledger import Ledger
from stampsync.plugin import ConfigError, Event, LedgerError, StampsyncError, Summary, parse_duration, parse_timeout
from stampsync.rules.dates import Dates

if TYPE_CHECKING:
    from stampsync.repair.commands import Repairs
    from stampsync.repair.plans import Action, Plan

__all__ = [
    "ConfigError",
    "Event",
    "LedgerError",
    "StampsyncError",
    "Summary",
    "adopt",
    "excuse",
    "log",
    "once",
    "prune",
    "redate",
    "release",
    "rerun",
    "status",
    "wait",
    "withdraw",
]
Day = dt.date | str
Outcomes = list["Action | Event"]


class Where(TypedDict, total=False):
    """The keywords that every function but `once` takes."""

    config: Place | None
    state: Place | None
    feed: str | Sequence[str]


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
        with Ledger(loaded.ledger, read_only=dry_run, patience=loaded.patience) as ledger:
            yield from run_once(Run(loaded, ledger, dates=dates, dry_run=dry_run, strict=strict, replace=replace))

    return events()


def status(
    date: Day | None = None,
    to: Day | None = None,
    *,
    days: int | None = None,
    timeout: str | float = 5,
    **where: Unpack[Where],
) -> list[dict[str, Any]]:
    """Give the lines of `stampsync status --json`."""
    from stampsync.query.context import Query
    from stampsync.query.status import gather
    from stampsync.report.status import status_as_json

    with Query(_choice(where)) as query:
        statuses = gather(query, query.dates(date, to), days, parse_timeout(timeout))
        return list(map(msgspec.json.decode, status_as_json(statuses)))


def log(
    pattern: str | None = None,
    *,
    date: Day | None = None,
    to: Day | None = None,
    run: str | None = None,
    latest: bool = False,
    **where: Unpack[Where],
) -> list[dict[str, Any]]:
    """Give the lines of `stampsync log --json`."""
    from stampsync.query.context import Query
    from stampsync.query.log import LogSearch
    from stampsync.report.log import LogReport

    with Query(_choice(where)) as query:
        query.ledger.require_existing()
        query.follow_moved_archives()
        search = LogSearch(query, pattern, query.dates(date, to), run)
        entries = search.latest(with_checksums=True) if latest else search.with_operations()
        return list(map(msgspec.json.decode, LogReport(query, entries).json()))


def wait(date: Day, to: Day | None = None, *, timeout: str | float = "1h", **where: Unpack[Where]) -> bool:
    """Tell whether the dates became complete, with their steps done, in time."""
    from stampsync.query.wait import wait_until_complete

    return not wait_until_complete(_choice(where), date, to, parse_duration(timeout), threading.Event())


def withdraw(
    pattern: str | None,
    *,
    date: Day,
    reason: str,
    to: Day | None = None,
    run: str | None = None,
    dry_run: bool = False,
    **where: Unpack[Where],
) -> Outcomes:
    return _repair("withdraw", lambda plan: plan.withdraw(pattern, date, to, run, reason), dry_run, where)


def release(
    pattern: str | None,
    *,
    reason: str,
    date: Day | None = None,
    to: Day | None = None,
    run: str | None = None,
    as_date: Day | None = None,
    dry_run: bool = False,
    **where: Unpack[Where],
) -> Outcomes:
    return _repair("release", lambda plan: plan.release(pattern, date, to, run, reason, as_date), dry_run, where)


def redate(
    pattern: str | None,
    *,
    date: Day,
    as_date: Day,
    reason: str,
    run: str | None = None,
    dry_run: bool = False,
    **where: Unpack[Where],
) -> Outcomes:
    return _repair("redate", lambda plan: plan.redate(pattern, date, run, reason, as_date), dry_run, where)


def excuse(
    *values: str,
    date: Day,
    reason: str,
    to: Day | None = None,
    undo: bool = False,
    dry_run: bool = False,
    **where: Unpack[Where],
) -> Outcomes:
    return _repair("excuse", lambda plan: plan.excuse(values, date, to, reason, undo), dry_run, where)


def rerun(
    step: str | None = None,
    *,
    date: Day,
    to: Day | None = None,
    done: bool = False,
    dry_run: bool = False,
    **where: Unpack[Where],
) -> Outcomes:
    return _repair("rerun", lambda plan: plan.rerun(step, date, to, done), dry_run, where)


def adopt(
    *, date: Day | None = None, to: Day | None = None, done: bool = False, dry_run: bool = False, **where: Unpack[Where]
) -> Outcomes:
    return _repair("adopt", lambda plan: plan.adopt(date, to, done), dry_run, where)


def prune(*, dry_run: bool = False, **where: Unpack[Where]) -> Outcomes:
    return _repair("prune", lambda plan: plan.prune(), dry_run, where)


def _repair(command: str, make_plans: Callable[["Repairs"], list["Plan"]], dry_run: bool, where: Where) -> Outcomes:
    from stampsync.repair.commands import open_repairs

    with open_repairs(_choice(where), command, dry_run=dry_run) as repairs:
        return list(repairs.carry_out(repairs.plan(make_plans)))


def _choice(where: Where) -> Choice:
    for keyword in where.keys() - Where.__optional_keys__:
        raise TypeError(f"there is no keyword '{keyword}'")
    feed = where.get("feed", ())
    return Choice(config=where.get("config"), state=where.get("state"), feeds=[feed] if isinstance(feed, str) else feed)
