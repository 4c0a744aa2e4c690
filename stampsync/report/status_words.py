"""What the status says, in a terminal and on the page alike."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from stampsync.plugin import counted, printable
from stampsync.query.expected import GAPS, STATES, Day, State
from stampsync.query.status import FeedStatus
from stampsync.query.stuck import Stuck
from stampsync.report.console import tell_counts
from stampsync.report.remedies import Remedies
from stampsync.report.text import nearby, tell_time

MARKS: dict[State, str] = dict(zip(STATES, "MR?Lo.E-", strict=True))
MOST_NAMES = 5


class Advice(Struct):
    notes: list[str]
    commands: list[str]


def worst_feeds_first(statuses: Sequence[FeedStatus]) -> list[FeedStatus]:
    return sorted(statuses, key=lambda status: status.urgency, reverse=True)


def verdict(statuses: Sequence[FeedStatus]) -> str:
    if not (troubled := sum(bool(status.troubles) for status in statuses)):
        return "Nothing needs attention"
    return f"{troubled:,} of {counted(len(statuses), 'feed')} {'needs' if troubled == 1 else 'need'} attention"


def tell_troubles(status: FeedStatus) -> str:
    """Count what needs attention, and name the latest gap."""
    told = ", ".join(
        trouble if trouble == "unreachable" else f"{count:,} {trouble}" for trouble, count in status.troubles.items()
    )
    if (day := status.latest_gap) is None:
        return told
    state = next(iter(day.counts))
    return f"{told}; latest: {_names(status, day, state, 1)} {state} for {day.date}"


def tell_states(counts: Mapping[State, int]) -> str:
    return tell_counts({state.replace("_", " "): count for state, count in counts.items()})


def headline(status: FeedStatus) -> str:
    if not status.labels:
        told = f"{counted(sum(day.files for day in status.days), 'file')} delivered"
    elif list(status.counts) == ["day_off"]:
        told = "day off"
    else:
        told = tell_states({state: count for state, count in status.counts.items() if state != "day_off"})
    stuck = sum(one.kind not in ("note", "unreachable") for one in status.stuck)
    return "unreachable; " * ("unreachable" in status.troubles) + told + (f"; {stuck:,} stuck" if stuck else "")


def tell_day(status: FeedStatus, day: Day, most: int | None = MOST_NAMES) -> str:
    """Say how many came, and name the first few of those that are amiss."""
    counts = day.counts
    if list(counts) == ["day_off"]:
        return "day off"
    parts = [
        f"{counts.get('on_time', 0) + counts.get('late', 0):,} of {len(day.states) - counts.get('day_off', 0):,} came"
    ]
    for state, count in counts.items():
        if state == "pending":
            soonest = tell_time(status.feed.calendar, min(map(day.deadline_of, _places(day, state))))
            parts.append(f"{count:,} {'pending, the next ' * bool(day.deadlines)}due by {soonest}")
        elif state not in ("on_time", "day_off"):
            parts.append(f"{_names(status, day, state, most)} {state}")
    return "; ".join(parts)


def advise(status: FeedStatus, day: Day, remedies: Remedies, most: int | None = MOST_NAMES) -> Advice:
    """Explain the gaps that `tell_day` names, and give their commands."""
    named = [place for state in ("missing", "rejected") for place in list(_places(day, state))[:most]]
    notes = [printable(f"{status.labels[place]}: {day.reasons[place]}") for place in named if place in day.reasons]
    if list(day.counts) == ["missing"]:
        return Advice(notes, remedies.for_gaps(day, status.expected.keys, range(len(day.states))))
    return Advice(notes, remedies.for_gaps(day, status.expected.keys, named))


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


def _places(day: Day, state: str) -> Iterator[int]:
    return (place for place, its in enumerate(day.states) if its == state)


def _names(status: FeedStatus, day: Day, state: State, most: int | None) -> str:
    places = list(_places(day, state))
    names = [printable(status.labels[place]) for place in places[:most]]
    return ", ".join(names) + (f" and {len(places) - len(names):,} more" if len(places) > len(names) else "")
