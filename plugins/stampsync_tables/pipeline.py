"""Converts the next few blocks on other threads while the caller writes this one."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from stampsync_tables.reader import Block
from stampsync_tables.sheets import Sheet
from stampsync_tables.text import Malformed

Piece = TypeVar("Piece")

THREADS = min(os.cpu_count() or 1, 4)
BYTES_AHEAD = 4 << 20
BLOCKS_AHEAD = 16


def convert_all(
    sheets: Iterable[Sheet], convert: Callable[[Sheet, Block], Piece]
) -> Generator[tuple[Sheet, Iterator[Piece]], None, None]:
    """Give each sheet with its converted blocks, in order. A sheet's fault is raised from its own pieces."""
    with ThreadPoolExecutor(THREADS) as pool:

        def start() -> Iterator[tuple[Sheet, int, Future[Piece] | None]]:
            for sheet in sheets:
                yield sheet, 0, None  # a sheet with no rows still has its turn
                try:
                    for block in sheet.blocks():
                        yield sheet, len(block.text), pool.submit(convert, sheet, block)
                except Malformed as error:
                    failure: Future[Piece] = Future()
                    failure.set_exception(error)
                    yield sheet, 0, failure

        for sheet, tasks in itertools.groupby(_ahead(start()), key=lambda task: task[0]):
            yield sheet, (future.result() for _, _, future in tasks if future)


def _ahead(tasks: Iterator[tuple[Sheet, int, Piece]]) -> Iterator[tuple[Sheet, int, Piece]]:
    started: deque[tuple[Sheet, int, Piece]] = deque()
    for task in tasks:
        started.append(task)
        while len(started) > BLOCKS_AHEAD or sum(size for _, size, _ in started) > BYTES_AHEAD:
            yield started.popleft()
    yield from started
