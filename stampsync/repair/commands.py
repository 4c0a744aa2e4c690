"""The commands, from their arguments to plans for the chosen feeds."""

import contextlib
import datetime as dt
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from stampsync.config import Choice, Feed, load_config
from stampsync.engine.context import Observer, Run
from stampsync.engine.watchdog import Watchdog
from stampsync.ledger import Ledger
from stampsync.plugin import ConfigError, PluginError, StampsyncError
from stampsync.repair import moving, pruning, records
from stampsync.repair.plans import Outcomes, Plan, carry_out
from stampsync.rules.dates import Dates

Day = dt.date | str | None


class Repairs:
    """Each method only reads, and gives plans for `carry_out`."""

    def __init__(self, run: Run, watchdog: Watchdog) -> None:
        self.run, self._watchdog, self._feeds = run, watchdog, run.config.feeds
        for feed in (feed for feed in self._feeds if feed.broken):
            raise PluginError(f"feed '{feed.name}': {feed.broken}")

    def withdraw(self, pattern: str | None, date: Day, to: Day, run: str | None, reason: str) -> list[Plan]:
        return self._moves(moving.withdraw, self._order(pattern, self._dates(date, to), run, reason, None))

    def release(
        self, pattern: str | None, date: Day, to: Day, run: str | None, reason: str, as_date: Day
    ) -> list[Plan]:
        dates = self._dates(date, to) if date or to else None
        return self._moves(moving.release, self._order(pattern, dates, run, reason, as_date))

    def redate(self, pattern: str | None, date: Day, run: str | None, reason: str, as_date: Day) -> list[Plan]:
        order = self._order(pattern, dates := self._dates(date, None), run, reason, as_date)
        if order.new_date in (None, dates.first):
            raise ConfigError("--as needs another date than --date")
        return self._moves(moving.redate, order)

    def excuse(self, values: Sequence[str], date: Day, to: Day, reason: str, undo: bool) -> list[Plan]:
        plan = partial(records.excuse, values=values, dates=self._dates(date, to), reason=_said(reason), undo=undo)
        return self._plans(plan, ConfigError(f"no chosen feed expects {' '.join(values) or 'any files'}"))

    def rerun(self, step: str | None, date: Day, to: Day, done: bool) -> list[Plan]:
        records.check_step_name(self._feeds, step)
        if done:
            plan = partial(records.mark_done, name=step, dates=self._dates(date, to))
            return self._plans(plan, StampsyncError("--done needs the name of a command or a copy with a parked file"))
        plan = partial(records.rerun, name=step, dates=self._dates(date, to))
        return self._plans(plan, ConfigError("there is no step to run again; a command or a copy must be named"))

    def adopt(self, date: Day, to: Day, done: bool) -> list[Plan]:
        dates = self._dates(date, to) if date or to else None
        return [records.adopt(self.run, feed, dates, done=done) for feed in self._feeds]

    def prune(self) -> list[Plan]:
        if not (feeds := [feed for feed in self._feeds if feed.retain]):
            raise ConfigError('no chosen feed has `retain`; set it, as in retain = "90d"')
        return [pruning.prune(self.run, feed) for feed in feeds]

    def plan(self, make_plans: Callable[["Repairs"], list[Plan]]) -> list[Plan]:
        """Call one of the methods above, with a bound on its waits."""
        self._watchdog.beat("the ledger")
        return self._watchdog.call(partial(make_plans, self))

    def carry_out(self, plans: Sequence[Plan]) -> Outcomes:
        if self.run.dry_run:
            return (replace(action, dry_run=True) for plan in plans for action in plan.actions)
        return self._watchdog.each(carry_out(self.run, plans, self._watchdog.progress))

    def _moves(self, plan: Callable[[Run, Feed, moving.Order], Plan], order: moving.Order) -> list[Plan]:
        return self._plans(
            lambda run, feed: plan(run, feed, order), StampsyncError("no such file is there; see `stampsync log`")
        )

    def _plans(self, plan: Callable[[Run, Feed], Plan], if_none: Exception) -> list[Plan]:
        if plans := [found for feed in self._feeds if (found := plan(self.run, feed)).actions]:
            return plans
        raise if_none

    def _dates(self, first: Day, last: Day) -> Dates:
        if dates := Dates.parse(first, last, self.run.config.calendar.today(time.time())):
            return dates
        raise ConfigError("it needs --date")

    def _order(
        self, pattern: str | None, dates: Dates | None, run: str | None, reason: str, as_date: Day
    ) -> moving.Order:
        if not pattern and not run:
            raise ConfigError("give a PATTERN, or --run; '*' chooses every file")
        found = self.run.ledger.history.run(run) if run else None
        if run and not found:
            raise ConfigError(f"the ledger has no run '{run}'")
        new_date = self._dates(as_date, None).first if as_date else None
        return moving.Order(pattern or None, dates, found.id if found else None, _said(reason), new_date)


@contextlib.contextmanager
def open_repairs(
    choice: Choice,
    command: str,
    *,
    dry_run: bool,
    observer: Observer | None = None,
    stop: threading.Event | None = None,
) -> Iterator[Repairs]:
    config = load_config(choice)
    with Ledger(config.ledger, read_only=dry_run, patience=config.patience) as ledger:
        watchdog = Watchdog(config.patience, stop)
        run = Run(
            config,
            ledger,
            dry_run=dry_run,
            command=command,
            observer=observer,
            stop=watchdog.stop,
            on_store=watchdog.beat,
        )
        try:
            yield Repairs(run, watchdog)
        finally:
            run.close(has_stuck_threads=watchdog.has_stuck_threads)


def _said(reason: str) -> str:
    if not reason.strip():
        raise ConfigError("--reason is empty; it is for whoever reads the log later")
    return reason
