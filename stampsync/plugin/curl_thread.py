"""One thread that makes libcurl's transfers for many others.

They then share their connections, and the certificate authorities, which a handle that runs alone loads for itself.
"""

import collections
import contextlib
import queue
import select
import socket
import threading

import pycurl

_Outcome = queue.SimpleQueue[bool]
_EVENTS = {
    pycurl.POLL_IN: select.POLLIN,
    pycurl.POLL_OUT: select.POLLOUT,
    pycurl.POLL_INOUT: select.POLLIN | select.POLLOUT,
}
_MOST_IDLE_CONNECTIONS = 256


class CurlThread:
    """The thread starts with the first transfer, and ends once this is closed and no transfer is under way."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loop: _Loop | None = None

    def perform(self, curl: pycurl.Curl) -> bool:
        """Wait for a transfer, and say if a whole reply came."""
        outcome = _Outcome()
        with self._lock:
            self._loop = self._loop or _Loop()
            self._loop.add(curl, outcome)
        return outcome.get()

    def close(self) -> None:
        with self._lock:
            if self._loop:
                self._loop.close()
            self._loop = None


class _Loop:
    def __init__(self) -> None:
        self._orders: collections.deque[tuple[pycurl.Curl, _Outcome]] = collections.deque()
        self._running: dict[pycurl.Curl, _Outcome] = {}
        (self._waker, self._woken), self._is_open = socket.socketpair(), True
        self._sockets = select.poll()  # libcurl's own way to wait fails from descriptor 1,024 on.
        self._sockets.register(self._woken, select.POLLIN)
        self._multi = pycurl.CurlMulti()
        self._multi.setopt(pycurl.M_SOCKETFUNCTION, self._watch)
        self._multi.setopt(pycurl.M_MAXCONNECTS, _MOST_IDLE_CONNECTIONS)
        self._multi.setopt(pycurl.M_PIPELINING, pycurl.PIPE_NOTHING)  # HTTP/2 would put all on one connection.
        self._thread = threading.Thread(target=self._run, name="libcurl", daemon=True)
        self._thread.start()

    def add(self, curl: pycurl.Curl, outcome: _Outcome) -> None:
        self._orders.append((curl, outcome))
        if len(self._orders) == 1:  # Otherwise the thread has yet to take an earlier one, and will then see this.
            self._waker.send(b"1")

    def close(self) -> None:
        self._waker.close()
        self._thread.join(1)  # The process must not unload OpenSSL while connections are being closed.

    def _run(self) -> None:
        with self._woken, contextlib.closing(self._multi):
            while self._is_open or self._orders or self._running:
                try:
                    self._turn()
                except Exception:  # If the thread ended here, its callers would wait for good.
                    for curl in list(self._running):
                        self._end(curl, False)

    def _turn(self) -> None:
        multi = self._multi
        for descriptor, _ in self._sockets.poll(0 if self._orders else multi.timeout()):
            if descriptor != self._woken.fileno():
                multi.socket_action(descriptor, 0)
            elif not self._woken.recv(4096):
                self._sockets.unregister(descriptor)
                self._is_open = False
        while self._orders:
            curl, outcome = self._orders.popleft()
            self._running[curl] = outcome
            multi.add_handle(curl)
        multi.socket_action(pycurl.SOCKET_TIMEOUT, 0)
        _, whole, broken = multi.info_read()
        for curl in whole:
            self._end(curl, True)
        for curl, _, _ in broken:
            self._end(curl, False)

    def _end(self, curl: pycurl.Curl, is_whole: bool) -> None:
        with contextlib.suppress(pycurl.error):
            self._multi.remove_handle(curl)
        self._running.pop(curl).put(is_whole)

    def _watch(self, wanted: int, descriptor: int, *_: object) -> None:
        if wanted in _EVENTS:
            self._sockets.register(descriptor, _EVENTS[wanted])
        else:
            with contextlib.suppress(KeyError):
                self._sockets.unregister(descriptor)
