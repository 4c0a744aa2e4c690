"""The status as text for 80 columns, and as JSON."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from operator import attrgetter

import click

from stampsync.config import Choice
from stampsync.plugin import counted, printable, to_json
from stampsync.query.expected import GAPS, STATES, Day, State
from stampsync.query.status import FeedStatus
from stampsync.report import status_words as words
from stampsync.report.remedies import Remedies
from stampsync.report.text import nearby
from stampsync.rules.calendars import Every
from stampsync.rules.sizes import tell_size

WIDTH = 80
_COLOURS: dict[State, str] = {"missing": "red", "rejected": "magenta", "unknown": "magenta", "late": "yellow"}
_MOST_ROWS, _MOST_DAYS, _MOST_OF_A_KIND, _WIDEST_LABEL = 20, 6, 5, 34
_DETAIL = " " * 15


class StatusText:
    def __init__(self, choice: Choice, *, verbose: bool, colour: bool) -> None:
        self._choice, self._verbose, self._colour = choice, verbose, colour
        self._marks = {state: self._styled(mark, _COLOURS.get(state)) for state, mark in words.MARKS.items()}

    def lines(self, statuses: Sequence[FeedStatus]) -> Iterator[str]:
        statuses = words.worst_feeds_first(statuses)
        shows_all = self._verbose or len(statuses) == 1 or self._choice.feeds
        shown = [status for status in statuses if shows_all or status.troubles]
        yield from self._attention(statuses)
        for status in shown:
            yield from self._feed(status)
        if states := {state for status in shown for state in status.counts}:
            legend = (f"{self._marks[state]} {state.replace('_', ' ')}" for state in STATES if state in states)
            yield "  ".join(legend)
        if folded := statuses[len(shown) :]:
            yield from [""] * bool(states)
            yield f"{counted(len(folded), 'healthy feed')}; --feed NAME or -v shows more"
            for status in folded:
                yield from _wrapped(f"{printable(status.feed.name)}: {words.headline(status)}", "  ", "    ")

    def _styled(self, text: str, colour: str | None) -> str:
        return click.style(text, fg=colour, bold=True) if self._colour and colour else text

    def _attention(self, statuses: Sequence[FeedStatus]) -> Iterator[str]:
        troubled = [status for status in statuses if status.troubles]
        yield self._styled(words.verdict(statuses), "red" if troubled else None)
        for status in troubled:
            yield from _wrapped(f"{printable(status.feed.name)}: {words.tell_troubles(status)}", "  ", "    ")
        yield ""

    def _feed(self, status: FeedStatus) -> Iterator[str]:
        feed, remedies = status.feed, Remedies(status.feed, self._choice)
        yield from _wrapped(f"{printable(feed.name)}: {words.headline(status)}", "")
        yield from _wrapped(f"{nearby(feed.source.location)} -> {nearby(feed.destination.location)}", "  ")
        yield ""
        if status.labels:
            yield from self._grids(status)
            yield from self._days(status, remedies)
        else:
            yield from self._volumes(status)
        if status.last_date and status.last_date < str(status.days[0].date):
            yield f"  the last date with files is earlier: see --date {status.last_date}"
        yield ""
        if status.stuck:
            yield from self._stuck(status, remedies)
            yield ""

    def _grids(self, status: FeedStatus) -> Iterator[str]:
        order = status.worst_first()
        shown, rest = (order, []) if self._verbose else (order[:_MOST_ROWS], order[_MOST_ROWS:])
        labels = [printable(status.labels[place]) for place in shown]
        width = max((len(label) for label in labels if len(label) <= _WIDEST_LABEL), default=4)
        across = (WIDTH - 4 - width) // 3
        for start in range(0, len(status.days), across):
            days = status.days[start : start + across]
            above, numbers = _headings(days, status.feed.calendar.every)
            yield f"  {'':{width}} {above}".rstrip()
            yield f"  {'':{width}}{''.join(f'{number:3}' for number in numbers)}"
            for place, label in zip(shown, labels, strict=True):
                marks = "".join(f"  {self._marks[day.states[place]]}" for day in days)
                if len(label) > width:  # Cut short, it could look like another.
                    yield from _wrapped(label, "  ")
                yield f"  {label if len(label) <= width else '':{width}}{marks}"
            yield ""
        if rest:
            with_gaps = sum(any(day.states[place] in GAPS for day in status.days) for place in rest)
            yield f"  and {len(rest):,} more, {with_gaps or 'none'} with gaps; -v shows them all"
            yield ""

    def _days(self, status: FeedStatus, remedies: Remedies) -> Iterator[str]:
        days, most = words.days_to_tell(status), None if self._verbose else words.MOST_NAMES
        for day in days if self._verbose else days[:_MOST_DAYS]:
            yield from _wrapped(words.tell_day(status, day, most), f"  {day.date}   ")
            advice = words.advise(status, day, remedies, most)
            for note in advice.notes:
                yield from _wrapped(note, _DETAIL)
            yield from _unwrapped(advice.commands)
        if len(days) > _MOST_DAYS and not self._verbose:
            yield f"  and {counted(len(days) - _MOST_DAYS, 'earlier date')} with gaps; -v shows them all"

    def _volumes(self, status: FeedStatus) -> Iterator[str]:
        if not any(day.files for day in status.days):
            first, last = status.days[0].date, status.days[-1].date
            yield f"  nothing for {first}{f' to {last}' * (last != first)}"
            return
        for day in reversed(status.days):
            size = f"{tell_size(day.size):>10}" if day.files else ""
            yield f"  {day.date} {counted(day.files, 'file') if day.files else 'nothing':>16}{size}"

    def _stuck(self, status: FeedStatus, remedies: Remedies) -> Iterator[str]:
        for kind, group in groupby(status.stuck, attrgetter("kind")):
            some = list(group)
            for one in some if self._verbose else some[:_MOST_OF_A_KIND]:
                yield from _wrapped(words.tell_subject(status, one), f"  {kind:13}")
                yield from _wrapped(words.tell_stuck(status, one), _DETAIL)
                yield from _unwrapped(remedies.for_stuck(one))
            if len(some) > _MOST_OF_A_KIND and not self._verbose:
                yield f"  {kind:13}and {len(some) - _MOST_OF_A_KIND:,} more; -v shows them all"


def status_as_json(statuses: Sequence[FeedStatus]) -> Iterator[bytes]:
    totals: Counter[State] = Counter()
    for status in statuses:
        feed, local = status.feed, status.feed.calendar.local
        roster = status.expected.roster
        hours = [{"hour": roster.hour(key)} if roster.is_hourly else {} for key in status.expected.keys]
        fields = list(map(roster.named, status.expected.keys))
        for day in status.days:
            where = {"feed": feed.name, "date": day.date}
            counts = _all_states(day.counts)
            deadline = local(day.deadline) if day.states else None
            yield to_json(
                {"event": "day", **where, "deadline": deadline, "files": day.files, "size": day.size, **counts}
            )
            for place, (state, time) in enumerate(zip(day.states, day.times, strict=True)):
                how = {"state": state, "time": time and local(time), "reason": day.reasons.get(place)}
                yield to_json({"event": "expected", **where, **hours[place], "fields": fields[place], **how})
        for one in status.stuck:
            what = {"kind": one.kind, "subject": one.subject, "reason": one.reason, "nearest": one.nearest}
            since = local(one.since) if one.since else None
            yield to_json({"event": "stuck", "feed": feed.name, "date": one.date, **what, "since": since})
        totals.update(status.counts)
    stuck = sum(one.kind != "note" for status in statuses for one in status.stuck)
    yield to_json({"event": "summary", **_all_states(totals), "stuck": stuck})


def _all_states(counts: Mapping[State, int]) -> dict[str, int]:
    return {state: counts.get(state, 0) for state in STATES}


def _wrapped(text: str, lead: str, indent: str = "") -> list[str]:
    indent = indent or " " * max(len(lead), 2)
    return textwrap.wrap(text, WIDTH, initial_indent=lead, subsequent_indent=indent, break_on_hyphens=False)


def _unwrapped(commands: list[str]) -> list[str]:
    """A command that was broken over two lines would run as two."""
    return [_DETAIL + command for command in commands]


def _headings(days: Sequence[Day], every: Every) -> tuple[str, list[int]]:
    if every != "month":
        return _months(days), [day.date.day for day in days]
    years = Counter(day.date.year for day in days)
    above = "".join((str(year) if count > 1 else f"{year % 100:02}").ljust(3 * count) for year, count in years.items())
    return above, [day.date.month for day in days]


def _months(days: Sequence[Day]) -> str:
    """Name each month above its first column, as fully as there is room for."""
    line = ""
    for _, group in groupby(days, lambda day: day.date.month):
        some = list(group)
        form = "%b %Y" if len(some) > 2 else "%b" if len(some) == 2 or some[-1] is days[-1] else " "
        line += format(some[0].date, form).ljust(3 * len(some))
    return line
