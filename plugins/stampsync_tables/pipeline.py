"""Converts the next few blocks on other threads while the caller writes this one."""

import contextlib
import itertools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from stampsync_tables.blocks import Block
from stampsync_tables.reader import SMALL_BLOCK
from stampsync_tables.sheets import Sheet
from stampsync_tables.text import Malformed

Data = TypeVar("Data")
AnySheet = TypeVar("AnySheet", bound=Sheet)
Piece = tuple[int, Data]
"""A converted block, after its number of rows."""

THREADS = min(os.cpu_count() or 1, 4)
BYTES_AHEAD = 4 << 20
BLOCKS_AHEAD = 16
WORTH_A_THREAD = 128 << 10
"""With smaller blocks, several threads mostly wait for each other."""

# glibc keeps freed memory only in proportion to the largest piece freed so far. Without this one, it gives each block's
# buffers back to the system, which has to map and clear them again for the next.
bytes(16 << 20)


def convert_all(
    sheets: Iterable[AnySheet], convert: Callable[[AnySheet, Block], Piece[Data]], threads: int = THREADS
) -> Generator[tuple[AnySheet, Iterator[Piece[Data]]], None, None]:
    """Give each sheet with its converted blocks, in order. A sheet's fault is raised from its own pieces."""
    with contextlib.ExitStack() as stack:
        pool, least = ThreadPoolExecutor(threads), WORTH_A_THREAD if threads > 1 else SMALL_BLOCK
        # After a fault the garbage collector may close this, on any thread, where to wait for others can deadlock.
        stack.callback(pool.shutdown, wait=False, cancel_futures=True)

        def start() -> Iterator[tuple[AnySheet, int, Callable[[], Piece[Data]] | None]]:
            for sheet in sheets:
                yield sheet, 0, None  # a sheet with no rows still has its turn
                try:
                    for block in sheet.blocks():
                        result: Callable[[], Piece[Data]] = partial(convert, sheet, block)
                        if len(block.text) >= least:
                            result = pool.submit(result).result
                        yield sheet, len(block.text), result
                except Malformed as error:
                    failure: Future[Piece[Data]] = Future()
                    failure.set_exception(error)
                    yield sheet, 0, failure.result

        for sheet, tasks in itertools.groupby(_ahead(start()), key=lambda task: task[0]):
            yield sheet, _counted(sheet, (result() for _, _, result in tasks if result))


def _counted(sheet: Sheet, pieces: Iterator[Piece[Data]]) -> Iterator[Piece[Data]]:
    total = 0
    for piece in pieces:
        total += piece[0]
        yield piece
    sheet.reader.body.require_count(total)


def _ahead(tasks: Iterator[tuple[AnySheet, int, Data]]) -> Iterator[tuple[AnySheet, int, Data]]:
    started: deque[tuple[AnySheet, int, Data]] = deque()
    for task in tasks:
        started.append(task)
        while len(started) > BLOCKS_AHEAD or sum(size for _, size, _ in started) > BYTES_AHEAD:
            yield started.popleft()
    yield from started
