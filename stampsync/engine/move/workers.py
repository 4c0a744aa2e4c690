"""Processes that run `transfer` for their parent, because small files are bound by the GIL.

The parent has threads and an open database, so it cannot fork. It starts a new interpreter, and that forks them.
They ask the parent for each ledger write, and end the moment that it does.
"""

import contextlib
import gc
import os
import pickle
import queue
import signal
import sys
import threading
from collections.abc import Sequence
from typing import Any, NoReturn, TypeVar

import msgspec

from stampsync.engine.move.moves import Move, Result, Route
from stampsync.engine.move.transfer import Journal, transfer
from stampsync.local.syscalls import allow_many_descriptors
from stampsync.plugin import StampsyncError, explain

_START = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import start; start(*map(int, sys.argv[1].split()))"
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


class Workers:
    def __init__(self, count: int, locks: Sequence[int]) -> None:
        """They hold the source's locks too, so no other run can begin while they are dying."""
        import subprocess

        self._idle: queue.SimpleQueue[_Connection] = queue.SimpleQueue()
        with contextlib.ExitStack() as ours, contextlib.ExitStack() as handed_over:
            parent_is_alive, keep_alive = os.pipe()
            handed_over.callback(os.close, parent_is_alive)
            ours.callback(os.close, keep_alive)
            theirs = [parent_is_alive]
            for _ in range(count):
                (their_in, our_out), (our_in, their_out) = os.pipe(), os.pipe()
                self._idle.put(ours.enter_context(contextlib.closing(_Connection(our_in, our_out))))
                handed_over.callback(os.close, their_in)
                handed_over.callback(os.close, their_out)
                theirs += their_in, their_out
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, " ".join(map(str, theirs)), *sys.path],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,  # What a site's start-up code prints must not mix with the events.
                pass_fds=(*theirs, *locks),
            )
            self._descriptors = ours.pop_all()

    def transfer(
        self, route: Route, moves: Sequence[Move], journal: Journal
    ) -> tuple[list[Result], StampsyncError | None]:
        worker = self._idle.get()
        try:
            worker.send((route, _pack(moves)))
            while True:
                method, arguments = worker.receive()
                if method == "done":
                    return _unpack(arguments[0], Result), arguments[1]
                try:
                    reply = getattr(journal, method)(*arguments)
                except Exception as error:  # With no reply, it would take the next batch for one.
                    reply = error if isinstance(error, StampsyncError) else StampsyncError(explain(error))
                worker.send(reply)
        except (*_CUT_OFF, OSError):
            death = StampsyncError("a worker process died; the next run finishes its files")
            return [Result("failed", str(death), still_hidden=True) for _ in moves], death
        finally:
            self._idle.put(worker)

    def close(self) -> None:
        self._descriptors.close()
        self._process.wait()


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

    def all_differ(self, name: str, newest: int, checksum: str) -> bool:
        return bool(self._ask("all_differ", name, newest, checksum))

    def advanced(self, size: int) -> None:
        self._ask("advanced", size)


def start(parent_is_alive: int, *pipes: int) -> NoReturn:
    """Fork a worker for each pair of pipes, and wait for them all."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # The parent decides when to stop.
        signal.signal(number, signal.SIG_IGN)
    allow_many_descriptors()
    gc.freeze()
    gc.set_threshold(20_000)
    for first in range(0, len(pipes), 2):
        if not os.fork():
            for later in pipes[first + 2 :]:  # Left open, they would hide their own worker's death.
                os.close(later)
            _serve(_Connection(*pipes[first : first + 2]), parent_is_alive)
        for forked in pipes[first : first + 2]:
            os.close(forked)
    with contextlib.suppress(ChildProcessError):
        while os.wait():
            pass
    os._exit(0)


def _serve(parent: _Connection, parent_is_alive: int) -> NoReturn:
    threading.Thread(target=_die_with_parent, args=(parent_is_alive,), daemon=True).start()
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
