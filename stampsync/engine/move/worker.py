"""A process that runs `transfer` for its parent, because small files are bound by the GIL.

It is a new interpreter, not a fork: the parent may have threads, and has an open database.
It asks the parent for each ledger write, and ends the moment that the parent does.
"""

import contextlib
import gc
import os
import pickle
import signal
import sys
import threading
from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec

from stampsync.engine.move.moves import Move, Result, Route
from stampsync.engine.move.transfer import Journal, transfer
from stampsync.local.folders import closing
from stampsync.local.syscalls import allow_many_descriptors
from stampsync.plugin import StampsyncError

_START = f"import sys; sys.path[:] = sys.argv[4:]; from {__name__} import serve; serve(*map(int, sys.argv[1:4]))"
_CUT_OFF = (EOFError, pickle.UnpicklingError, BrokenPipeError)
Item = TypeVar("Item", Move, Result)


class _Connection:
    """Importing `multiprocessing` for its own would add a quarter to a worker's start."""

    def __init__(self, incoming: int, outgoing: int) -> None:
        self._incoming, self._outgoing = os.fdopen(incoming, "rb"), os.fdopen(outgoing, "wb")

    def send(self, message: object) -> None:
        pickle.dump(message, self._outgoing)
        self._outgoing.flush()

    def receive(self) -> Any:
        return pickle.load(self._incoming)

    def close(self) -> None:
        with contextlib.suppress(BrokenPipeError), self._incoming:
            self._outgoing.close()


class Worker:
    def __init__(self, locks: Sequence[int]) -> None:
        """The worker holds the source's locks too, so no other run can begin while it is dying."""
        import subprocess

        (their_in, our_out), (our_in, their_out), (parent_is_alive, self._keep_alive) = os.pipe(), os.pipe(), os.pipe()
        self._connection, theirs = _Connection(our_in, our_out), (their_in, their_out, parent_is_alive)
        with closing(their_in), closing(their_out), closing(parent_is_alive):
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, *map(str, theirs), *sys.path],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,  # What a site's start-up code prints must not mix with the events.
                pass_fds=(*theirs, *locks),
            )

    def transfer(
        self, route: Route, moves: Sequence[Move], journal: Journal
    ) -> tuple[list[Result], StampsyncError | None]:
        try:
            self._connection.send((route, _pack(moves)))
            while True:
                method, arguments = self._connection.receive()
                if method == "done":
                    return _unpack(arguments[0], Result), arguments[1]
                try:
                    reply = getattr(journal, method)(*arguments)
                except StampsyncError as error:
                    reply = error
                self._connection.send(reply)
        except (*_CUT_OFF, OSError):
            death = StampsyncError("a worker process died; the next run finishes its files")
            return [Result("failed", str(death), still_hidden=True) for _ in moves], death

    def close(self) -> None:
        os.close(self._keep_alive)
        with contextlib.closing(self._connection), contextlib.suppress(OSError), self._process:
            self._process.kill()


class _ParentJournal:
    def __init__(self, parent: _Connection) -> None:
        self._parent = parent

    def _ask(self, method: str, *arguments: object) -> Any:
        self._parent.send((method, arguments))
        if isinstance(reply := self._parent.receive(), Exception):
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


def serve(incoming: int, outgoing: int, parent_is_alive: int) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # The parent decides when to stop.
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_die_with_parent, args=(parent_is_alive,), daemon=True).start()
    allow_many_descriptors()
    gc.freeze()
    gc.set_threshold(20_000)
    parent = _Connection(incoming, outgoing)
    with contextlib.suppress(*_CUT_OFF):
        while True:
            route, moves = parent.receive()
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
