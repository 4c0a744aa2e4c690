"""Threads that let round trips to a server overlap."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, NoReturn, TypeVar

from stampsync.plugin.errors import Unreachable
from stampsync.plugin.storage import Replies, Result
from stampsync.plugin.window import in_order

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

Item = TypeVar("Item")
_REQUESTS_IN_FLIGHT = 8
_MOST_THREADS = 4096


class RequestThreads:
    """A store's batches share these threads, since starting one costs as much as several requests."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._threads: ThreadPoolExecutor | None = None

    def at_once(self, request: Callable[[Item], Result], items: Sequence[Item]) -> Replies[Result]:
        replies: dict[int, Callable[[], Result]] = {}
        waiting = enumerate(items)

        def work() -> None:
            for number, item in waiting:
                try:
                    replies[number] = partial(_give, request(item))
                except Exception as error:
                    replies[number] = failure = partial(_raise, error)
                    if isinstance(error, Unreachable):  # Each further try would wait out the same timeout.
                        replies.update((number, failure) for number, _ in waiting)

        others: list[Future[None]] = []
        try:
            others.extend(self._start(work) for _ in items[1:_REQUESTS_IN_FLIGHT])
            work()
        finally:
            list(waiting)  # After Ctrl-C, nothing more is begun.
            for other in others:
                other.result()
        yield from map(replies.pop, range(len(items)))

    def close(self) -> None:
        with self._lock:
            self._threads = None  # They end once nothing refers to it.

    def _start(self, work: Callable[[], None]) -> "Future[None]":
        from concurrent.futures import ThreadPoolExecutor

        with self._lock:
            self._threads = self._threads or ThreadPoolExecutor(_MOST_THREADS)
            return self._threads.submit(work)


def ahead(request: Callable[[Item], Result], items: Iterable[Item], count: int) -> Iterator[Result]:
    """Like `map`, with `count` requests under way."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(count) as threads:
        yield from in_order((threads.submit(request, item).result for item in items), count)


def _give(result: Result) -> Result:
    return result


def _raise(error: Exception) -> NoReturn:
    raise error
