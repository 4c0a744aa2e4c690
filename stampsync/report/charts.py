"""Where the marks of the page's charts go. `page.html` draws them, in boxes of WIDTH by HEIGHT."""

import math
from collections.abc import Sequence

from msgspec import Struct

from stampsync.query.expected import Day
from stampsync.rules.sizes import tell_size

WIDTH, HEIGHT = 360, 190
LEFT, TOP, BOTTOM = 52, 10, 166
_FARTHEST_HOURS = 48
"""An arrival further from its deadline is drawn at the edge, or it would flatten all the rest."""


class Chart(Struct):
    levels: list[tuple[float, str]]
    """The height and label of each grid line."""
    dates: list[tuple[float, str]]
    paths: dict[str, str]
    """SVG path data, by style."""


def arrivals_chart(days: Sequence[Day], zero_label: str) -> Chart | None:
    """A mark for each arrival, by its distance from the deadline. Marks that would coincide are drawn once."""
    marks = {
        (column, state, round(max(-_FARTHEST_HOURS, min(_FARTHEST_HOURS, (time - day.deadline_of(place)) / 3600)), 1))
        for column, day in enumerate(days)
        for place, (state, time) in enumerate(zip(day.states, day.times, strict=True))
        if time is not None
    }
    if not marks:
        return None
    earliest, latest = min(-1, *(hours for _, _, hours in marks)), max(1, *(hours for _, _, hours in marks))
    step = next(step for step in (1, 2, 3, 6, 12, 24) if (latest - earliest) / step <= 5)
    low, high = math.floor(earliest / step) * step, math.ceil(latest / step) * step

    def height(hours: float) -> int:
        return round(BOTTOM - (BOTTOM - TOP) * (hours - low) / (high - low))

    def label(hours: int) -> str:
        return f"{hours:+} h{'+' * (abs(hours) == _FARTHEST_HOURS)}" if hours else zero_label

    spots = sorted({(state, _middle(column, len(days)), height(hours) // 2 * 2) for column, state, hours in marks})
    paths = {
        "deadline": f"M{LEFT} {height(0)}H{WIDTH}",
        "on_time": "".join(f"M{x:g} {y}h0" for state, x, y in spots if state == "on_time"),
        "late": "".join(f"M{x:g} {y - 4}l4 7h-8z" for state, x, y in spots if state == "late"),
    }
    return Chart([(height(hours), label(hours)) for hours in range(low, high + 1, step)], _dates(days), paths)


def volume_chart(days: Sequence[Day]) -> Chart | None:
    if not (most := max(day.size for day in days)):
        return None
    power = 10 ** math.floor(math.log10(most))
    top = next(power * multiple for multiple in (1, 2, 3, 4, 6, 8, 10) if power * multiple >= most)
    width = min(24, 0.75 * (WIDTH - LEFT) / len(days))
    bars = "".join(
        f"M{_middle(column, len(days)) - width / 2:.1f} {BOTTOM}v{-max(1, (BOTTOM - TOP) * day.size / top):.1f}"
        f"h{width:.2f}V{BOTTOM}z"
        for column, day in enumerate(days)
        if day.size
    )
    levels = [(BOTTOM - (BOTTOM - TOP) * share, tell_size(top * share)) for share in (0.0, 0.5, 1.0)]
    return Chart(levels, _dates(days), {"bars": bars})


def _middle(column: int, columns: int) -> float:
    return round(LEFT + (WIDTH - LEFT) * (column + 0.5) / columns, 1)


def _dates(days: Sequence[Day]) -> list[tuple[float, str]]:
    every = math.ceil(len(days) / 5)
    columns = range(len(days) - 1 - every // 3, -1, -every)
    return [(_middle(column, len(days)), f"{days[column].date:%b} {days[column].date.day}") for column in columns]
