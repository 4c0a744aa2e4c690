"""`withdraw`, `release` and `redate`: recorded moves, on the engine's own transfer."""

import datetime as dt
from collections.abc import Iterator, Sequence
from itertools import groupby, takewhile
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from stampsync.catalog.files import fields_of
from stampsync.catalog.locations import located
from stampsync.config import Feed
from stampsync.config.places import Paths, check_target
from stampsync.config.values import within
from stampsync.engine.context import Run
from stampsync.engine.move.moves import Move, Past, Repair, Result
from stampsync.engine.move.naming import Namer
from stampsync.engine.move.pool import Pool
from stampsync.engine.move.recorder import Recorder
from stampsync.engine.waits import Progress
from stampsync.ledger.arrivals import Recorded, storable_time
from stampsync.plugin import ConfigError, Entry, LedgerError, StampsyncError, Store, Unreachable
from stampsync.query.log import NameFilter
from stampsync.repair.plans import Action, Outcomes, Plan, follow_up, log
from stampsync.rules.dates import Dates, days, with_date
from stampsync.rules.patterns import Match

_GONE = "it is not there any more"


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
    is_lost: bool = False


def withdraw(run: Run, feed: Feed, order: Order) -> Plan:
    run.on_store(f"{feed.withdrawn_to.location} or {feed.source.location}")
    with within("quarantine"):
        check_target(feed.withdrawn_to, feed.source, Paths(look=True))
    files = _current(run, feed, order, lost_too=True)
    plan = _plan(run, feed, order, "withdrawn", [file for file in files if not file.is_lost])
    shared = [f"{file.path} is the file of {dates} too" for file, dates in _shared(run, feed, files)]
    return _with_lost(
        run, replace(plan, warnings=[*plan.warnings, *shared]), order, [file for file in files if file.is_lost]
    )


def redate(run: Run, feed: Feed, order: Order) -> Plan:
    for file, dates in _shared(run, feed, files := _current(run, feed, order)):
        raise StampsyncError(f"{file.path} is the file of {dates} too; withdraw it, and release it --as the right date")
    return _plan(run, feed, order, "redated", files)


def release(run: Run, feed: Feed, order: Order) -> Plan:
    catalog = run.catalog(feed)
    rows = run.ledger.history.set_aside(catalog.routes)
    files = [_Chosen(catalog.store_of(row), row.path, row.source, dt.date.fromisoformat(row.date), row) for row in rows]
    for problem in run.ledger.problems.of(feed.name, "file"):
        if problem.event == "rejected" and problem.date and (entry := _stat(run, feed.source, problem.subject)):
            files += [_Chosen(feed.source, entry.path, entry.path, problem.date, None)] * (entry.kind == "file")
    return _plan(run, feed, order, "released", _select(feed, order, files))


def _current(run: Run, feed: Feed, order: Order, *, lost_too: bool = False) -> list[_Chosen]:
    assert order.dates is not None
    catalog, files = run.catalog(feed), []
    catalog.follow_moved_archives()
    for day in catalog.days(days(order.dates.first, order.dates.last)):
        day.require_readable()
        rows = ((file.current, file.is_lost) for file in (day.unpruned if lost_too else day.held))
        files += [_Chosen(catalog.store_of(row), row.path, row.source, day.date, row, lost) for row, lost in rows]
    return _select(feed, order, files)


def _shared(run: Run, feed: Feed, files: Sequence[_Chosen]) -> Iterator[tuple[_Chosen, str]]:
    """Under a layout with no date, the same bytes on several dates have one copy. Give it with its other dates."""
    for file in files:
        if file.row and (others := run.catalog(feed).dates_of_copy(file.row) - {str(file.date)}):
            yield file, ", ".join(sorted(others))


def _stat(run: Run, store: Store, path: str) -> Entry | None:
    run.on_store(store.location)
    return store.stat(path)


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
        for _, some in groupby(files, attrgetter("store")):
            for file, outcome in _Mover(run, feed, order, list(some), target, progress):
                if isinstance(outcome, str):
                    yield action(file, outcome)
                else:
                    where = located(file.store, file.path)
                    yield run.event("failed", feed.name, date=file.date, source=where, reason=outcome)

    namer = Namer(run, run.catalog(feed), lambda name: _stat(run, target, name) is not None)
    lasting = [step.name for step in feed.steps if not step.step.can_undo] if event != "released" else []
    return Plan(
        feed,
        [action(file, _name(namer, feed, order, file, target).name) for file in files],
        apply,
        [f"step '{name}' cannot undo what it has done with these files" for name in lasting],
        moves_files=True,
        changed_dates={date for file in files for date in (file.date, order.new_date or file.date)},
    )


def _with_lost(run: Run, plan: Plan, order: Order, lost: list[_Chosen]) -> Plan:
    """Of a file that has left the archive there is nothing to move, but it must stop counting as current."""
    feed = plan.feed
    actions = [
        Action("withdrawn", feed.name, one.date, located(one.store, one.path), None, order.reason) for one in lost
    ]

    def apply(progress: Progress) -> Outcomes:
        for file, action in zip(lost, actions, strict=True):
            assert file.row is not None
            if _stat(run, file.store, file.path):
                reason = "it is back in the archive; withdraw it again"
                yield run.event("failed", feed.name, date=file.date, source=action.subject, reason=reason)
                continue
            with run.ledger.transaction():
                run.catalog(feed).mark_gone(file.row, "moved", is_there=False)
                log(run, [action])
                follow_up(run, feed, map(dt.date.fromisoformat, run.catalog(feed).dates_of_copy(file.row)))
            yield action
        if plan.actions:
            yield from plan.apply(progress)

    dates = {*plan.changed_dates, *(file.date for file in lost)}
    return replace(plan, actions=[*actions, *plan.actions], apply=apply, changed_dates=dates)


class _Name(Struct, frozen=True):
    name: str
    source: str
    fields: dict[str, str]
    is_superseded: bool = False


def _name(namer: Namer, feed: Feed, order: Order, file: _Chosen, target: Store) -> _Name:
    """Under another date it gets the name that its sender should have used, or it could not be traced back."""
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


_Outcome = tuple[_Chosen, str | BaseException]
"""A file, and the path that it got or why it got none."""


class _Mover:
    """Moves files of one store, in batches. The source is locked, but another run may have come since the plan."""

    def __init__(
        self, run: Run, feed: Feed, order: Order, files: Sequence[_Chosen], target: Store, progress: Progress
    ) -> None:
        self._run, self._feed, self._order, self._files, self._target = run, feed, order, files, target
        self._recorder = Recorder(run, feed, target, progress, files[0].store)
        self._pool = Pool(self._recorder, ())
        self._namer = Namer(run, run.catalog(feed), self._pool.has)
        self._current: dict[dt.date, dict[str, Recorded]] = {}
        self._gathered: list[_Chosen] = []

    def __iter__(self) -> Iterator[_Outcome]:
        try:
            for file in takewhile(lambda _: not self._run.stop.is_set(), self._files):
                try:
                    move = self._move(file)
                except (StampsyncError, OSError) as error:
                    yield file, _of_one_file(error)
                    continue
                if self._pool.is_busy_with(move.name):
                    yield from self._transfer()
                self._gathered.append(file)
                if self._pool.add(move):
                    yield from self._transfer()
            yield from self._transfer()
        finally:
            self._recorder.sweep()

    def _move(self, file: _Chosen) -> Move:
        order, row = self._order, file.row and self._as_it_is_now(file.row)
        if (entry := file.store.stat(file.path)) is None:
            raise StampsyncError(_GONE)
        name = _name(self._namer, self._feed, order, file, self._target)
        is_withdrawal = self._target is self._feed.withdrawn_to
        # Where both dates give it one name, it would pass for a duplicate of the very copy that is to go.
        keeps_name = (
            row is not None
            and not is_withdrawal
            and located(file.store, row.name or "") == located(self._target, name.name)
        )
        return Move(
            *(entry, name.source if row else file.source, order.new_date or file.date, name.fields, name.name),
            rejection=order.reason if is_withdrawal else None,
            past=Past(is_superseded=name.is_superseded or keeps_name),
            repair=Repair(order.reason, *(row.id, row.modified_ns) if row else (0, storable_time(entry.modified_ns))),
        )

    def _transfer(self) -> Iterator[_Outcome]:
        files, self._gathered = self._gathered, []
        for batch in self._pool.finish():
            error, recorded = batch.error and _of_one_file(batch.error), iter(batch.recorded)
            for file, result in zip(files, batch.results or [Result("failed")] * len(files), strict=True):
                path = next(recorded).path if result.outcome == "recorded" else None
                if error or path is None or result.stays:
                    yield file, error or StampsyncError(result.reason or _GONE)
                    continue
                if file.row is None:
                    self._run.ledger.problems.update(self._feed.name, "file", [], [file.source])
                yield file, path

    def _as_it_is_now(self, row: Recorded) -> Recorded:
        if row.is_reject:
            if (row := self._run.ledger.files.get(row.id)).gone:
                raise StampsyncError("it has been released or pruned meanwhile")
            return row
        catalog, date = self._recorder.catalog, dt.date.fromisoformat(row.date)
        if date not in self._current:
            self._run.adopt(self._feed, catalog.day(date), self._recorder.progress)
            self._current[date] = {file.current.path: file.current for file in catalog.recorded(date)}
        if row.path not in self._current[date]:
            raise StampsyncError("it is no longer the current version; look again with `stampsync log`")
        return self._current[date][row.path]


def _of_one_file(error: BaseException) -> BaseException:
    """Raise an error that the next file would only meet again."""
    if isinstance(error, LedgerError | Unreachable) or not isinstance(error, StampsyncError | OSError):
        raise error
    return error
