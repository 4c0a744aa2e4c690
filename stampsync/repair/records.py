"""`excuse`, `rerun` and `adopt`, which change only the ledger."""

import datetime as dt
from collections.abc import Sequence

from stampsync.catalog.expected import Expected
from stampsync.catalog.locations import located
from stampsync.catalog.reachable import lost_mounts
from stampsync.config import Feed
from stampsync.engine.context import Run
from stampsync.engine.waits import Progress
from stampsync.plugin import ConfigError, StampsyncError, counted, suggest
from stampsync.repair.plans import Action, Outcomes, Plan, follow_up, log
from stampsync.rules.dates import Dates, days
from stampsync.rules.patterns import folded
from stampsync.rules.roster import Key


def excuse(run: Run, feed: Feed, values: Sequence[str], dates: Dates, reason: str, *, undo: bool) -> Plan:
    """Values of one field are alternatives, and those of several fields must all be met."""
    expected, calendar = Expected(run.ledger, feed, run.clock()), feed.calendar
    if expected.problem:
        raise StampsyncError(expected.problem)
    periods, event = calendar.periods(days(dates.first, dates.last)), "expected" if undo else "excused"
    keys = _chosen_keys(expected, {period: expected.keys(period) for period in periods}, values)
    actions = [
        Action(event, feed.name, period, " ".join(expected.current.words(key)) or feed.name, None, reason)
        for period in periods
        for key in keys[period]
    ]

    def apply(_: Progress) -> Outcomes:
        with run.ledger.transaction():
            for period in periods:
                run.ledger.rosters.excuse(feed.name, period, keys[period], None if undo else reason)
            log(run, actions)
            # A step may have been waiting for them.
            follow_up(run, feed, [date for period in periods for date in calendar.days_of(period)])
        yield from actions

    return Plan(feed, actions, apply, changed_dates=periods if undo else ())


def _chosen_keys(expected: Expected, keys: dict[dt.date, list[Key]], values: Sequence[str]) -> dict[dt.date, list[Key]]:
    roster = expected.current
    words = {key: tuple(map(folded, roster.words(key))) for key in set().union(*keys.values())}
    columns = [set(column) for column in zip(*words.values(), strict=True)]
    wanted, known = set(map(folded, values)), set[str]().union(*columns)
    if roster.is_hourly:  # An hour may be typed as 9 or 9:00, unless the roster has such a value.
        wanted = {value if value in known else f"{value.removesuffix(':00'):0>2}:00" for value in wanted}
    chosen = [wanted & column for column in columns]
    fitting = {
        key
        for key, its in words.items()
        if wanted <= known and all(not some or word in some for some, word in zip(chosen, its, strict=True))
    }
    return {period: [key for key in some if key in fitting] for period, some in keys.items()}


def rerun(run: Run, feed: Feed, name: str | None, dates: Dates) -> Plan:
    """A step whose work cannot be undone is repeated only if it is named."""
    steps = [step for step in feed.steps if (step.name == name if name else step.step.repeats_harmlessly)]
    span = days(dates.first, dates.last)
    actions = [Action("rerun", feed.name, date, f"step {step.name}") for date in span for step in steps]

    def apply(_: Progress) -> Outcomes:
        with run.lock(f"steps of {feed.name}"), run.ledger.transaction():
            for date in span:
                for step in steps:
                    run.ledger.steps.forget(feed.name, step.key, date)
            log(run, actions)
            follow_up(run, feed, span)
        yield from actions

    return Plan(feed, actions, apply, again={step.key for step in steps})


def mark_done(run: Run, feed: Feed, name: str | None, dates: Dates) -> Plan:
    """Take the user's word for a command's or a copy's parked files. A table would only be wrong in silence."""
    steps, span = run.ledger.steps, days(dates.first, dates.last)
    parked = [
        (step, day.date, file.current)
        for day in run.catalog(feed).days(span)
        for step in feed.steps
        if step.name == name and not step.step.repeats_harmlessly
        for results in [steps.of(feed.name, step.key, day.date)]
        for file in day.files
        if results.get(file.current.id)
    ]
    actions = [Action("done", feed.name, date, f"step {step.name} of {row.path}") for step, date, row in parked]

    def apply(_: Progress) -> Outcomes:
        with run.lock(f"steps of {feed.name}"), run.ledger.transaction():
            for step, date, row in parked:
                steps.add(feed.name, step.key, date, [row.id], None)
            log(run, actions)
            follow_up(run, feed, span)
        yield from actions

    return Plan(feed, actions, apply)


def adopt(run: Run, feed: Feed, dates: Dates | None, *, done: bool) -> Plan:
    catalog = run.catalog(feed)
    run.on_store(f"{feed.source.location} or {feed.destination.location}")
    mounts = sorted({point for store in (feed.source, *feed.targets) for point in lost_mounts(run.ledger, store)})
    for point in mounts:
        run.ledger.places.forget_mount(point)
    catalog.follow_moved_archives()
    span = days(dates.first, dates.last) if dates else catalog.dates()
    sizes: dict[dt.date, list[int]] = {}
    doubts: dict[str, None] = {}
    for day in catalog.days(span):
        day.require_readable()
        doubts |= dict.fromkeys(filter(None, [day.doubt]))
        if day.unrecorded or (done and any(file.current.outcome == "adopted" for file in day.files)):
            sizes[day.date] = [row.size for row in day.unrecorded]

    def action(date: dt.date) -> Action:
        subject = f"{counted(len(sizes[date]), 'file')} in {located(feed.destination, '')}"
        return Action("adopted", feed.name, date, subject, reason="steps have had them" if done else None)

    def apply(progress: Progress) -> Outcomes:
        run.observer.planned(sum(map(sum, sizes.values())))
        for day in catalog.days(sizes):
            day.require_readable()
            run.adopt(feed, day, progress, done=done)
            if done:
                with run.ledger.transaction():
                    catalog.mark_adopted_done(day.date)
                    follow_up(run, feed, [day.date])
            yield action(day.date)
        yield from (run.event("failed", feed.name, reason=doubt) for doubt in doubts)

    return Plan(
        feed, list(map(action, sizes)), apply, [f"{point} is no longer expected to be a mount" for point in mounts]
    )


def check_step_name(feeds: Sequence[Feed], name: str | None) -> None:
    names = {step.name for feed in feeds for step in feed.steps}
    if name and name not in names:
        raise ConfigError(f"there is no step '{name}'; {suggest(name, names)}")
