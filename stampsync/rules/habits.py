"""What one entry usually sends, and whether a file departs from that. `docs/expected.md` gives the method."""

import datetime as dt
from collections.abc import Mapping, Sequence
from itertools import pairwise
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
    """Earlier periods that are looked at."""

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


class Sent(Struct, array_like=True, gc=False):
    """An entry's last file of a period. The order of the fields is a stored format."""

    size: int
    checksum: int
    """Its last 32 bits, or 0 if it is not known."""
    is_second: bool = False

    def repeats(self, other: "Sent") -> bool:
        return self.checksum == other.checksum != 0 and self.size == other.size


def is_plainly_ordinary(sent: Sent, previous: Sent | None, alike: Sent | None, alike_before: Sent | None) -> bool:
    """Tell from three of an entry's files that the rest need not be read. This settles nearly every file."""
    if not (previous and alike and alike_before):
        return not (previous or alike or alike_before)
    size = sent.size
    is_near = alike.size <= 2 * size <= 4 * alike.size and alike_before.size <= 2 * size <= 4 * alike_before.size
    return is_near and sent.checksum != previous.checksum


def always_has_one(rhythm: Rhythm, history: Mapping[int, Sent]) -> bool:
    return len(history) >= rhythm.least and not any(sent.is_second for sent in history.values())


def departure(rhythm: Rhythm, history: Mapping[int, Sent], period: int, sent: Sent) -> str | None:
    """Say how a file's size or bytes depart from its entry's `history`, which is by period, oldest first."""
    if len(history) < rhythm.least:
        return None
    if sent.repeats(history[max(history)]):
        return _repeat(rhythm, history, period, sent.size)
    return _far_size(rhythm, list(history), [one.size for one in history.values()], period, sent.size)


def _repeat(rhythm: Rhythm, history: Mapping[int, Sent], period: int, size: int) -> str | None:
    repeated = {later: history[later].repeats(history[earlier]) for earlier, later in pairwise(history)}
    alike = [was for its, was in repeated.items() if (period - its) % rhythm.cycle == 0]
    times = sum(repeated.values())
    if 4 * times >= len(repeated) or (alike and 4 * sum(alike) >= 3 * len(alike)):
        return None
    return (
        f"it has the same bytes as the previous {rhythm.every}'s file ({tell_size(size)}); "
        f"{times or 'none'} of its last {len(history)} files did that"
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
