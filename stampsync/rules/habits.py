"""What one entry usually sends, and whether a file departs from that. `docs/expected.md` gives the method."""

import datetime as dt
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from stampsync.rules.calendars import WEEKDAYS, Every
from stampsync.rules.sizes import tell_range, tell_size

_FAR = 3
"""A size is far from the usual one if it is under a third of it, or over three times it."""
_SPREADS = 4
_LEAST_BYTES = 64
_LEAST_ALIKE = 3
_NEW_LEVEL_AFTER = 3


class Rhythm(NamedTuple):
    """Periods are numbered, and those that are `cycle` apart are alike: the same weekday, or the same hour."""

    every: Every
    cycle: int
    least: int
    """Earlier files that it takes to judge one."""
    kept: int

    def number(self, date: dt.date, hour: int = 0) -> int:
        day = date.toordinal() - 1  # Day 0 is a Monday.
        if self.every == "month":
            return 12 * date.year + date.month
        return day // 7 if self.every == "week" else 24 * day + hour if self.every == "hour" else day

    def tell_alike(self, period: int) -> str:
        if self.every == "hour":
            return f"files of {period % 24:02}:00"
        return f"{WEEKDAYS[period % 7].title()}s" if self.every == "day" else "files"


RHYTHMS = {
    rhythm.every: rhythm
    for rhythm in (
        Rhythm("hour", 24, 24, 168),
        Rhythm("day", 7, 7, 28),
        Rhythm("week", 1, 7, 28),
        Rhythm("month", 1, 7, 28),
    )
}


class Habit(Struct, array_like=True, gc=False):
    """An entry's latest periods, oldest first, with the last file of each. The order of the fields is stored."""

    periods: list[int] = []
    sizes: list[int] = []
    sums: list[int] = []
    """The last 32 bits of each checksum, or 0 if it is not known."""
    last_second_file: int = 0
    """The latest period that had more than one."""

    def learn(self, rhythm: Rhythm, period: int, size: int, checksum: int, *, is_second: bool) -> None:
        periods = self.periods
        place = bisect_left(periods, period)
        if place < len(periods) and periods[place] == period:
            self.sizes[place], self.sums[place] = size, checksum
            self.last_second_file = max(self.last_second_file, period if is_second else 0)
            return
        periods.insert(place, period)
        self.sizes.insert(place, size)
        self.sums.insert(place, checksum)
        if len(periods) > rhythm.kept:
            del periods[0], self.sizes[0], self.sums[0]

    def has(self, period: int, size: int, checksum: int) -> bool:
        return (period, size, checksum) in zip(self.periods, self.sizes, self.sums, strict=True)

    def always_has_one(self, rhythm: Rhythm, period: int) -> bool:
        return bisect_left(self.periods, period) >= rhythm.least and self.last_second_file < self.periods[0]

    def judge(self, rhythm: Rhythm, period: int, size: int, checksum: int) -> str | None:
        """Say how a file's size or bytes depart from those of the periods before it."""
        if (count := bisect_left(self.periods, period)) < rhythm.least:
            return None
        sizes = self.sizes[:count]
        if checksum and (size, checksum) == (sizes[-1], self.sums[count - 1]):
            return self._repeat(rhythm, period, count)
        if max(sizes) <= _FAR * size and size <= _FAR * min(sizes):  # Nearly every file ends here.
            return None
        return _far_size(rhythm, self.periods[:count], sizes, period, size)

    def _repeat(self, rhythm: Rhythm, period: int, count: int) -> str | None:
        repeated = {self.periods[at]: 0 != self.sums[at] == self.sums[at - 1] for at in range(1, count)}
        alike = [was for its, was in repeated.items() if (period - its) % rhythm.cycle == 0]
        times = sum(repeated.values())
        if 4 * times >= len(repeated) or 2 * sum(alike) > len(alike):
            return None
        return (
            f"it has the same bytes as the previous {rhythm.every}'s file ({tell_size(self.sizes[count - 1])}); "
            f"{times or 'none'} of its last {count} files did that"
        )


def _far_size(rhythm: Rhythm, periods: Sequence[int], sizes: Sequence[int], period: int, size: int) -> str | None:
    groups: dict[int, list[int]] = {}
    for its, its_size in zip(periods, sizes, strict=True):
        groups.setdefault(its % rhythm.cycle, []).append(its_size)
    alike = groups.get(period % rhythm.cycle, [])
    if len(alike) >= _LEAST_ALIKE:
        usual = {day: _median(some) for day, some in groups.items()}
        ratios = [max(one, 1) / usual[its % rhythm.cycle] for its, one in zip(periods, sizes, strict=True)]
        low = high = usual[period % rhythm.cycle]
        spread = sorted(max(ratio, 1 / ratio) for ratio in ratios)[3 * len(ratios) // 4]
        factor = max(_FAR, spread**_SPREADS)
        if all(ratio / 2 <= size / low <= 2 * ratio for ratio in ratios[-_NEW_LEVEL_AFTER:]):
            return None
    else:
        # Once each day has come twice, one earlier bad file need not widen the range.
        ordered, trim = sorted(sizes), int(len(sizes) >= 2 * rhythm.least)
        low, high, factor = min([ordered[trim], *alike[1:]]), max([ordered[-1 - trim], *alike[1:]]), _FAR
    if min(low / factor, low - _LEAST_BYTES) <= size <= max(high * factor, high + _LEAST_BYTES):
        return None
    if min(sizes) / 2 > size or size > 2 * max(sizes):
        return f"{tell_size(size)}; its last {len(sizes)} files had {tell_range(min(sizes), max(sizes))}"
    if len(alike) < _LEAST_ALIKE:
        return f"{tell_size(size)}; most of its last {len(sizes)} files had {tell_range(low, high)}"
    return f"{tell_size(size)}; the median of its last {len(alike)} {rhythm.tell_alike(period)} was {tell_size(low)}"


def _median(sizes: Sequence[int]) -> float:
    ordered = sorted(sizes)
    return max((ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2, 1)
