"""One SSH connection, run on a thread of its own and shared by the workers."""

import asyncio
import contextlib
import itertools
import os
import re
import threading
from collections.abc import Coroutine, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar
from urllib.parse import unquote

import asyncssh
from asyncssh import SFTPClient
from msgspec import Struct

from stampsync.plugin import Absent, ConfigError, Settings, StampsyncError, Unreachable, explain, parse_duration

Result = TypeVar("Result")
Work = Coroutine[Any, Any, Result]

_URL = re.compile(
    r"\w+://((?P<user>[^/:]+?)(:(?P<password>[^/]*))?@)?(?P<host>[\w.-]+|\[[\da-fA-F:.]+])(:(?P<port>\d{1,5}))?"
    r"(?P<path>/.*)?"
)
CHUNK_BYTES = 1 << 20
CHUNKS_AHEAD = 2
ONE_REQUEST_BYTES = 32_000
"""Every server takes this much at once. Such a file is handled in one trip to the connection's thread."""
_LOST = asyncssh.SFTPConnectionLost | asyncssh.SFTPNoConnection
_SESSIONS = 4
"""OpenSSH serves a session's requests one by one, so a single fsync would hold up every worker."""
_FAST_CIPHERS_FIRST = "^aes128-gcm@openssh.com,aes256-gcm@openssh.com"


class Options(Struct):
    key_file: str | None = None
    passphrase: str | None = None
    password: str | None = None
    known_hosts: str | None = None
    ssh_config: str | None = None
    timeout: str | float = "60s"
    trust_server: bool = False


class Refused(StampsyncError):
    """The server answered a request with a failure. SFTP seldom says which."""


class Unsupported(Refused):
    """The server lacks an extension."""


class Link:
    def __init__(self, url: str, settings: Settings) -> None:
        parts = _URL.fullmatch(url)
        if not parts or int(parts["port"] or 0) > 65535:
            raise ConfigError("an SFTP URL has the form sftp://user@host:port/path, or /~/path for the home folder")
        self.options, self._folder = settings.read(Options), settings.folder
        self.options.password = self.options.password or unquote(parts["password"] or "") or None
        self._timeout = parse_duration(self.options.timeout)
        if not self._timeout:
            raise ConfigError("timeout: it must be more than 0")
        self._host, self._port, self._user = parts["host"], parts["port"], parts["user"]
        address = f"{self._host}:{self._port}" if self._port else self._host
        self.server = f"sftp://{self._user}@{address}" if self._user else f"sftp://{address}"
        self.path = parts["path"] or "/~"
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._connection: asyncssh.SSHClientConnection | None = None
        self._sessions: list[SFTPClient] = []
        self._turns = itertools.count()

    def session(self, own: bool = False) -> "Session":
        """Connect if need be. With `own`, spread callers over as many sessions as the server allows."""
        with self._lock:
            if not self._loop:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=_serve, args=[self._loop], name="sftp", daemon=True).start()
            turn = next(self._turns) % _SESSIONS if own else 0
            if not self._connection or self._connection.is_closed() or turn >= len(self._sessions):
                try:
                    self.wait(self.start(self._add_session()))
                except (Absent, Refused) as error:
                    raise Unreachable(str(error)) from None
            return Session(self, self._sessions[turn % len(self._sessions)])

    def start(self, work: Work[Result]) -> Future[Result]:
        assert self._loop
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def wait(self, future: Future[Result], patience: float = 1) -> Result:
        try:
            return future.result(self._timeout * patience)
        except (asyncssh.SFTPNoSuchFile, asyncssh.SFTPNoSuchPath) as error:
            raise Absent(f"{self.server}: {error.reason}") from None
        except asyncssh.SFTPOpUnsupported as error:
            raise Unsupported(f"{self.server}: {error.reason}") from None
        except (asyncssh.Error, OSError) as error:
            if isinstance(error, asyncssh.SFTPError) and not isinstance(error, _LOST):
                raise Refused(f"{self.server}: the server answered '{error.reason}'") from None
            future.cancel()
            if self._loop and (connection := self._connection):  # Its next user then connects afresh.
                self._connection = None
                self._loop.call_soon_threadsafe(connection.abort)
            raise Unreachable(f"{self.server}: {self._why(error)}") from None

    def close(self) -> None:
        with self._lock:
            if self._loop:
                with contextlib.suppress(StampsyncError):
                    self.wait(self.start(self._hang_up()))
                self._loop.call_soon_threadsafe(self._loop.stop)
            self._loop = self._connection = None

    async def _hang_up(self) -> None:
        if self._connection:
            self._connection.close()
            await self._connection.wait_closed()

    async def _add_session(self) -> None:
        if not self._connection or self._connection.is_closed():
            self._sessions = []
            try:
                self._connection = await self._connect()
            except ValueError as error:  # A key, ssh config or known_hosts file that cannot be parsed.
                raise Unreachable(f"{self.server}: {error}") from None
        try:
            self._sessions.append(await self._connection.start_sftp_client(path_errors="surrogateescape"))
        except asyncssh.ChannelOpenError:
            if not self._sessions:
                raise
            self._sessions.append(self._sessions[0])

    async def _connect(self) -> asyncssh.SSHClientConnection:
        mine, host = self.options, self._host.strip("[]")
        files = {"client_keys": mine.key_file, "config": mine.ssh_config, "known_hosts": mine.known_hosts}
        given: dict[str, Any] = {
            **{name: str(self._folder / os.path.expanduser(file)) for name, file in files.items() if file},
            "port": self._port and int(self._port),
            "username": self._user and unquote(self._user),
            "password": mine.password,
            "passphrase": mine.passphrase,
        }
        given = {"config": ()} | {name: value for name, value in given.items() if value}
        resolved = asyncssh.SSHClientConnectionOptions(host=host, **given)
        # `UserKnownHostsFile none` gives None, with which asyncssh would trust every key.
        given["known_hosts"] = resolved.known_hosts or b""
        if not resolved.config.get("Ciphers"):
            given["encryption_algs"] = _FAST_CIPHERS_FIRST
        return await asyncssh.connect(host, agent_forwarding=False, window=8 << 20, **given)

    def _why(self, error: BaseException) -> str:
        if isinstance(error, asyncssh.HostKeyNotVerifiable):
            return (
                "its host key is not in known_hosts, or has changed; check the fingerprint with its owner, and add it"
            )
        if isinstance(error, TimeoutError):
            return f"no answer within {self._timeout:g} s"
        if isinstance(error, asyncssh.Error):
            return error.reason
        file = getattr(error, "filename", None)
        return f"{file}: {explain(error)}" if file else explain(error)


class Session:
    """An SFTP session whose calls block, and raise the contract's errors."""

    def __init__(self, link: Link, sftp: SFTPClient) -> None:
        self.sftp, self.start, self.wait = sftp, link.start, link.wait

    def run(self, work: Work[Result], patience: float = 1) -> Result:
        """Wait for the result, for up to `patience` times the timeout."""
        return self.wait(self.start(work), patience)

    def attempt(self, work: Work[object]) -> None:
        """Clear up if the server lets us; a later run does if it does not."""
        with contextlib.suppress(StampsyncError):
            self.run(work)

    def look(self, path: str, follow: bool = False) -> asyncssh.SFTPAttrs | None:
        try:
            return self.run(self.sftp.stat(path, follow_symlinks=follow))
        except Absent:
            return None

    def names(self, folder: str) -> list[asyncssh.SFTPName[str]]:
        listing = self.sftp.scandir(folder)

        async def some() -> list[asyncssh.SFTPName[str]]:  # The timeout is for a reply, not for a huge folder.
            return [name for _ in range(1000) if (name := await anext(listing, None))]

        names = itertools.chain.from_iterable(iter(lambda: self.run(some()), []))
        return [name for name in names if name.filename not in (".", "..")]

    def read(self, path: str, size: int) -> Iterator[bytes]:
        if size <= ONE_REQUEST_BYTES:
            yield self.run(self._read_small(path, size))
            return
        file = self.run(self.open(path, "rb"))
        try:
            yield from self.chunks(file, size)
        finally:
            self.attempt(file.close())

    async def open(self, path: str, mode: str, permissions: int | None = None) -> asyncssh.SFTPClientFile:
        return await self.sftp.open(path, mode, asyncssh.SFTPAttrs(permissions=permissions))

    def chunks(self, file: asyncssh.SFTPClientFile, size: int) -> Iterator[bytes]:
        """Yield the first `size` bytes, asking ahead so that the line is never idle."""
        asked: list[Future[bytes]] = []
        for offset in range(0, size, CHUNK_BYTES):
            asked.append(self.start(file.read(min(CHUNK_BYTES, size - offset), offset)))
            if len(asked) > CHUNKS_AHEAD:
                yield self.wait(asked.pop(0))
        yield from map(self.wait, asked)

    def flush(self, paths: set[str]) -> None:
        """Flush files and folders, where the server can. OpenSSH opens a folder like any file."""
        while paths:
            with contextlib.suppress(Absent, Unsupported):
                self.run(self._fsync(paths.pop()))

    async def _read_small(self, path: str, size: int) -> bytes:
        async with self.sftp.open(path, "rb", block_size=None) as file:
            return await read_small(file, size)

    async def _fsync(self, path: str) -> None:
        try:
            file = await self.sftp.open(path, "rb")
        except asyncssh.SFTPError as error:
            if isinstance(error, _LOST):
                raise
            raise Unsupported(error.reason) from None
        async with file:
            await file.fsync()


async def read_small(file: asyncssh.SFTPClientFile, size: int) -> bytes:
    data = b""
    while len(data) < size:  # A server may give less than it was asked for.
        more: bytes = await file.read(size - len(data), len(data))
        if not more:
            break
        data += more
    return data


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    with contextlib.closing(loop):
        loop.run_forever()
