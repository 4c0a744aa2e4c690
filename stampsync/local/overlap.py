"""Threads that let waits for a device overlap."""

import contextlib
import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")
_WORTH_A_THREAD = 64 << 20
_MOST_THREADS = 16


def at_once(flush: Callable[[Item], None], items: Sequence[Item]) -> None:
    """On a busy device each flush waits in a long queue, and those that wait together share one turn."""
    errors: list[BaseException] = []

    def work(first: int) -> None:
        try:
            for item in items[first::_MOST_THREADS]:
                flush(item)
        except BaseException as error:
            errors.append(error)

    with contextlib.ExitStack() as joining:
        for first in range(1, min(len(items), _MOST_THREADS)):
            thread = threading.Thread(target=work, args=(first,))
            thread.start()
            joining.callback(thread.join)
        work(0)
    if errors:
        raise errors[0]


@contextlib.contextmanager
def ahead(chunks: Iterable[bytes], size: int) -> Iterator[Iterable[bytes]]:
    """Produce a long file's chunks on another thread, a few before they are needed."""
    if size < _WORTH_A_THREAD:
        yield chunks
        return
    ready: queue.Queue[bytes | BaseException | None] = queue.Queue(4)
    abandoned = threading.Event()

    def produce() -> None:
        try:
            for chunk in chunks:
                ready.put(chunk)
                if abandoned.is_set():
                    return
            ready.put(None)
        except BaseException as error:
            ready.put(error)

    def consume() -> Iterator[bytes]:
        while (item := ready.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            yield item

    thread = threading.Thread(target=produce, daemon=True)
    thread.start()
    try:
        yield consume()
    finally:
        abandoned.set()
        while not ready.empty():
            ready.get()
        thread.join()  # The caller is about to close the descriptor that it reads.
