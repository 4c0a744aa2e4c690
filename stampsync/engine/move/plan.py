"""What is to happen to each file: select, date, stat, validate, name. Nothing here changes the source."""

import datetime as dt
import math
from collections.abc import Iterator, Sequence

from stampsync.config.model import Moment
from stampsync.engine.move.moves import Earlier, Move, Result
from stampsync.engine.move.recorder import Recorder
from stampsync.engine.move.settling import Settling
from stampsync.engine.move.sidecars import Sidecars, Verdicts
from stampsync.ledger.files import Kept
from stampsync.plugin import (
    Absent,
    Entry,
    LedgerError,
    NotReady,
    StampsyncError,
    Unreachable,
    counted,
    explain,
    hideout_date,
    landed_path,
)
from stampsync.rules.dates import path_date
from stampsync.rules.names import check_length, join, origin
from stampsync.rules.patterns import Match


class Unsettled(NotReady):
    def __init__(self, seconds: float) -> None:
        super().__init__("it has not settled yet")
        self.seconds = seconds


def instant_ns(moment: Moment | None, now: float, otherwise: float) -> float:
    if moment is None:
        return otherwise
    seconds = now - moment.total_seconds() if isinstance(moment, dt.timedelta) else moment.timestamp()
    return round(seconds * 1e6) * 1000


class Planner:
    def __init__(self, recorder: Recorder, quarantine: Recorder | None, settling: Settling, verdicts: Verdicts) -> None:
        self._run, self._feed, self._settling = recorder.run, recorder.feed, settling
        now = self._run.clock()
        self._today = self._feed.calendar.today(now)
        self._after = instant_ns(self._feed.modified_after, now, -math.inf)
        self._before = instant_ns(self._feed.modified_before, now, math.inf)
        routes = [one.id for one in (recorder, quarantine) if one]
        self._routes_with_kept = [route for route in routes if self._run.ledger.files.has_kept(route)]
        self.sidecars = Sidecars(recorder, verdicts) if self._feed.sidecars else None
        self.rows_seen: set[int] = set()
        """The ledger's unremoved arrivals whose sources are still there."""
        self.unchanged: list[str] = []
        """For the caller to take: kept sources that are as they were. Usually nearly all are, so they get no `Move`."""
        self.undated = self.other_dates = 0

    def plan(
        self, entries: Sequence[Entry], *, again: bool = False
    ) -> Iterator[tuple[Move, Result | Unsettled | None]]:
        """Yield each of the feed's files with its outcome, or with None if it is to be transferred."""
        paths = [landed_path(entry.path) for entry in entries]
        rows = [row for route in self._routes_with_kept for row in self._run.ledger.files.kept(route, paths)]
        keeps = self._feed.keep_source
        kept = {row.source if keeps else (row.source, row.identity): row for row in rows}
        for entry, path in zip(entries, paths, strict=True):
            row = kept.get(path if keeps else (path, entry.identity))
            if row and not keeps:
                if row.hidden and path == entry.path:  # Inode numbers are used again; this is another file.
                    row = None
                else:
                    self.rows_seen.add(row.id)
            match = self._select(entry, path)
            if match is None:
                continue
            if row and keeps and row.is_as(entry):
                self.unchanged.append(path)
                continue
            if self.sidecars and not again:
                self.sidecars.need(path)
            move = self._date(entry, path, match, row, count=not again)
            if move is not None:
                yield move, self._judge(move, match, row)

    def _select(self, entry: Entry, path: str) -> Match | None:
        if self.sidecars and self.sidecars.is_sidecar(path):
            return None
        if not self._after <= entry.modified_ns < self._before and path == entry.path:
            return None
        match = self._feed.selection.match(path)
        if match and match.fields and self._feed.roster:
            match.fields = self._feed.roster.respell(match.fields)
        return match

    def _date(self, entry: Entry, path: str, match: Match, row: Kept | None, *, count: bool) -> Move | None:
        if path != entry.path:
            return Move(entry, path, hideout_date(entry.path.split("/")[-2]) or self._today, match.fields)
        dates = self._run.dates
        date = match.date or path_date(path, self._today.year + 1)
        if dates and (dates.is_range if date is None else date not in dates):
            self.other_dates += count
            return None
        self.undated += count and date is None and row is None
        return Move(entry, path, date or (dates.first if dates else self._today), match.fields)

    def _judge(self, move: Move, match: Match, row: Kept | None) -> Result | Unsettled | None:
        try:
            return self._prepare(move, match, row)
        except Unsettled as wait:
            return wait
        except NotReady as error:
            return Result("waiting", str(error))
        except Absent:
            return Result("gone")
        except (Unreachable, LedgerError):
            raise
        except (StampsyncError, OSError) as error:
            return Result("failed", explain(error))

    def _prepare(self, move: Move, match: Match, row: Kept | None) -> Result | None:
        feed, entry = self._feed, move.entry
        for rival in feed.rivals:
            if rival.wants(move.path):
                raise StampsyncError(f"feed '{rival.name}' matches it too; narrow `match` or `exclude` in one of them")
        if entry.kind != "file":
            return Result("rejected", "it is a symbolic link" if entry.kind == "link" else "it is not a regular file")
        if row:
            move.earlier = Earlier(row.id, self._run.ledger.files.get(row.id).arrival)
        # A claimed file, or one that only awaits removal, has been through the waiting before.
        vetted = move.path != entry.path or (row is not None and not feed.keep_source)
        sidecars = [] if vetted else self._await(move)
        if rejection := self._validate(move, sidecars):
            if not (feed.quarantine or (feed.delete_undersized and entry.size < feed.min_size)):
                self._leave(move)
                return Result("rejected", rejection)
            move.rejection = rejection
        move.name = self._name(move, match)
        if self.sidecars:
            self.sidecars.let_go(move, sidecars)
        if self._run.dry_run:
            self._check_closed(entry)
        return None

    def _await(self, move: Move) -> list[Entry]:
        """Raise until the file is ready; then give its sidecars."""
        if move.path in self._settling.being_written:
            if not move.entry.sees_writers:
                raise NotReady("it is open for writing")
            self._check_closed(move.entry)
        seconds = self._settling.remaining(move.entry)
        sidecars = self.sidecars.find(move) if self.sidecars else []
        if self._feed.checksum_file:
            if sidecars[-1].path in self._settling.being_written and not sidecars[-1].sees_writers:
                raise NotReady("its checksum file is open for writing")
            seconds = max(seconds, self._settling.remaining(sidecars[-1]))
        if seconds > 0:
            raise Unsettled(seconds)
        return sidecars

    def _validate(self, move: Move, sidecars: list[Entry]) -> str | None:
        feed, size = self._feed, move.entry.size
        if size < feed.min_size:
            return f"it has {counted(size, 'byte')}, below min_size of {feed.min_size:,}" if size else "it is empty"
        if feed.max_size is not None and size > feed.max_size:
            return f"it has {counted(size, 'byte')}, above max_size of {feed.max_size:,}"
        if self.sidecars and sidecars and feed.checksum_file:
            return self.sidecars.check(move, sidecars[-1])
        return None

    def _name(self, move: Move, match: Match) -> str | None:
        if not move.rejection:
            return self._feed.layout.name(move.path, move.date, match)
        if not self._feed.quarantine:
            return None
        feed_folder = self._feed.name.replace("/", "_").lstrip(".")
        return check_length(
            join(feed_folder, f"date={move.date}/{join(origin(move.path), move.path.rpartition('/')[2])}")
        )

    def _leave(self, move: Move) -> None:
        self._check_closed(move.entry)
        if move.path != move.entry.path and not self._run.dry_run:  # Hidden, nobody would ever see it.
            with self._feed.source.as_source() as source:
                source.release(source.claim(move.entry, move.entry.path.split("/")[-2]))

    def _check_closed(self, entry: Entry) -> None:
        """Raise NotReady for a file that is being written: it is not yet too small."""
        with self._feed.source.as_source() as source:
            source.claim(entry, None)
