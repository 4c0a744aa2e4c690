"""What is to happen to each file: select, date, wait, validate, name. Nothing here removes anything."""

import datetime as dt
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from stampsync.config import Feed
from stampsync.engine.context import Run
from stampsync.engine.move.memory import Memory
from stampsync.engine.move.moves import NO_PAST, Move, Past, Result
from stampsync.engine.move.naming import Namer
from stampsync.engine.move.selection import Selector
from stampsync.engine.move.sidecars import Sidecars
from stampsync.engine.move.unusual import Judge, short_sum
from stampsync.ledger.arrivals import Recorded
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
    landed_path,
)
from stampsync.rules.habits import Sent
from stampsync.rules.patterns import Match

_MOST_STRAYS = 2000
_FRESH_SECONDS, _DAY = 3, 86_400
"""How old, and for a server whose clock runs ahead how far in the future, an mtime counts as fresh."""


class Unsettled(NotReady):
    def __init__(self, seconds: float) -> None:
        super().__init__("it has not settled yet")
        self.seconds = seconds


class Candidate(Struct, gc=False):
    """One of the feed's files, for a date that the run is asked for."""

    entry: Entry
    path: str
    match: Match
    date: dt.date
    is_undated: bool
    unremoved: Kept | None

    def as_move(self) -> Move:
        return Move(self.entry, self.path, self.date, self.match.fields)


Verdict = Result | Unsettled | None
"""None if the file is to be transferred."""


class Planner:
    def __init__(
        self, run: Run, feed: Feed, memory: Memory, sidecars: Sidecars | None, is_taken: Callable[[str], bool]
    ) -> None:
        self._run, self._feed, self._settling, self._sidecars = run, feed, memory.settling, sidecars
        self._bad_contents = memory.bad_contents
        self._selector = Selector(run.ledger, run.catalog(feed), run.clock())
        self._namer = Namer(run, run.catalog(feed), is_taken)
        self._judge = Judge(run, feed) if feed.rejects_unusual else None
        self._sizes = Counter[tuple[str, int]]()
        self.rows_seen: set[int] = set()
        """The ledger's unremoved arrivals whose sources are still there."""
        self.undated = self.other_dates = 0
        self.strays: list[str] = []
        """The first few files that are not the feed's."""
        self.saw_lingering = False

    def select(self, entries: Sequence[Entry], only: Collection[str] | None) -> tuple[list[Candidate], list[str]]:
        """Give the candidates, and the paths of kept sources that are as they were, which nearly all usually are."""
        selector, dates, keeps = self._selector, self._run.dates, self._feed.keep_source
        untouched, entries = selector.split_unchanged(entries)
        unchanged = [entry.path for entry in untouched if self._match(entry, entry.path)]
        candidates, paths = [], [landed_path(entry.path) for entry in entries]
        for entry, path, row in zip(entries, paths, selector.unremoved(entries, paths), strict=True):
            if row and not keeps:
                self.rows_seen.add(row.id)
            if not (match := self._match(entry, path)) or (row and selector.is_lingering(entry, path, row)):
                continue
            if self._sidecars:
                self._sidecars.need(path)
            if only is not None and path not in only:
                continue
            own = selector.own_date(path, match)
            if (date := selector.claimed_date(entry, path)) is None:
                if dates and (dates.is_range if own is None else own not in dates):
                    self.other_dates += 1
                    continue
                self.undated += own is None and row is None
                date = own or (dates.first if dates else selector.current_date)
            candidates.append(Candidate(entry, path, match, date, own is None, row))
        return self._oldest_version_first(candidates) if self._feed.same_file.joins_names else candidates, unchanged

    def judge(self, candidates: Sequence[Candidate]) -> Iterator[tuple[Move, Verdict]]:
        sent = self._namer.same_sendings([(one.entry, one.path, one.match) for one in candidates if one.is_undated])
        if judge := self._judge:
            candidates = sorted(candidates, key=lambda one: (one.date, one.match.time or dt.time()))
            samples = [judge.sample(one.path, one.date, one.match.fields, one.entry.size) for one in candidates]
            self._sizes = Counter((sample.entry, sample.sent.size) for sample in samples)
        for one in candidates:
            try:
                verdict: tuple[Move, Verdict] = self._prepare(one, sent.get(one.path, ()))
            except Unsettled as wait:
                verdict = one.as_move(), wait
            except NotReady as error:
                verdict = one.as_move(), Result("waiting", str(error))
            except Absent:
                verdict = one.as_move(), Result("gone")
            except (Unreachable, LedgerError):
                raise
            except (StampsyncError, OSError) as error:
                verdict = one.as_move(), Result("failed", explain(error))
            yield verdict

    def _match(self, entry: Entry, path: str) -> Match | None:
        if not isinstance(match := self._selector.match(entry, path), str):
            return match
        if match == "unmatched" and len(self.strays) < _MOST_STRAYS:
            self.strays.append(path)
        return None

    def _oldest_version_first(self, candidates: list[Candidate]) -> list[Candidate]:
        """Versions under several names are listed by name, and the last to go becomes current."""
        places: dict[Hashable, list[int]] = defaultdict(list)
        for place, one in enumerate(candidates):
            places[one.date, self._feed.same_file.key(one.path, one.match.fields)].append(place)
        for some in (some for some in places.values() if len(some) > 1):
            for place, one in zip(some, sorted((candidates[place] for place in some), key=_age), strict=True):
                candidates[place] = one
        return candidates

    def _prepare(self, one: Candidate, sent: tuple[Recorded, ...]) -> tuple[Move, Result | None]:
        feed, entry, path, fields = self._feed, one.entry, one.path, one.match.fields
        for rival in feed.rivals:
            if rival.wants(path):
                raise StampsyncError(f"feed '{rival.name}' matches it too; narrow `match` or `exclude` in one of them")
        if entry.kind != "file":
            reason = "it is a symbolic link" if entry.kind == "link" else "it is not a regular file"
            return one.as_move(), Result("rejected", reason)
        is_claimed, grew_from, must_match = path != entry.path, None, None
        if is_claimed and not one.unremoved and (grew_from := self._selector.grew_from(entry, path)):
            self._await(entry, path)
        # These have been through the waiting before.
        rejection = self._bad_contents.get(path, contents_version(feed, entry))
        if rejection or (one.unremoved and not feed.keep_source):
            sidecars = []
        elif is_claimed:
            sidecars = self._sidecars.of_claimed(path) if self._sidecars else []
        else:
            sidecars = self._await(entry, path)
        if one.unremoved and not feed.keep_source and one.unremoved.outcome not in ("quarantined", "deleted"):
            rejection = None  # It may have been released.
        elif not rejection:
            rejection, must_match = self._validate(entry, path, sidecars)
            if self._judge and not (rejection or sent or grew_from):  # Those were judged when they first came.
                rejection = self._unusual(self._judge, one)
        if rejection and not (feed.quarantine or (feed.delete_undersized and entry.size < feed.min_size)):
            self._leave(entry, path)
            return one.as_move(), Result("rejected", rejection)
        unremoved = one.unremoved and self._run.ledger.files.get(one.unremoved.id)
        if rejection:
            name = self._namer.quarantine_name(path, one.date) if feed.quarantine else None
            past = Past(unremoved) if unremoved and unremoved.is_reject else None
        else:
            name, past = self._name(one, unremoved or None, sent)
            past = replace(past or NO_PAST, grew_from=grew_from) if grew_from else past
        if self._sidecars:
            self._sidecars.let_go(entry, path, sidecars)
        if self._run.dry_run:
            self._check_closed(entry)
        lingers = not one.unremoved and self._selector.lingers(entry)
        self.saw_lingering |= lingers
        is_fresh = (
            feed.keep_source
            and entry.changed_ns is None
            and -_DAY < time.time() - entry.modified_ns / 1e9 < _FRESH_SECONDS
        )
        return Move(entry, path, one.date, fields, name, rejection, must_match, past, None, lingers, is_fresh), None

    def _name(self, one: Candidate, unremoved: Recorded | None, sent: tuple[Recorded, ...]) -> tuple[str, Past | None]:
        name, is_superseded = self._namer.archive_name(one.path, one.date, one.match)
        wait = None
        if one.is_undated and self._run.dates and not self._run.may_replace and one.path == one.entry.path:
            wait = self._namer.backfill_wait(name, one.match.fields)
        if not (unremoved or sent):
            if wait:
                raise NotReady(wait)
            if not is_superseded:
                return name, None
        return name, Past(
            unremoved, sent, wait, is_superseded=is_superseded, has_lingered=self._selector.lingers(one.entry)
        )

    def _await(self, entry: Entry, path: str) -> list[Entry]:
        """Raise until the file is ready; then give its sidecars."""
        if path in self._settling.being_written:
            if not entry.sees_writers:
                raise NotReady("it is open for writing")
            self._check_closed(entry)
        seconds = self._settling.remaining(entry)
        sidecars = self._sidecars.find(entry, path) if self._sidecars else []
        if self._feed.checksum_file:
            if sidecars[-1].path in self._settling.being_written and not sidecars[-1].sees_writers:
                raise NotReady("its checksum file is open for writing")
            seconds = max(seconds, self._settling.remaining(sidecars[-1]))
        # A dry run does not wait, and a store without a clock gives no sign that the real run would have to.
        if seconds > 0 and not (self._run.dry_run and entry.changed_ns is None):
            raise Unsettled(seconds)
        return sidecars

    def _validate(self, entry: Entry, path: str, sidecars: list[Entry]) -> tuple[str | None, str | None]:
        """Give the reason to reject it, and the checksum that its bytes must have."""
        feed, size = self._feed, entry.size
        if size < feed.min_size:
            small = f"it has {counted(size, 'byte')}, below min_size of {feed.min_size:,}"
            return small if size else "it is empty", None
        if feed.max_size is not None and size > feed.max_size:
            return f"it has {counted(size, 'byte')}, above max_size of {feed.max_size:,}", None
        if self._sidecars and sidecars and feed.checksum_file:
            return self._sidecars.check(entry, path, sidecars[-1])
        return None, None

    def _unusual(self, judge: Judge, one: Candidate) -> str | None:
        sample = judge.sample(one.path, one.date, one.match.fields, one.entry.size)
        checksum = judge.checksum_if_needed(sample, one.entry, has_twin=self._sizes[sample.entry, one.entry.size] > 1)
        name = self._feed.layout.name(one.path, one.date, one.match)
        sample = replace(sample, sent=Sent(one.entry.size, short_sum(checksum)), name=name)
        if reason := judge.reason(sample):
            return f"it is unusual: {reason}"
        judge.learn(sample)
        return None

    def _leave(self, entry: Entry, path: str) -> None:
        self._check_closed(entry)
        if path != entry.path and not self._run.dry_run:  # Hidden, nobody would ever see it.
            with self._feed.source.as_source() as source:
                source.release(source.claim(entry, entry.path.split("/")[-2]))

    def _check_closed(self, entry: Entry) -> None:
        """Raise NotReady for a file that is being written: it is not yet too small."""
        with self._feed.source.as_source() as source:
            source.claim(entry, None)


def contents_version(feed: Feed, entry: Entry) -> str:
    """A verdict on a file's contents stands until this changes."""
    return f"{entry.identity} {feed.check_format}"


def _age(one: Candidate) -> tuple[bool, int, int]:
    return one.path == one.entry.path, one.entry.modified_ns, one.entry.changed_ns or 0
