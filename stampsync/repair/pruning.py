"""`prune`, the one command that destroys bytes."""

import contextlib
import datetime as dt
from collections import defaultdict
from pathlib import PurePosixPath

from stampsync.catalog.locations import located
from stampsync.catalog.owners import rows_at
from stampsync.catalog.scan import in_chunks
from stampsync.config import Feed
from stampsync.engine.context import Run
from stampsync.engine.move.recovery import remove_gone_copies
from stampsync.engine.waits import Progress
from stampsync.ledger.arrivals import Recorded
from stampsync.ledger.history import Search
from stampsync.repair.plans import Action, Outcomes, Plan, log


def prune(run: Run, feed: Feed) -> Plan:
    catalog, ledger = run.catalog(feed), run.ledger
    catalog.follow_moved_archives()
    first_kept = feed.calendar.today(max(run.clock() - feed.retain, 0)) if feed.retain else dt.date.min
    busy = {date for date in ledger.follow_ups.due(feed.name, "steps") if date < first_kept and feed.steps}
    places = defaultdict(list)
    for route in catalog.routes.values():
        places[route.destination].append(route.id)
    search = (dt.date.min, max(first_kept, dt.date(1, 1, 2)) - dt.timedelta(days=1))
    old = (ledger.history.copies(Search(routes, search)) for routes in places.values())
    rows = [row for its in old for some in in_chunks(its) for row in _unshared(run, feed, some, first_kept, busy)]

    def action(row: Recorded) -> Action:
        where, reason = located(catalog.store_of(row), row.path), f"its date is before {first_kept}"
        return Action("pruned", feed.name, dt.date.fromisoformat(row.date), where, None, reason)

    def apply(progress: Progress) -> Outcomes:
        for some in in_chunks(rows):
            if run.stop.is_set():
                return
            with ledger.transaction():
                due = [row for row in some if not ledger.files.get(row.id).gone]
                for row in due:
                    catalog.mark_gone(row, "pruned")
                log(run, actions := list(map(action, due)))
            yield from actions
            yield from remove_gone_copies(run, feed, progress)
            _remove_empty_folders(run, feed, due)

    warnings = [f"the files of {date} are kept, because a step has yet to take them" for date in sorted(busy)]
    return Plan(feed, list(map(action, rows)), apply, warnings, moves_files=True)


def _unshared(run: Run, feed: Feed, rows: list[Recorded], first_kept: dt.date, busy: set[dt.date]) -> list[Recorded]:
    """Under a layout with no date, one copy may also be a later date's file, or have been until it was withdrawn."""
    catalog, needed = run.catalog(feed), set()
    for path, row, _ in rows_at(run.ledger, catalog.store_of(rows[0]), [row.path for row in rows]):
        was = run.ledger.files.get(row.taken_from) if row.taken_from and row.is_reject else None
        dates = map(dt.date.fromisoformat, catalog.dates_of_copy(was) if was else [row.date])
        needed |= {path for date in dates if date >= first_kept or date in busy}
    return [row for row in rows if row.path not in needed]


def _remove_empty_folders(run: Run, feed: Feed, rows: list[Recorded]) -> None:
    store_of = run.catalog(feed).store_of
    folders = {(root, PurePosixPath(row.path).parent) for row in rows if (root := store_of(row).local_path)}
    for root, folder in folders:
        with contextlib.suppress(OSError):  # It still holds something.
            for one in (folder, *folder.parents)[:-1]:
                (root / one).rmdir()
