"""The thread that one SSH connection runs on, and what the connection's failures mean."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Awaitable, Coroutine
from concurrent.futures import CancelledError, Future, wait
from typing import Any, TypeVar

import asyncssh

from stampsync.plugin import Absent, StampsyncError, Unreachable, explain
from stampsync_sftp.gathering import GatheringLoop

Result = TypeVar("Result")
Work = Coroutine[Any, Any, Result]
_LOST = asyncssh.SFTPConnectionLost | asyncssh.SFTPNoConnection


class Refused(StampsyncError):
    """The server answered a request with a failure. SFTP seldom says which."""


class Denied(Refused):
    """The account may not do this."""


class Unsupported(Refused):
    """The server lacks an extension."""


class EventLoop:
    """Once it has failed or been closed, all work on it fails at once."""

    def __init__(self, server: str, timeout: float) -> None:
        self._server, self.timeout = server, timeout
        self.connection: asyncssh.SSHClientConnection | None = None
        self.dead = ""
        self._last_reply = 0.0
        self._lock, self._loop, self._closing = threading.RLock(), GatheringLoop(), asyncio.Event()
        self._thread = threading.Thread(target=self._serve, name="sftp", daemon=True)
        self._thread.start()

    @property
    def is_openssh(self) -> bool:
        """The one server whose ways are known without a trial."""
        version = self.connection.get_extra_info("server_version", "") if self.connection else ""
        return bool(version.startswith("SSH-2.0-OpenSSH"))

    def start(self, work: Work[Result]) -> Future[Result]:
        with self._lock:
            if not self.dead:
                return asyncio.run_coroutine_threadsafe(work, self._loop)
        work.close()
        raise Unreachable(f"{self._server}: {self.dead}")

    async def ask(self, request: Awaitable[Result]) -> Result:
        """Await a request, and raise the contract's error for a refusal. `wait` deals with a lost connection."""
        try:
            return await request
        except (asyncssh.SFTPNoSuchFile, asyncssh.SFTPNoSuchPath) as error:
            raise Absent(f"{self._server}: {error.reason}") from None
        except asyncssh.SFTPOpUnsupported as error:
            raise Unsupported(f"{self._server}: {error.reason}") from None
        except asyncssh.SFTPError as error:
            if isinstance(error, _LOST):
                raise
            kind = Denied if isinstance(error, asyncssh.SFTPPermissionDenied) else Refused
            raise kind(f"{self._server}: the server answered '{error.reason}'") from None
        finally:
            self._last_reply = time.monotonic()

    def wait(self, future: Future[Result], patience: float = 1) -> Result:
        """Give up once no request at all has been answered for `patience` times the timeout."""
        began, limit = time.monotonic(), self.timeout * patience
        while not future.done() and (left := max(began, self._last_reply) + limit - time.monotonic()) > 0:
            wait([future], left)
        try:
            return future.result(0)
        except (asyncssh.Error, OSError, CancelledError) as error:
            self.close(self._why(error))
            raise Unreachable(f"{self._server}: {self.dead}") from None

    def close(self, reason: str = "the connection was closed") -> None:
        with self._lock:
            if not self.dead:
                self.dead = reason
                self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join(1)

    def _serve(self) -> None:
        self._loop.set_exception_handler(lambda *_: None)  # Every failure reaches the caller that waits for it.
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._hold())

    async def _hold(self) -> None:
        await self._closing.wait()
        if self.connection:
            self.connection.close()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.connection.wait_closed(), 0.5)

    def _why(self, error: BaseException) -> str:
        if isinstance(error, asyncssh.HostKeyNotVerifiable):
            return "its host key is not in known_hosts, or has changed; check the fingerprint with its owner"
        if isinstance(error, TimeoutError):
            return f"no answer within {self.timeout:g} s"
        if isinstance(error, asyncssh.Error):
            return error.reason
        file = getattr(error, "filename", None)
        return f"{file}: {explain(error)}" if file else explain(error)
