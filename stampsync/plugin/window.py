"""Keeping a few pieces of work under way, and no more results than that in memory."""

import collections
from collections.abc import Callable, Iterable, Iterator

from stampsync.plugin.storage import Result


def in_order(started: Iterable[Callable[[], Result]], count: int) -> Iterator[Result]:
    """Taking an item from `started` begins its work, and calling the item waits for the result."""
    under_way: collections.deque[Callable[[], Result]] = collections.deque()
    for wait in started:
        under_way.append(wait)
        if len(under_way) == count:
            yield under_way.popleft()()
    while under_way:
        yield under_way.popleft()()
