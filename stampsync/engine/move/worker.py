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
from typing import IO, Any, TypeVar

import msgspec

from stampsync.engine.move.moves import Move, Result, Route
from stampsync.engine.move.transfer import Journal, transfer
from stampsync.local.syscalls import allow_many_descriptors
from stampsync.plugin import StampsyncError

_START = (
    "import sys; sys.path[:] = sys.argv[2:]; from stampsync.engine.move.worker import serve; serve(int(sys.argv[1]))"
)
Item = TypeVar("Item", Move, Result)


class Worker:
    def __init__(self, lock: int) -> None:
        """The worker holds the source's lock too, so no other run can begin while it is dying."""
        import subprocess

        lifeline, self._lifeline = os.pipe()
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, str(lifeline), *sys.path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=(lifeline, lock),
                pipesize=1 << 18,
            )
        finally:
            os.close(lifeline)

    def transfer(
        self, route: Route, moves: Sequence[Move], journal: Journal
    ) -> tuple[list[Result], StampsyncError | None]:
        requests, replies = self._process.stdout, self._process.stdin
        assert requests is not None
        assert replies is not None
        try:
            _send(replies, (route, _pack(moves)))
            while True:
                method, arguments = pickle.load(requests)
                if method == "done":
                    return _unpack(arguments[0], Result), arguments[1]
                try:
                    reply = getattr(journal, method)(*arguments)
                except StampsyncError as error:
                    reply = error
                _send(replies, reply)
        except (EOFError, OSError, pickle.UnpicklingError):
            death = StampsyncError("a worker process died; the next run finishes its files")
            return [Result("failed", str(death), still_hidden=True) for _ in moves], death

    def close(self) -> None:
        os.close(self._lifeline)
        with contextlib.suppress(OSError), self._process:
            self._process.kill()


class _ParentJournal:
    def __init__(self, requests: IO[bytes]) -> None:
        self._requests = requests

    def _ask(self, method: str, *arguments: object) -> Any:
        _send(self._requests, (method, arguments))
        if isinstance(reply := pickle.load(sys.stdin.buffer), Exception):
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


def serve(lifeline: int) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # The parent decides when to stop.
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_die_with_parent, args=(lifeline,), daemon=True).start()
    allow_many_descriptors()
    gc.freeze()
    gc.set_threshold(20_000)
    with contextlib.suppress(EOFError, BrokenPipeError), open(1, "wb") as requests:
        while True:
            route, moves = pickle.load(sys.stdin.buffer)
            results, error = transfer(route, _unpack(moves, Move), _ParentJournal(requests))
            _send(requests, ("done", (_pack(results), error)))
    os._exit(1)


def _die_with_parent(lifeline: int) -> None:
    os.read(lifeline, 1)
    os._exit(1)


def _pack(items: Sequence[Item]) -> bytes | Sequence[Item]:
    """MessagePack is five times quicker than pickle, which is left with non-UTF-8 names and absurd times."""
    try:
        return msgspec.msgpack.encode(items)
    except (UnicodeEncodeError, OverflowError):
        return items


def _unpack(packed: bytes | Sequence[Item], kind: type[Item]) -> list[Item]:
    return msgspec.msgpack.decode(packed, type=list[kind]) if isinstance(packed, bytes) else list(packed)  # type: ignore[valid-type]


def _send(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
    pipe.flush()
