"""The name that a file gets, and what the catalogue knows of files before it."""

import datetime as dt
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property

from msgspec.structs import replace

from stampsync.catalog import Catalog, File
from stampsync.catalog.files import fields_of
from stampsync.engine.context import Run
from stampsync.engine.move.moves import NO_PAST, Move, Past
from stampsync.ledger.arrivals import Recorded, storable_time
from stampsync.plugin import Entry, StampsyncError, Store
from stampsync.rules.names import check_length, join, origin, set_apart, split_name, split_version, versioned
from stampsync.rules.patterns import Match, folded


class Namer:
    """For one pass. `is_taken` tells whether the archive has a name, or is about to."""

    def __init__(self, run: Run, catalog: Catalog, is_taken: Callable[[str], bool]) -> None:
        self._run, self._catalog, self._feed, self._is_taken = run, catalog, catalog.feed, is_taken
        self._current_names: dict[dt.date, tuple[Mapping[Hashable, File], dict[Hashable, str]]] = {}

    def archive_name(self, path: str, date: dt.date, match: Match) -> tuple[str, bool]:
        """Give the name, and whether another name has this file's current version."""
        name, same_file = self._feed.layout.name(path, date, match), self._feed.same_file
        if "_v" in name and self._reads_as_a_version(name, path):
            name = check_length(set_apart(name))
        if not same_file.joins_names:
            return name, False
        (recorded, names), key = self._names_of(date), same_file.key(name, match.fields)
        current = names.setdefault(key, recorded[key].current.name or "" if key in recorded else name)
        if current == name or folded(_extension(current)) == folded(_extension(name)):
            return current, False
        names[key] = name  # Under the other name's extension, its format would be mistaken.
        return name, not same_file.adds

    def quarantine_name(self, path: str, date: dt.date) -> str:
        feed_folder = self._feed.name.replace("/", "_").lstrip(".")
        return check_length(join(feed_folder, f"date={date}/{join(origin(path), path.rpartition('/')[2])}"))

    def same_sendings(self, files: Sequence[tuple[Entry, str, Match]]) -> dict[str, tuple[Recorded, ...]]:
        """For undated files, by path: the deliveries, on any date, that had their path, size and mtime."""
        # A mirror sets the mtime after it has written, so a file whose ctime is its mtime was simply written.
        keeps = self._feed.keep_source
        timed = [
            (entry, path, match)
            for entry, path, match in files
            if (keeps or entry.modified_ns != entry.changed_ns) and storable_time(entry.modified_ns)
        ]
        if not timed:
            return {}
        sent = [(entry.modified_ns, path) for entry, path, _ in timed]
        by_path: dict[str, list[Recorded]] = defaultdict(list)
        for row in self._run.ledger.files.sent_as(self._catalog.routes, sent):
            by_path[row.source].append(row)
        by_time: dict[tuple[int | None, int], dict[str, dict[str, Recorded]]] = defaultdict(dict)
        for row in self._catalog.found_copies({mtime for mtime, path in sent if path not in by_path}):
            by_time[row.modified_ns, row.size].setdefault(row.date, {})[row.name or ""] = row
        found = {}
        for entry, path, match in timed if by_path or by_time else ():
            rows = [
                row for row in by_path.get(path, ()) if (row.modified_ns, row.size) == (entry.modified_ns, entry.size)
            ]
            for date, by_name in by_time.get((entry.modified_ns, entry.size), {}).items():
                rows += filter(None, [by_name.get(self._name_on(path, date, match))])
            found[path] = self._catalog.still_held(sorted(rows, key=lambda row: -row.id))
        return found

    def backfill_wait(self, name: str, fields: dict[str, str]) -> str | None:
        """Say why an undated file must not be stamped with the run's `--date`."""
        file = self._of_asked_date.get(self._feed.same_file.key(name, fields))
        calendar = self._feed.calendar
        if file and (day := calendar.today(file.first_delivered)) < calendar.today(self._run.clock()):
            return (
                f"{file.current.date} got this file on {day}, so this one is left for its own date's run; "
                "if it is a correction, add --replace"
            )
        return None

    @cached_property
    def _of_asked_date(self) -> dict[Hashable, File]:
        assert self._run.dates is not None
        files = self._catalog.day(self._run.dates.first).files
        # With resend = "adds" a name has several files, and the first one counts.
        files.sort(key=lambda file: -file.first_delivered)
        return {self._feed.same_file.key(file.current.name or "", file.fields): file for file in files}

    def _name_on(self, path: str, date: str, match: Match) -> str:
        try:
            return self._feed.layout.name(path, dt.date.fromisoformat(date), match)
        except StampsyncError:  # It fails when it is named for itself.
            return ""

    def _names_of(self, date: dt.date) -> tuple[Mapping[Hashable, File], dict[Hashable, str]]:
        """Give the files on record, and the names that this pass has given."""
        if date not in self._current_names:
            self._current_names[date] = self._catalog.by_identity.of(date), {}
        return self._current_names[date]

    def _reads_as_a_version(self, name: str, path: str) -> bool:
        """Tell whether a sender's own `x_v2.csv` would lie beside an `x.csv`, and has not been delivered as it is."""
        split, sent = split_version(name), split_version(path)
        if not split or (sent and not self._feed.selection.match(sent[0])) or not self._is_taken(split[0]):
            return False
        return not self._catalog.bearing_on(self._feed.destination, {name: None})


def with_history(catalog: Catalog, target: Store, moves: Sequence[Move]) -> Sequence[Move]:
    """Add what the ledger has under each move's name. Call it when no earlier move for those names is under way."""
    rows: dict[str | None, list[Recorded]] = defaultdict(list)
    for row in catalog.bearing_on(
        target, {move.name: storable_time(move.entry.modified_ns) for move in moves if move.name}
    ):
        rows[row.name].append(row)
    if not rows:
        return moves
    return [
        replace(move, past=_past(catalog, target, move, rows[move.name])) if move.name in rows else move
        for move in moves
    ]


def _past(catalog: Catalog, target: Store, move: Move, rows: list[Recorded]) -> Past:
    past, own = move.past or NO_PAST, set(catalog.routes_to(target))
    elsewhere = catalog.routes.keys() - own
    here = [row for row in rows if row.route not in elsewhere and not row.gone]
    known = max((row.version for row in here), default=0)
    reserved = max((row.version for row in rows if row.gone or row.route in elsewhere), default=0)
    while catalog.bearing_on(target, {versioned(move.name or "", max(known, reserved, 1) + 1): None}):
        reserved = max(known, reserved, 1) + 1  # A sender's own name has that number.
    sending = (move.entry.modified_ns, move.entry.size, str(move.date))
    same = [
        row
        for row in reversed(rows)
        if (row.modified_ns, row.size, row.date) == sending and row.route in catalog.routes and not move.rejection
        if row.source == move.path or row.outcome == "adopted"
    ]
    return replace(
        past,
        same_sending=() if move.repair else past.same_sending or catalog.still_held(same),
        known_version=known,
        reserved_version=reserved,
        conflict=_conflict(catalog, move, here),
    )


def _conflict(catalog: Catalog, move: Move, rows: list[Recorded]) -> str | None:
    holder = next((row for row in reversed(rows) if row.outcome != "adopted" and row.taken_from is None), None)
    if holder is None:
        return None
    if holder.route in catalog.routes:
        theirs = (holder.source, dt.date.fromisoformat(holder.date), fields_of(holder, catalog.feed.selection))
        if catalog.feed.same_file.may_share_name(theirs, (move.path, move.date, move.fields)):
            return None
    return (
        f"{move.name} belongs to {catalog.describe_source(holder)}; use a layout that tells them apart, "
        "or if they are versions of one file, set `same_file` (or `formerly`, for a feed that was renamed)"
    )


def _extension(path: str) -> str:
    return split_name(path.rpartition("/")[2])[1]
