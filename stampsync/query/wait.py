"""Waiting until some dates are complete."""

import datetime as dt
import threading
import time

from stampsync.config import Choice
from stampsync.query.context import Query
from stampsync.query.status import FeedStatus, gather

_FIRST_PAUSE, _LONGEST_PAUSE, _LOOK_SECONDS = 0.25, 15.0, 60.0


def wait_until_complete(
    choice: Choice, first: dt.date | str, last: dt.date | str | None, seconds: float, stop: threading.Event
) -> list[str]:
    """Give what is still lacking when time is up, which is nothing if the dates became complete."""
    give_up, pause, dates = time.monotonic() + seconds, _FIRST_PAUSE, None
    while True:
        with Query(choice) as query:
            dates = dates or query.dates(first, last)  # Or else "today" would move on at midnight.
            statuses = gather(query, dates, None, min(_LOOK_SECONDS, max(give_up - time.monotonic(), 5)))
            lacking = [f"{status.feed.name}: {one}" for status in statuses for one in _lacks(status)]
        if not lacking or (left := give_up - time.monotonic()) <= 0 or stop.wait(min(pause, left)):
            return lacking
        pause = min(1.5 * pause, _LONGEST_PAUSE)


def _lacks(status: FeedStatus) -> list[str]:
    lacks = [f"{one.subject}: {one.reason}" for one in status.stuck if status.holds_up(one)]
    for day in status.days:
        for state in ("missing", "rejected", "unknown", "pending"):
            if labels := [label for label, its in zip(status.labels, day.states, strict=True) if its == state]:
                more = f" and {len(labels) - 5:,} more" if len(labels) > 5 else ""
                lacks.append(f"{', '.join(labels[:5])}{more} {state} for {day.date}")
        if not status.feed.roster and not day.files and status.feed.calendar.expects_files(day.date):
            lacks.append(f"nothing has come for {day.date}")
    return lacks
