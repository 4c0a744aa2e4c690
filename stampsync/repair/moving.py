"""`withdraw`, `release` and `redate`: one recorded move for each file, on the engine's own transfer."""

import datetime as dt
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from stampsync.catalog.files import fields_of
from stampsync.catalog.locations import located
from stampsync.config import Feed
from stampsync.config.places import Paths, check_target
from stampsync.config.values import within
from stampsync.engine.context import Run
from stampsync.engine.move.moves import Move, Past, Repair
from stampsync.engine.move.naming import Namer, with_history
from stampsync.engine.move.recorder import BatchJournal, Recorder
from stampsync.engine.move.transfer import transfer
from stampsync.engine.waits import Progress
from stampsync.ledger.arrivals import Recorded, storable_time
from stampsync.plugin import ConfigError, LedgerError, StampsyncError, Store, Unreachable
from stampsync.query.log import NameFilter
from stampsync.repair.plans import Action, Outcomes, Plan
from stampsync.rules.dates import Dates, days, with_date
from stampsync.rules.patterns import Match


class Order(Struct, frozen=True):
    """Which files, and why."""

    pattern: str | None
    dates: Dates | None
    run: int | None
    reason: str
    new_date: dt.date | None = None


class _Chosen(Struct, frozen=True):
    store: Store
    path: str
    source: str
    date: dt.date
    row: Recorded | None
    """None for a reject in the source."""


def withdraw(run: Run, feed: Feed, order: Order) -> Plan:
    with within("quarantine"):
        check_target(feed.withdrawn_to, feed.source, Paths(look=True))
    return _plan(run, feed, order, "withdrawn", _current(run, feed, order))


def redate(run: Run, feed: Feed, order: Order) -> Plan:
    return _plan(run, feed, order, "redated", _current(run, feed, order))


def release(run: Run, feed: Feed, order: Order) -> Plan:
    catalog = run.catalog(feed)
    rows = run.ledger.history.set_aside(catalog.routes)
    files = [_Chosen(catalog.store_of(row), row.path, row.source, dt.date.fromisoformat(row.date), row) for row in rows]
    for problem in run.ledger.problems.of(feed.name, "file"):
        if problem.event == "rejected" and problem.date and (entry := feed.source.stat(problem.subject)):
            files += [_Chosen(feed.source, entry.path, entry.path, problem.date, None)] * (entry.kind == "file")
    return _plan(run, feed, order, "released", _select(feed, order, files))


def _current(run: Run, feed: Feed, order: Order) -> list[_Chosen]:
    assert order.dates is not None
    catalog, files = run.catalog(feed), []
    catalog.follow_moved_archives()
    for day in catalog.days(days(order.dates.first, order.dates.last)):
        day.require_readable()
        rows = (file.current for file in day.held)
        files += [_Chosen(catalog.store_of(row), row.path, row.source, day.date, row) for row in rows]
    return _select(feed, order, files)


def _select(feed: Feed, order: Order, files: Sequence[_Chosen]) -> list[_Chosen]:
    """A pattern that is exactly one file's path chooses no other file whose path ends alike."""
    files = [
        file
        for file in files
        if (not order.dates or file.date in order.dates)
        and (order.run is None or (file.row and file.row.run == order.run))
    ]
    if order.pattern is None:
        return files
    matches, whole = NameFilter(order.pattern).matches, order.pattern.removeprefix("./")
    exact = [file for file in files if whole == file.path] or [file for file in files if whole == file.source]
    return exact or [
        file for file in files if matches(file.store.location, file.path) or matches(feed.source.location, file.source)
    ]


def _plan(run: Run, feed: Feed, order: Order, event: str, files: list[_Chosen]) -> Plan:
    target = feed.withdrawn_to if event == "withdrawn" else feed.destination

    def action(file: _Chosen, path: str) -> Action:
        return Action(event, feed.name, file.date, located(file.store, file.path), located(target, path), order.reason)

    def apply(progress: Progress) -> Outcomes:
        if target is feed.withdrawn_to:
            run.catalog(feed).open_quarantine()
        for file in files:
            try:
                yield action(file, _move(run, feed, order, file, target, progress))
            except (LedgerError, Unreachable):
                raise
            except (StampsyncError, OSError) as error:
                yield run.event(
                    "failed", feed.name, date=file.date, source=located(file.store, file.path), reason=error
                )

    lasting = [step.name for step in feed.steps if not step.step.can_undo] if event != "released" else []
    return Plan(
        feed,
        [action(file, _name(run, feed, order, file, target).name or "") for file in files],
        apply,
        [f"step '{name}' cannot undo what it has done with these files" for name in lasting],
        moves_files=True,
        changed_dates={date for file in files for date in (file.date, order.new_date or file.date)},
    )


class _Name(Struct, frozen=True):
    name: str
    source: str
    fields: dict[str, str]
    is_superseded: bool = False


def _name(run: Run, feed: Feed, order: Order, file: _Chosen, target: Store) -> _Name:
    """Under another date it gets the name that its sender should have used, or it could not be traced back."""
    namer = Namer(run, run.catalog(feed), lambda name: target.stat(name) is not None)
    fields = fields_of(file.row, feed.selection) if file.row else {}
    if target is feed.withdrawn_to:
        return _Name(namer.quarantine_name(file.source, file.date), file.source, fields)
    date, offset = order.new_date or file.date, feed.calendar.date_offset
    patterns = [pattern.text for pattern in feed.selection.include]
    path = with_date(file.source, file.date - offset, date - offset, patterns)
    match = feed.selection.match(path) or Match(fields)
    if order.new_date and match.date and match.date + offset != date:
        raise ConfigError(
            f"the name {file.source} cannot tell {date}; the nearest that it can is {match.date + offset}"
        )
    match = replace(match, fields=feed.roster.respell(match.fields) if feed.roster else match.fields)
    name, is_superseded = namer.archive_name(path, date, match)
    return _Name(name, path, match.fields, is_superseded)


def _move(run: Run, feed: Feed, order: Order, file: _Chosen, target: Store, progress: Progress) -> str:
    """Give the path that it got."""
    row = file.row and _recorded(run, feed, file.row, progress)
    if (entry := file.store.stat(file.path)) is None:
        raise StampsyncError("it is not there any more")
    name = _name(run, feed, order, file, target)
    move = Move(
        *(entry, name.source if row else file.source, order.new_date or file.date, name.fields, name.name),
        rejection=order.reason if target is feed.withdrawn_to else None,
        past=Past(is_superseded=name.is_superseded),
        repair=Repair(order.reason, row.id if row else 0, row.modified_ns if row else storable_time(entry.modified_ns)),
    )
    recorder = Recorder(run, feed, target, progress, file.store)
    recorder.begin_batch([move])
    journal = BatchJournal(recorder)
    try:
        (result,), error = transfer(recorder.route, with_history(recorder.catalog, target, [move]), journal)
    finally:
        recorder.sweep()
    if error or not journal.recorded or result.stays:
        raise error or StampsyncError(result.reason or "it is not there any more")
    if row is None:
        run.ledger.problems.update(feed.name, "file", [], [file.source])
    return journal.recorded[0].path


def _recorded(run: Run, feed: Feed, row: Recorded, progress: Progress) -> Recorded:
    """Give a file's row as it is now, with the source locked: another run may have come since the plan was made."""
    if row.is_reject:
        if (row := run.ledger.files.get(row.id)).gone:
            raise StampsyncError("it has been released or pruned meanwhile")
        return row
    catalog, date = run.catalog(feed), dt.date.fromisoformat(row.date)
    if not any(file.current.path == row.path for file in catalog.recorded(date)):
        run.adopt(feed, catalog.day(date), progress)
    for file in catalog.recorded(date):
        if file.current.path == row.path:
            return file.current
    raise StampsyncError("it is no longer the current version; look again with `stampsync log`")
