"""Threads that let round trips to a server overlap."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from stampsync.plugin.errors import Unreachable
from stampsync.plugin.storage import Replies, Result
from stampsync.plugin.window import in_order

Item = TypeVar("Item")
_REQUESTS_IN_FLIGHT = 8


def at_once(request: Callable[[Item], Result], items: Iterable[Item]) -> Replies[Result]:
    from concurrent.futures import ThreadPoolExecutor

    outages: list[Unreachable] = []

    def attempt(item: Item) -> Result:
        if outages:  # Each further try would wait out the same timeout.
            raise outages[0]
        try:
            return request(item)
        except Unreachable as error:
            outages.append(error)
            raise

    with ThreadPoolExecutor(_REQUESTS_IN_FLIGHT) as threads:
        try:
            yield from [threads.submit(attempt, item).result for item in items]
        except GeneratorExit:
            threads.shutdown(cancel_futures=True)


def ahead(request: Callable[[Item], Result], items: Iterable[Item], count: int) -> Iterator[Result]:
    """Like `map`, with `count` requests under way."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(count) as threads:
        yield from in_order((threads.submit(request, item).result for item in items), count)
