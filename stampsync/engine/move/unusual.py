"""Whether a file looks wrong for its sender. A run, a dry run and `on_unusual = "reject"` all ask here."""

import contextlib
import datetime as dt
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache

from msgspec import Struct
from msgspec.structs import replace

from stampsync.catalog import File
from stampsync.catalog.expected import Expected
from stampsync.config import Feed
from stampsync.engine.context import Run
from stampsync.ledger.arrivals import Arrival, pack_fields, unpack_fields
from stampsync.plugin import Entry, StampsyncError, checksum_of
from stampsync.plugin.text import valid_unicode
from stampsync.rules.dates import without_dates
from stampsync.rules.habits import RHYTHMS, Habit
from stampsync.rules.patterns import HOUR, folded

_FAR_AHEAD_DAYS = 31
_date_of = lru_cache(maxsize=1024)(dt.date.fromisoformat)


class Sample(Struct, gc=False):
    """What is judged of one file."""

    entry: str
    period: int
    date: dt.date
    fields: str
    size: int
    checksum: int
    name: str
    may_be_second: bool
    """It is no later version of its name."""


class Judge:
    """It learns from each file that it lets pass, and `save` keeps that. One thread at a time may use it."""

    def __init__(self, run: Run, feed: Feed) -> None:
        self._run, self._feed, self._catalog = run, feed, run.catalog(feed)
        self._rhythm, self._is_hourly = RHYTHMS[feed.calendar.every], feed.calendar.every == "hour"
        self._today, self._roster = feed.calendar.today(run.clock()), feed.roster
        self._latest = feed.calendar.last_day(self._today + dt.timedelta(days=_FAR_AHEAD_DAYS))
        self._habits: dict[str, Habit] = {}
        self._recorded: dict[dt.date, dict[str, list[File]]] = {}
        self._passed: dict[tuple[str, int], Sample] = {}

    def of_arrivals(self, arrivals: Sequence[Arrival]) -> dict[str, str]:
        """Give the reason for each unusual one, by its path in the archive. Ask before they are recorded."""
        delivered = [one for one in arrivals if one.outcome == "delivered"]
        if not (samples := list(map(self._sample_of, delivered))):
            return {}
        self.load(sample.entry for sample in samples)
        reasons = {}
        for arrival, sample in sorted(zip(delivered, samples, strict=True), key=lambda pair: pair[1].period):
            if arrival.taken_from is None and (reason := self.reason(sample)):  # A person vouches for what they move.
                reasons[arrival.path] = reason
            self.learn(sample)
        return reasons

    def foresee(self, arrival: Arrival, entry: Entry) -> dict[str, str]:
        """As `of_arrivals`, for one that a dry run has imagined, and may not have read."""
        if arrival.outcome == "delivered" and not arrival.checksum:
            self.load([(sample := self._sample_of(arrival)).entry])
            with contextlib.suppress(StampsyncError, OSError):  # The real run reports a file that cannot be read.
                arrival = replace(arrival, checksum=self.checksum_if_needed(sample, entry))
        return self.of_arrivals([arrival])

    def save(self) -> None:
        self._run.ledger.rosters.habits.save(self._feed.name, self._habits)

    def sample(self, path: str, date: dt.date, fields: Mapping[str, str], size: int) -> Sample:
        """Describe a file that has not been named or read yet."""
        return self._sample(path, date, pack_fields(fields), size, "", "", True)

    def load(self, entries: Iterable[str]) -> None:
        """Read these entries' histories, all at once."""
        if not self._habits and not self._run.ledger.rosters.habits.has_any(self._feed.name):
            self._learn_from_ledger()
        wanted = [entry for entry in entries if entry not in self._habits]
        self._habits |= self._run.ledger.rosters.habits.of(self._feed.name, wanted)

    def checksum_if_needed(self, sample: Sample, entry: Entry, *, has_twin: bool = False) -> str:
        """Only a file with the size of another can have its bytes, so nearly none has to be read."""
        habit, source = self._habits.get(sample.entry), self._feed.source
        if not (has_twin or (habit and sample.size in habit.sizes)) or source.removes_what_is_read:
            return ""
        return checksum_of(source.read(entry.path), self._feed.checksum)

    def reason(self, sample: Sample) -> str | None:
        if self._roster and self._roster.fields and (reason := self._off_roster(sample)):
            return reason
        if sample.date > self._latest:
            return f"its date, {sample.date}, is {(sample.date - self._today).days:,} days in the future"
        if (habit := self._habits.get(sample.entry)) is None:
            return None
        if sample.period in habit.periods:
            if habit.has(sample.period, sample.size, sample.checksum):
                return None
            if habit.always_has_one(self._rhythm, sample.period) and (first := self._first_file(sample)):
                earlier = habit.periods.index(sample.period)
                return f"it is a second file, after {first}; its last {earlier} {self._rhythm.every}s had one each"
        return habit.judge(self._rhythm, sample.period, sample.size, sample.checksum)

    def learn(self, sample: Sample) -> None:
        self._passed[sample.entry, sample.period] = sample
        if (habit := self._habits.get(sample.entry)) is None:
            self._habits[sample.entry] = Habit([sample.period], [sample.size], [sample.checksum])
        else:
            habit.learn(self._rhythm, sample.period, sample.size, sample.checksum, is_second=sample.may_be_second)

    def _sample_of(self, one: Arrival) -> Sample:
        is_new = one.version == 1 or (self._feed.same_file.adds and not one.grew_from)
        return self._sample(one.source, _date_of(one.date), one.fields, one.size, one.checksum, one.name or "", is_new)

    def _sample(self, path: str, date: dt.date, fields: str, size: int, checksum: str, name: str, new: bool) -> Sample:
        values, hour = fields, 0
        if self._is_hourly:
            unpacked = unpack_fields(fields)
            hour, values = int(unpacked.pop(HOUR, 0)), pack_fields(unpacked)
        if not values:
            for pattern in self._feed.selection.include:
                path = pattern.without_date(path)
            values = without_dates(path)
        entry = values.lower() if values.isascii() else folded(valid_unicode(values))
        return Sample(entry, self._rhythm.number(date, hour), date, fields, size, short_sum(checksum), name, new)

    def _off_roster(self, sample: Sample) -> str | None:
        expected, fields, calendar = self._expected, unpack_fields(sample.fields), self._feed.calendar
        period = calendar.first_day(sample.date), calendar.last_day(sample.date)
        if expected.current.expects(fields, *period) or expected.problem:
            return None
        if expected.roster(sample.date).expects(fields, *period):  # A late file from a store that has left since.
            return None
        who = ", ".join(f"{field} {fields.get(field)}" for field in expected.current.fields)
        return f"{who} is not on the roster for {sample.date}"

    def _first_file(self, sample: Sample) -> str | None:
        """The history cannot tell a second file from a correction, or from one that follows a withdrawal."""
        if not sample.may_be_second:
            return None
        same_file, dates = self._feed.same_file, self._feed.calendar.days_of(sample.date)
        others = [self._sample_of(file.current) for date in dates for file in self._files_of(date, sample.entry)]
        own = sample.date, same_file.key(sample.name, unpack_fields(sample.fields))
        for other in (*others, *filter(None, [self._passed.get((sample.entry, sample.period))])):
            is_other = same_file.adds or (other.date, same_file.key(other.name, unpack_fields(other.fields))) != own
            if is_other and other.period == sample.period:
                return other.name.rpartition("/")[2]
        return None

    def _files_of(self, date: dt.date, entry: str) -> list[File]:
        if date not in self._recorded:
            by_entry = self._recorded.setdefault(date, {})
            for file in self._catalog.recorded(date):
                by_entry.setdefault(self._sample_of(file.current).entry, []).append(file)
        return self._recorded[date].get(entry, [])

    def _learn_from_ledger(self) -> None:
        """A ledger from an earlier release, or one that has adopted an archive, has files and no histories."""
        dates = sorted(self._run.ledger.history.dates(self._catalog.routes))
        for date in dates[-(7 if self._is_hourly else 2 * self._rhythm.kept) :]:
            for file in self._catalog.recorded(date):
                self.learn(self._sample_of(file.current))
        self._passed.clear()

    @cached_property
    def _expected(self) -> Expected:
        return Expected(self._run.ledger, self._feed, self._run.clock())


def short_sum(checksum: str) -> int:
    return int(checksum[-8:], 16) if checksum else 0
