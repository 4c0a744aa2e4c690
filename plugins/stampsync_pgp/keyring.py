"""A private GnuPG home with just the keys that the config names. The user's own keyring and options play no part."""

import contextlib
import datetime as dt
import os
import shutil
import subprocess
import tempfile
import threading
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import gnupg
from msgspec import Struct

from stampsync.plugin import ConfigError, Settings, StampsyncError, counted, explain, printable

WARNING_DAYS = 30
_OPTIONS = ("--no-options", "--batch", "--no-tty", "--yes", "--disable-dirmngr", "--no-auto-key-retrieve")
_TRUSTING = ("--trust-model", "always", "--pinentry-mode", "loopback", "--no-random-seed-file")
_LONGEST_TEMPORARY = 60
"""The agent's sockets lie in the home, and a socket's path has at most about 100 bytes."""
_CLEAR_UP = 'read line; gpgconf --homedir "$0" --kill gpg-agent; rm -rf -- "$0"'


class Key(Struct, frozen=True):
    file: Path
    fingerprint: str
    listing: Mapping[str, Any]

    def end(self, use: str) -> float:
        """Give the time at which it can no longer be used to encrypt ("e") or to sign ("s"); 0 if it never can."""
        own = self.listing
        ends = [_expiry(one) for one in (own, *own.get("subkey_info", {}).values()) if use in one["cap"]]
        return min(_expiry(own), max(ends, default=0))

    def warnings(self, use: str) -> Iterator[str]:
        name, end = f"warning: key {self.fingerprint[-16:]} in {self.file.name}", self.end(use)
        if not end:
            yield f"{name} is revoked, or cannot {'sign' if use == 's' else 'encrypt'}"
        elif (left := end - time.time()) < WARNING_DAYS * 86_400:
            date = dt.datetime.fromtimestamp(end, dt.UTC).date()
            yield f"{name} expired on {date}" if left <= 0 else f"{name} expires on {date}, in {_days(left)}"


class Home:
    """It goes, with its agent, once nothing uses it. Nothing of ours runs after a SIGKILL, so a shell sees to that."""

    def __init__(self, secret: Sequence[Path], public: Sequence[Path]) -> None:
        if not (program := shutil.which("gpg")):
            raise StampsyncError("there is no program 'gpg'; install GnuPG 2.2 or later")
        is_short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TEMPORARY
        self._program, self._folder = (
            program,
            tempfile.mkdtemp(prefix="stampsync-pgp-", dir=None if is_short else "/tmp"),
        )
        quiet = subprocess.DEVNULL
        guard = subprocess.Popen(
            ["/bin/sh", "-c", _CLEAR_UP, self._folder],
            stdin=subprocess.PIPE,
            stdout=quiet,
            stderr=quiet,
            process_group=0,
        )
        weakref.finalize(self, guard.communicate)
        gpg = gnupg.GPG(program, self._folder, options=["--no-options", "--disable-dirmngr"])
        self.secret = [key for file in secret for key in _imported(gpg, file, is_secret=True)]
        self.public = [key for file in public for key in _imported(gpg, file, is_secret=False)]

    def start(self, arguments: Sequence[str], secret: tuple[str, str] | None, **pipes: Any) -> subprocess.Popen[bytes]:
        """`secret` is an option that takes a descriptor, and its text. That goes by a pipe, which no one else sees."""
        command = [self._program, "--homedir", self._folder, *_OPTIONS, *_TRUSTING]
        reading, writing = os.pipe()
        try:
            with open(writing, "wb") as pipe:
                pipe.write(os.fsencode(f"{secret[1]}\n") if secret else b"")
            command += [secret[0], str(reading)] if secret else []
            # A group of its own: Ctrl-C would otherwise end it, which could pass for a fault of the file.
            return subprocess.Popen(
                [*command, *arguments], pass_fds=[reading], env=os.environ | {"LC_ALL": "C"}, process_group=0, **pipes
            )
        finally:
            os.close(reading)


class Keyring:
    """Reads the key files at its first use, and again when one changes, so that a watcher follows a rotation."""

    def __init__(self, secret: Sequence[Path], public: Sequence[Path]) -> None:
        self._secret, self._public, self._lock = secret, public, threading.Lock()
        self._home: Home | None = None
        self._stamps: list[tuple[int, int]] = []

    def home(self) -> Home:
        with self._lock:
            stamps = []
            for file in (*self._secret, *self._public):
                with _reading(file):
                    stamps.append(((found := file.stat()).st_size, found.st_mtime_ns))
            if self._home is None or stamps != self._stamps:
                self._home, self._stamps = Home(self._secret, self._public), stamps
            return self._home


def key_files(settings: Settings, name: str, given: str | list[str] | None) -> list[Path]:
    files = [given] if isinstance(given, str) else given
    if files is not None and not (files and all(files)):
        raise ConfigError(f"{name}: name at least one key file")
    if any("\n" in file or "\0" in file for file in files or ()):
        raise ConfigError(f"{name}: give the path of a key file, not the key itself")
    return [settings.folder / os.path.expanduser(file) for file in files or ()]


def one_line(passphrase: str) -> str:
    if "\n" in passphrase.rstrip("\n") or len(passphrase) > 1000:
        raise ConfigError("passphrase: it must be one line, of at most 1,000 characters")
    return passphrase.rstrip("\n")


def last_words(log: bytes) -> str:
    lines = [line for line in log.decode(errors="replace").splitlines() if line.startswith("gpg: ")]
    return printable(lines[-1][:300]) if lines else "gpg gave no reason"


def _imported(gpg: gnupg.GPG, file: Path, *, is_secret: bool) -> list[Key]:
    with _reading(file):
        result = gpg.import_keys(file.read_bytes())
    fingerprints = list(dict.fromkeys(result.fingerprints))
    if not fingerprints or (is_secret and not result.sec_read):
        raise StampsyncError(f"{file} holds no {'secret' if is_secret else 'public'} OpenPGP key that GnuPG can read")
    return [Key(file, one["fingerprint"], one) for one in gpg.list_keys(secret=is_secret, keys=fingerprints)]


@contextlib.contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StampsyncError(f"cannot read the key file {file}: {explain(error)}") from None


def _expiry(listing: Mapping[str, Any]) -> float:
    return 0 if listing["trust"] == "r" else float(listing["expires"] or "inf")


def _days(seconds: float) -> str:
    return counted(int(seconds // 86_400), "day")
