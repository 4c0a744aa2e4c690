"""A process that runs `transfer` for its parent, because small files are bound by the GIL.

It is a new interpreter, not a fork: the parent may have threads, and has an open database.
It asks the parent for each ledger write, and ends the moment that the parent does.
"""

import contextlib
import gc
import os
import signal
import sys
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from stampsync.engine.move.moves import Move, Result, Route
from stampsync.engine.move.transfer import Journal, transfer
from stampsync.local.folders import closing
from stampsync.local.syscalls import allow_many_descriptors
from stampsync.plugin import StampsyncError

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

_START = f"import sys; sys.path[:] = sys.argv[3:]; from {__name__} import serve; serve(*map(int, sys.argv[1:3]))"
Item = TypeVar("Item", Move, Result)


class Worker:
    def __init__(self, locks: Sequence[int]) -> None:
        """The worker holds the source's locks too, so no other run can begin while it is dying."""
        import subprocess
        from multiprocessing.connection import Pipe

        self._connection, theirs = Pipe()
        parent_is_alive, self._keep_alive = os.pipe()
        with theirs, closing(parent_is_alive):
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, str(theirs.fileno()), str(parent_is_alive), *sys.path],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,  # What a site's start-up code prints must not mix with the events.
                pass_fds=(theirs.fileno(), parent_is_alive, *locks),
            )

    def transfer(
        self, route: Route, moves: Sequence[Move], journal: Journal
    ) -> tuple[list[Result], StampsyncError | None]:
        try:
            self._connection.send((route, _pack(moves)))
            while True:
                method, arguments = self._connection.recv()
                if method == "done":
                    return _unpack(arguments[0], Result), arguments[1]
                try:
                    reply = getattr(journal, method)(*arguments)
                except StampsyncError as error:
                    reply = error
                self._connection.send(reply)
        except (EOFError, OSError):
            death = StampsyncError("a worker process died; the next run finishes its files")
            return [Result("failed", str(death), still_hidden=True) for _ in moves], death

    def close(self) -> None:
        os.close(self._keep_alive)
        with self._connection, contextlib.suppress(OSError), self._process:
            self._process.kill()


class _ParentJournal:
    def __init__(self, parent: "Connection") -> None:
        self._parent = parent

    def _ask(self, method: str, *arguments: object) -> Any:
        self._parent.send((method, arguments))
        if isinstance(reply := self._parent.recv(), Exception):
            raise reply
        return reply

    def intend(self, packed_arrivals: bytes) -> None:
        self._ask("intend", packed_arrivals)

    def record(self, packed_arrivals: bytes, still_intended: bytes | None) -> range:
        rows: range = self._ask("record", packed_arrivals, still_intended)
        return rows

    def removed(self, rows: Sequence[int]) -> None:
        self._ask("removed", rows)

    def advanced(self, size: int) -> None:
        self._ask("advanced", size)


def serve(connection: int, parent_is_alive: int) -> None:
    from multiprocessing.connection import Connection

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # The parent decides when to stop.
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_die_with_parent, args=(parent_is_alive,), daemon=True).start()
    allow_many_descriptors()
    gc.freeze()
    gc.set_threshold(20_000)
    with contextlib.suppress(EOFError, ConnectionError), Connection(connection) as parent:
        while True:
            route, moves = parent.recv()
            results, error = transfer(route, _unpack(moves, Move), _ParentJournal(parent))
            parent.send(("done", (_pack(results), error)))
    os._exit(1)


def _die_with_parent(parent_is_alive: int) -> None:
    os.read(parent_is_alive, 1)
    os._exit(1)


def _pack(items: Sequence[Item]) -> bytes | Sequence[Item]:
    """MessagePack is five times quicker than pickle, which is left with non-UTF-8 names and absurd times."""
    try:
        return msgspec.msgpack.encode(items)
    except (UnicodeEncodeError, OverflowError):
        return items


def _unpack(packed: bytes | Sequence[Item], kind: type[Item]) -> list[Item]:
    return msgspec.msgpack.decode(packed, type=list[kind]) if isinstance(packed, bytes) else list(packed)  # type: ignore[valid-type]
