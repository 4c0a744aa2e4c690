"""What a command will do to one feed, and the one way in which that is done."""

import datetime as dt
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from msgspec import Struct

from stampsync.catalog.reachable import require_reachable
from stampsync.config import Feed
from stampsync.engine.after.notices import Notices
from stampsync.engine.after.roster import RosterCheck
from stampsync.engine.after.steps import Steps
from stampsync.engine.context import Run
from stampsync.engine.move.recovery import lock_source, recover, remove_gone_copies
from stampsync.engine.waits import Progress
from stampsync.ledger.repairs import Operation
from stampsync.plugin import Event, printable


class Action(Struct, omit_defaults=True, gc=False):
    """One thing that a command does. `event` is as `log` shows it."""

    event: str
    feed: str
    date: dt.date
    subject: str
    destination: str | None = None
    reason: str | None = None
    dry_run: bool = False

    def describe(self) -> str:
        return printable(f"{self.subject} of {self.date}{f' -> {self.destination}' if self.destination else ''}")


Outcomes = Iterator[Action | Event]


class Plan(Struct):
    feed: Feed
    actions: Sequence[Action]
    apply: Callable[[Progress], Iterable[Action | Event]]
    """Yields each action once it is recorded, or a `failed` event."""
    warnings: Sequence[str] = ()
    moves_files: bool = False
    changed_dates: Collection[dt.date] = ()
    """Those whose rosters are then checked."""
    again: Collection[str] = ()


def carry_out(run: Run, plans: Iterable[Plan], progress: Progress) -> Outcomes:
    """What follows from a change is recorded with it, so after a crash the next run does that."""
    for plan in plans:
        feed = plan.feed
        if plan.moves_files:
            require_reachable(feed, run.ledger, progress.beat)
            progress.beat(f"{feed.source.location} or {feed.destination.location}")
            with lock_source(run, feed, progress):
                yield from (event for _, event in recover(run, feed, progress, thoroughly=True))
                yield from plan.apply(progress)
                yield from remove_gone_copies(run, feed, progress)
        else:
            yield from plan.apply(progress)
        if feed.roster:
            yield from RosterCheck(run, feed, progress).of_dates(plan.changed_dates)
        with progress.watched(False):  # These bound their own waits.
            yield from Steps(run, feed, progress, catch_up=False, again=plan.again)
            for channel in run.config.channels:
                yield from Notices(run, channel).send(feed.name)


def log(run: Run, actions: Sequence[Action]) -> None:
    """Call it in the transaction that makes the change."""
    who, when = run.ledger_id(), run.clock()
    run.ledger.repairs.log(
        [Operation(one.feed, who, when, one.event, str(one.date), one.subject, one.reason) for one in actions]
    )


def follow_up(run: Run, feed: Feed, dates: Iterable[dt.date]) -> None:
    if feed.steps:  # The id differs from that of any earlier entry, so a run that is under way leaves it due.
        run.ledger.follow_ups.add(feed.name, "steps", map(str, dates), -run.ledger_id())
