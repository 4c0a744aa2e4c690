"""From a URL and a feed's options to one SSH connection, which the workers share."""

import getpass
import itertools
import os
import re
import threading
from typing import Any
from urllib.parse import unquote

import asyncssh
from msgspec import Struct

from stampsync.plugin import Absent, ConfigError, Settings, Unreachable, parse_timeout
from stampsync_sftp.event_loop import EventLoop, Refused
from stampsync_sftp.session import Session

_URL = re.compile(
    r"\w+://((?P<user>[^/:]+?)(:(?P<password>[^/]*))?@)?(?P<host>[\w.-]+|\[[\da-fA-F:.]+])(:(?P<port>\d{1,5}))?"
    r"(?P<path>/.*)?"
)
_SESSIONS = 4
"""OpenSSH serves a session's requests one by one, so a single fsync would hold up every worker.

Other servers get one session: some hang up when they are asked for a second.
"""
_FAST_CIPHERS_FIRST = "^aes128-gcm@openssh.com,aes256-gcm@openssh.com"


class Options(Struct):
    key_file: str | None = None
    passphrase: str | None = None
    password: str | None = None
    known_hosts: str | None = None
    ssh_config: str | None = None
    timeout: str | float = "60s"
    trust_server: bool = False
    run_commands: bool = True


class Connection:
    def __init__(self, url: str, settings: Settings) -> None:
        parts = _URL.fullmatch(url)
        if not parts or int(parts["port"] or 0) > 65535:
            raise ConfigError("an SFTP URL has the form sftp://user@host:port/path, or /~/path for the home folder")
        if "@" in (parts["path"] or "") and (parts["password"] is not None or (parts["port"] and not parts["user"])):
            # What looks like the host and the path may be the rest of a password, which must not be shown or kept.
            raise ConfigError(
                "it is unclear where this URL's password ends; give it as the option 'password', "
                "and the URL as sftp://user@host:port/path"
            )
        self.options, self._folder = settings.read(Options), settings.folder
        self.options.password = self.options.password or unquote(parts["password"] or "") or None
        self._timeout = parse_timeout(self.options.timeout)
        self._host, self._port, self._user = parts["host"], parts["port"], parts["user"]
        address = f"{self._host}:{self._port}" if self._port else self._host
        self.server = f"sftp://{self._user}@{address}" if self._user else f"sftp://{address}"
        self.path = parts["path"] or "/~"
        self._lock = threading.Lock()
        self._loop: EventLoop | None = None
        self._sessions: list[Session] = []
        self._turns = itertools.count()
        _name_the_local_user()

    def session(self, own: bool = False) -> Session:
        """Connect if need be. With `own`, spread callers over as many sessions as the server allows."""
        with self._lock:
            if self._loop and self._loop.connection and self._loop.connection.is_closed():
                self._loop.close()
            if not self._loop or self._loop.dead:
                self._loop, self._sessions = EventLoop(self.server, self._timeout), []
            turn = next(self._turns) % _SESSIONS if own and self._loop.is_openssh else 0
            if turn >= len(self._sessions):
                try:
                    self._sessions.append(self._loop.wait(self._loop.start(self._new_session(self._loop))))
                except (Absent, Refused) as error:
                    raise Unreachable(str(error)) from None
            return self._sessions[turn % len(self._sessions)]

    def close(self) -> None:
        if self._loop:
            self._loop.close()

    async def _new_session(self, loop: EventLoop) -> Session:
        try:
            loop.connection = loop.connection or await self._connect()
            return Session(loop, await loop.ask(loop.connection.start_sftp_client(path_errors="surrogateescape")))
        except ValueError as error:  # A key, ssh config or known_hosts file that cannot be parsed.
            raise Unreachable(f"{self.server}: {error}") from None
        except asyncssh.ChannelOpenError:
            if not self._sessions:
                raise
            return self._sessions[0]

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
        return await asyncssh.connect(host, agent_forwarding=False, window=8 << 20, max_pktsize=1 << 17, **given)


def _name_the_local_user() -> None:
    """asyncssh will not connect for a user with no account, as in a container, unless the environment has a name."""
    try:
        getpass.getuser()
    except (KeyError, OSError):
        os.environ["LOGNAME"] = str(os.getuid())
