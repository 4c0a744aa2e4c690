"""Whether a file looks wrong for its sender. A run, a dry run and `on_unusual = "reject"` all ask here."""

import contextlib
import datetime as dt
from bisect import bisect_left, insort
from collections.abc import Mapping, Sequence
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
from stampsync.rules.habits import RHYTHMS, Rhythm, Sent, always_has_one, departure, is_plainly_ordinary
from stampsync.rules.patterns import HOUR, folded

_FAR_AHEAD_DAYS = 31
_MOST_ENTRIES = 50_000
"""That one period remembers."""
_MOST_IN_MEMORY = 1_000_000
_number = lru_cache(maxsize=1024)(Rhythm.number)
_date_of = lru_cache(maxsize=1024)(dt.date.fromisoformat)


class Sample(Struct, gc=False):
    """What is judged of one file."""

    entry: str
    period: int
    date: dt.date
    fields: str
    sent: Sent
    name: str
    is_correction: bool


class Judge:
    """For one pass, and one thread at a time. It learns from each file that it lets by, and `save` keeps that."""

    def __init__(self, run: Run, feed: Feed) -> None:
        self._run, self._feed, self._catalog = run, feed, run.catalog(feed)
        self._rhythm, self._is_hourly = RHYTHMS[feed.calendar.every], feed.calendar.every == "hour"
        self._today, self._roster = feed.calendar.today(run.clock()), feed.roster
        self._latest = feed.calendar.last_day(self._today + dt.timedelta(days=_FAR_AHEAD_DAYS))
        self._habits = run.ledger.rosters.habits
        self._periods: list[int] | None = None
        self._sent: dict[int, dict[str, Sent]] = {}
        self._earlier: dict[int, list[dict[str, Sent]]] = {}
        self._recorded: dict[dt.date, dict[str, list[File]]] = {}
        self._passed: dict[int, dict[str, Sample]] = {}
        """By period and entry, what is not saved yet."""

    def of_arrivals(self, arrivals: Sequence[Arrival]) -> dict[str, str]:
        """Give the reason for each unusual one, by its path in the archive. Ask before they are recorded."""
        delivered = [one for one in arrivals if one.outcome == "delivered"]
        samples, reasons = map(self._sample_of, delivered), {}
        for arrival, sample in sorted(zip(delivered, samples, strict=True), key=lambda pair: pair[1].period):
            if arrival.taken_from is None and (reason := self.reason(sample)):  # A person vouches for what they move.
                reasons[arrival.path] = reason
            self.learn(sample)
        return reasons

    def foresee(self, arrival: Arrival, entry: Entry) -> dict[str, str]:
        """As `of_arrivals`, for one that a dry run has imagined, and may not have read."""
        if arrival.outcome == "delivered" and not arrival.checksum:
            with contextlib.suppress(StampsyncError, OSError):  # The real run reports a file that cannot be read.
                arrival = replace(arrival, checksum=self.checksum_if_needed(self._sample_of(arrival), entry))
        return self.of_arrivals([arrival])

    def save(self) -> None:
        for period, samples in self._passed.items():
            self._habits.add(self._feed.name, period, {entry: one.sent for entry, one in samples.items()})
        self._passed, self._recorded = {}, {}
        if sum(map(len, self._sent.values())) > _MOST_IN_MEMORY:
            self._sent, self._earlier = {}, {}

    def sample(self, path: str, date: dt.date, fields: Mapping[str, str], size: int) -> Sample:
        """Describe a file that has not been named or read yet."""
        return self._sample(path, date, pack_fields(fields), size, "", "", False)

    def checksum_if_needed(self, sample: Sample, entry: Entry, *, has_twin: bool = False) -> str:
        """Only a file with the size of another can have its bytes, so nearly none has to be read."""
        source, own = self._feed.source, self._of(sample.period).get(sample.entry)
        sizes = [one.size for one in (*self._history(sample).values(), own) if one]
        if not (has_twin or sample.sent.size in sizes) or source.removes_what_is_read:
            return ""
        return checksum_of(source.read(entry.path), self._feed.checksum)

    def reason(self, sample: Sample) -> str | None:
        if self._roster and self._roster.fields and (reason := self._off_roster(sample)):
            return reason
        if sample.date > self._latest:
            return f"its date, {sample.date}, is {(sample.date - self._today).days:,} days in the future"
        entry, sent = sample.entry, sample.sent
        if own := self._of(sample.period).get(entry):
            if sent.repeats(own):  # It has passed before, or was released.
                return None
            if always_has_one(self._rhythm, history := self._history(sample)) and (first := self._first_file(sample)):
                return f"it is a second file, after {first}; its last {len(history)} {self._rhythm.every}s had one each"
        previous, alike, alike_before = self._earlier.get(sample.period) or self._nearest_periods(sample.period)
        if is_plainly_ordinary(sent, previous.get(entry), alike.get(entry), alike_before.get(entry)):
            return None
        return departure(self._rhythm, self._history(sample), sample.period, sent)

    def learn(self, sample: Sample) -> None:
        entries, periods = self._of(sample.period), self._known_periods()
        if own := entries.get(sample.entry):
            is_second = own.is_second or not (sample.is_correction or sample.sent.repeats(own))
            sample = replace(sample, sent=replace(sample.sent, is_second=is_second))
        elif len(entries) >= _MOST_ENTRIES:
            return
        elif not entries:
            insort(periods, sample.period)
            self._earlier.clear()
        entries[sample.entry] = sample.sent
        self._passed.setdefault(sample.period, {})[sample.entry] = sample

    def _of(self, period: int) -> dict[str, Sent]:
        if period not in self._sent:
            is_known = period in self._known_periods()
            self._sent.setdefault(period, self._habits.of(self._feed.name, period) if is_known else {})
        return self._sent[period]

    def _before(self, period: int) -> list[int]:
        """List the latest periods before one in which any file came."""
        count = bisect_left(periods := self._known_periods(), period)
        return periods[max(count - self._rhythm.kept, 0) : count]

    def _nearest_periods(self, period: int) -> list[dict[str, Sent]]:
        cycle, previous = self._rhythm.cycle, max(self._before(period), default=period - 1)
        self._earlier[period] = [self._of(one) for one in (previous, period - cycle, period - 2 * cycle)]
        return self._earlier[period]

    def _history(self, sample: Sample) -> dict[int, Sent]:
        return {one: sent for one in self._before(sample.period) if (sent := self._of(one).get(sample.entry))}

    def _sample_of(self, one: Arrival) -> Sample:
        corrects = one.version > 1 and bool(one.grew_from or not self._feed.same_file.adds)
        return self._sample(
            one.source, _date_of(one.date), one.fields, one.size, one.checksum, one.name or "", corrects
        )

    def _sample(
        self, path: str, date: dt.date, fields: str, size: int, checksum: str, name: str, corrects: bool
    ) -> Sample:
        values, hour = fields, 0
        if self._is_hourly:
            unpacked = unpack_fields(fields)
            hour, values = int(unpacked.pop(HOUR, 0)), pack_fields(unpacked)
        if not values:
            for pattern in self._feed.selection.include:
                path = pattern.without_date(path)
            values = without_dates(path)
        entry = values.lower() if values.isascii() else folded(valid_unicode(values))
        period = _number(self._rhythm, date, hour)
        return Sample(entry, period, date, fields, Sent(size, short_sum(checksum)), name, corrects)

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
        if sample.is_correction:
            return None
        same_file, dates = self._feed.same_file, self._feed.calendar.days_of(sample.date)
        others = [self._sample_of(file.current) for date in dates for file in self._files_of(date, sample.entry)]
        own = sample.date, same_file.key(sample.name, unpack_fields(sample.fields))
        for other in (*others, *filter(None, [self._passed.get(sample.period, {}).get(sample.entry)])):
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

    def _known_periods(self) -> list[int]:
        if self._periods is None:
            self._periods = self._habits.periods(self._feed.name)
            if not self._periods:
                self._learn_from_ledger()
        return self._periods

    def _learn_from_ledger(self) -> None:
        """A ledger from an earlier release, or one that has adopted an archive, has files and no histories."""
        dates = sorted(self._run.ledger.history.dates(self._catalog.routes))
        for date in dates[-(7 if self._is_hourly else self._rhythm.kept) :]:
            for file in self._catalog.recorded(date):
                self.learn(self._sample_of(file.current))

    @cached_property
    def _expected(self) -> Expected:
        return Expected(self._run.ledger, self._feed, self._run.clock())


def short_sum(checksum: str) -> int:
    return int(checksum[-8:], 16) if checksum else 0
