"""The status as text for 80 columns, and as JSON."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from operator import attrgetter

import click

from stampsync.plugin import counted, printable, to_json
from stampsync.query.expected import STATES, Day, State
from stampsync.query.status import FeedStatus
from stampsync.query.stuck import Stuck
from stampsync.report.console import tell_counts
from stampsync.report.text import nearby, tell_size, tell_time

WIDTH = 80
MARKS: dict[State, str] = dict(zip(STATES, "MR?Lo.-", strict=True))
GAPS: tuple[State, ...] = ("missing", "rejected", "unknown")
_COLOURS: dict[State, str] = {"missing": "red", "rejected": "magenta", "unknown": "magenta", "late": "yellow"}
_MOST_ROWS, _MOST_DAYS, _MOST_NAMES, _MOST_OF_A_KIND, _WIDEST_LABEL = 20, 6, 5, 5, 34


def tell_states(counts: Mapping[State, int]) -> str:
    return tell_counts({state.replace("_", " "): count for state, count in counts.items()})


def headline(status: FeedStatus) -> str:
    if status.labels:
        told = tell_states({state: count for state, count in status.counts.items() if state != "day_off"})
    else:
        told = f"{counted(sum(day.files for day in status.days), 'file')} delivered"
    stuck = sum(one.kind != "note" for one in status.stuck)
    return ("day off" if list(status.counts) == ["day_off"] else told) + (f"; {stuck:,} stuck" if stuck else "")


def tell_day(status: FeedStatus, day: Day) -> str:
    """Say how many came, and name the first few of those that are amiss."""
    counts = day.counts
    if list(counts) == ["day_off"]:
        return "day off"
    parts = [f"{counts.get('on_time', 0) + counts.get('late', 0):,} of {len(day.states):,} came"]
    for state in (state for state in counts if state not in ("on_time", "day_off")):
        if state == "pending":
            parts.append(f"{counts[state]:,} due by {tell_time(status.feed.calendar, day.deadline)}")
            continue
        names = [printable(label) for label, its in zip(status.labels, day.states, strict=True) if its == state]
        more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
        parts.append(f"{', '.join(names[:_MOST_NAMES])}{more} {state}")
    return "; ".join(parts)


def days_to_tell(status: FeedStatus) -> list[Day]:
    """The latest two, and each with a gap; newest first."""
    newest_first = enumerate(reversed(status.days))
    return [day for age, day in newest_first if day.states and (age < 2 or any(gap in day.states for gap in GAPS))]


def tell_subject(status: FeedStatus, one: Stuck) -> str:
    """A file is named from its feed's source, which has been shown."""
    return nearby(one.subject.removeprefix(f"{status.feed.source.location}/"))


def tell_stuck(status: FeedStatus, one: Stuck) -> str:
    nearest = f"; the nearest expected name is {one.nearest}" if one.nearest else ""
    since = f" (since {tell_time(status.feed.calendar, one.since)})" if one.since else ""
    return printable(f"{one.reason}{nearest}{since}")


class StatusText:
    def __init__(self, *, verbose: bool, colour: bool) -> None:
        self._verbose = verbose
        self._marks = {
            state: click.style(mark, fg=_COLOURS[state], bold=True) if colour and state in _COLOURS else mark
            for state, mark in MARKS.items()
        }

    def lines(self, statuses: Sequence[FeedStatus]) -> Iterator[str]:
        for status in statuses:
            feed = status.feed
            yield from _wrapped(f"{printable(feed.name)}: {headline(status)}", "")
            yield from _wrapped(f"{nearby(feed.source.location)} -> {nearby(feed.destination.location)}", "  ")
            yield ""
            if status.labels:
                yield from self._grids(status)
                yield from self._days(status)
            else:
                yield from self._volumes(status)
            if status.last_date and status.last_date < str(status.days[0].date):
                yield f"  the last date with files is earlier: see --date {status.last_date}"
            yield ""
            if status.stuck:
                yield from self._stuck(status)
                yield ""
        if shown := {state for status in statuses for state in status.counts}:
            yield "  ".join(f"{self._marks[state]} {state.replace('_', ' ')}" for state in STATES if state in shown)

    def _grids(self, status: FeedStatus) -> Iterator[str]:
        order = status.worst_first()
        shown, rest = (order, []) if self._verbose else (order[:_MOST_ROWS], order[_MOST_ROWS:])
        labels = [_shortened(printable(status.labels[place])) for place in shown]
        width = max(map(len, labels))
        across = (WIDTH - 4 - width) // 3
        for start in range(0, len(status.days), across):
            days = status.days[start : start + across]
            yield f"  {'':{width}} {_months(days)}".rstrip()
            yield f"  {'':{width}}{''.join(f'{day.date.day:3}' for day in days)}"
            for place, label in zip(shown, labels, strict=True):
                yield f"  {label:{width}}{''.join(f'  {self._marks[day.states[place]]}' for day in days)}"
            yield ""
        if rest:
            with_gaps = sum(any(day.states[place] in GAPS for day in status.days) for place in rest)
            yield f"  and {len(rest):,} more, {with_gaps or 'none'} with gaps; -v shows them all"
            yield ""

    def _days(self, status: FeedStatus) -> Iterator[str]:
        days = days_to_tell(status)
        for day in days if self._verbose else days[:_MOST_DAYS]:
            yield from _wrapped(tell_day(status, day), f"  {day.date}   ")
        if len(days) > _MOST_DAYS and not self._verbose:
            yield f"  and {counted(len(days) - _MOST_DAYS, 'earlier date')} with gaps"

    def _volumes(self, status: FeedStatus) -> Iterator[str]:
        if not any(day.files for day in status.days):
            first, last = status.days[0].date, status.days[-1].date
            yield f"  nothing for {first}{f' to {last}' * (last != first)}"
            return
        for day in reversed(status.days):
            size = f"{tell_size(day.size):>10}" if day.files else ""
            yield f"  {day.date} {counted(day.files, 'file') if day.files else 'nothing':>16}{size}"

    def _stuck(self, status: FeedStatus) -> Iterator[str]:
        for kind, group in groupby(status.stuck, attrgetter("kind")):
            some = list(group)
            for one in some if self._verbose else some[:_MOST_OF_A_KIND]:
                yield from _wrapped(tell_subject(status, one), f"  {kind:13}")
                yield from _wrapped(tell_stuck(status, one), " " * 15)
            if len(some) > _MOST_OF_A_KIND and not self._verbose:
                yield f"  {kind:13}and {len(some) - _MOST_OF_A_KIND:,} more; -v shows them all"


def status_as_json(statuses: Sequence[FeedStatus]) -> Iterator[bytes]:
    totals: Counter[State] = Counter()
    for status in statuses:
        feed, local = status.feed, status.feed.calendar.local
        fields = [feed.roster.named(key) for key in status.expected.keys] if feed.roster else []
        for day in status.days:
            where = {"feed": feed.name, "date": day.date}
            counts = _all_states(day.counts)
            deadline = local(day.deadline) if day.states else None
            yield to_json(
                {"event": "day", **where, "deadline": deadline, "files": day.files, "size": day.size, **counts}
            )
            for place, (state, time) in enumerate(zip(day.states, day.times, strict=True)):
                how = {"state": state, "time": time and local(time), "reason": day.reasons.get(place)}
                yield to_json({"event": "expected", **where, "fields": fields[place], **how})
        for one in status.stuck:
            what = {"kind": one.kind, "subject": one.subject, "reason": one.reason, "nearest": one.nearest}
            since = local(one.since) if one.since else None
            yield to_json({"event": "stuck", "feed": feed.name, "date": one.date, **what, "since": since})
        totals.update(status.counts)
    stuck = sum(one.kind != "note" for status in statuses for one in status.stuck)
    yield to_json({"event": "summary", **_all_states(totals), "stuck": stuck})


def _all_states(counts: Mapping[State, int]) -> dict[str, int]:
    return {state: counts.get(state, 0) for state in STATES}


def _wrapped(text: str, lead: str) -> list[str]:
    indent = " " * max(len(lead), 2)
    return textwrap.wrap(text, WIDTH, initial_indent=lead, subsequent_indent=indent, break_on_hyphens=False)


def _shortened(label: str) -> str:
    half = (_WIDEST_LABEL - 2) // 2
    return label if len(label) <= _WIDEST_LABEL else f"{label[:half]}..{label[-half:]}"


def _months(days: Sequence[Day]) -> str:
    """Name each month above its first column, as fully as there is room for."""
    line = ""
    for _, group in groupby(days, lambda day: day.date.month):
        some = list(group)
        form = "%b %Y" if len(some) > 2 else "%b" if len(some) == 2 or some[-1] is days[-1] else " "
        line += format(some[0].date, form).ljust(3 * len(some))
    return line
