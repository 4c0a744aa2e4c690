"""Reading a message. One pass proves all of it, and only then is any plaintext given out."""

import io
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

from msgspec import Struct

from stampsync.plugin import Decrypter, Settings, StampsyncError, Unreadable, checksum_of
from stampsync_pgp.keyring import Home, Key, Keyring, key_files, last_words, one_line

_MAX_RATIO, _ANY_RATIO_UP_TO = 1100, 128 << 20
"""Deflate reaches 1032, so only a message that was made to unpack for ever is past this."""
_LEAST_SECONDS, _SLOWEST_BYTES_A_SECOND = 600, 1 << 20
_HEAD_BYTES, _MOST_SESSION_KEYS = 1 << 16, 10_000
_BAD_PASSPHRASE, _NO_PASSPHRASE, _NO_SECRET_KEY = 11, 177, 17
"""libgpg-error's codes."""
_DAMAGED = "it is cut off or was altered, or has no integrity protection"
_BAD_SIGNATURES = {
    "BADSIG": "its signature does not match its contents",
    "REVKEYSIG": "it is signed with a key that was revoked",
    "EXPKEYSIG": "it is signed with a key that has expired; ask the sender for their new one",
    "EXPSIG": "its signature has expired",
}


class DecryptSettings(Struct):
    key_file: str | list[str]
    passphrase: str | list[str] = ""
    signer: str | list[str] | None = None


class _Status:
    """GnuPG's lines for programs. They have a pipe of their own, so that no text in a message can pass for one."""

    def __init__(self, output: bytes, code: int, log: bytes) -> None:
        self._lines = [line.split()[1:] for line in output.decode(errors="replace").split("\n") if " " in line]
        self.words, self.code, self.log = [line[0] for line in self._lines], code, log

    def of(self, word: str) -> list[list[str]]:
        return [line[1:] for line in self._lines if line[0] == word]

    @property
    def session_key(self) -> str:
        return self.of("SESSION_KEY")[0][0]

    @property
    def key_errors(self) -> set[int]:
        return {int(code) & 0xFFFF for where, code, *_ in self.of("ERROR") if where == "pkdecrypt_failed"}


class PgpDecrypter(Decrypter):
    def __init__(self, settings: Settings) -> None:
        chosen = settings.read(DecryptSettings)
        ours, signers = key_files(settings, "key_file", chosen.key_file), key_files(settings, "signer", chosen.signer)
        given = [chosen.passphrase] if isinstance(chosen.passphrase, str) else chosen.passphrase
        self._passphrases = [one_line(passphrase) for passphrase in given or [""]]
        self._keyring, self.depends_on = Keyring(ours, signers), [*ours, *signers]
        self._session_keys: dict[str, str] = {}

    def unlock(self, path: Path) -> Callable[[], IO[bytes]]:
        home = self._keyring.home()
        status = self._prove(home, path)
        if reason := _fault(status) or (home.public and _signature_fault(status, home.public)):
            raise Unreadable(f"it cannot be decrypted: {reason}")
        return partial(_open, home, path, status.session_key)

    def check(self) -> Iterator[str]:
        home = self._keyring.home()
        for key in home.secret:
            yield from key.warnings("e")
            self._try_passphrases(home, key)
        for key in home.public:
            yield from key.warnings("s")

    def _try_passphrases(self, home: Home, key: Key) -> None:
        with tempfile.NamedTemporaryFile() as message:
            arguments = ["--recipient", key.fingerprint, "--encrypt"]
            gpg = home.start(arguments, None, stdin=subprocess.DEVNULL, stdout=message, stderr=subprocess.DEVNULL)
            # Nothing can be encrypted to a key that has expired, which still opens old messages.
            if not gpg.wait() and (reason := _fault(self._prove(home, Path(message.name)))):
                raise StampsyncError(f"a trial message to the key in {key.file} cannot be decrypted: {reason}")

    def _prove(self, home: Home, path: Path) -> _Status:
        """Unlocking our key is slow by design, so a message's session key is kept for its next reader."""
        with path.open("rb") as file:
            message = checksum_of([file.read(_HEAD_BYTES)], "sha256")
        if known := self._session_keys.get(message):
            return _read_through(home, path, ("--override-session-key-fd", known))
        for passphrase in self._passphrases:
            status = _read_through(home, path, ("--passphrase-fd", passphrase))
            if not _fault(status):
                if len(self._session_keys) >= _MOST_SESSION_KEYS:
                    self._session_keys.clear()
                self._session_keys[message] = status.session_key
            if "SESSION_KEY" in status.words or not status.key_errors & {_BAD_PASSPHRASE, _NO_PASSPHRASE}:
                _require_working_agent(status)
                return status
        raise StampsyncError("`passphrase` does not open the key in `key_file`")


def _read_through(home: Home, path: Path, secret: tuple[str, str]) -> _Status:
    size, pipe = path.stat().st_size, subprocess.PIPE
    arguments = ["--status-fd", "1", "--output", os.devnull, "--show-session-key"]
    arguments += ["--max-output", str(max(_ANY_RATIO_UP_TO, _MAX_RATIO * size))]
    arguments += [*([] if home.public else ["--skip-verify"]), "--decrypt"]
    with path.open("rb") as file, home.start(arguments, secret, stdin=file, stdout=pipe, stderr=pipe) as gpg:
        try:
            output, log = gpg.communicate(timeout=_LEAST_SECONDS + size // _SLOWEST_BYTES_A_SECOND)
        except subprocess.TimeoutExpired as error:
            gpg.kill()
            raise StampsyncError(f"gpg was ended after {error.timeout:g} s") from None
    if gpg.returncode < 0:
        raise StampsyncError(f"gpg was ended by signal {-gpg.returncode}")
    return _Status(output, gpg.returncode, log)


def _require_working_agent(status: _Status) -> None:
    """Without its agent GnuPG finds no secret key, which must not get a good file rejected."""
    if "SESSION_KEY" not in status.words and re.search(rb"(?m)^gpg: (.*\bagent\b|Fatal|keyblock resource)", status.log):
        raise StampsyncError(f"gpg does not work here ({last_words(status.log)})")


def _fault(status: _Status) -> str | None:
    """The words are all our own, as GnuPG's could quote the message."""
    words = status.words
    if "BEGIN_DECRYPTION" not in words and "ENC_TO" not in words:
        return "it is not encrypted" if "PLAINTEXT" in words else "it is not an OpenPGP message, or is cut off"
    if "SESSION_KEY" not in words:
        if len(status.of("NO_SECKEY")) < len(status.of("ENC_TO")) and not status.key_errors <= {_NO_SECRET_KEY}:
            return _DAMAGED
        keys = ", ".join(key for key, *_ in status.of("NO_SECKEY")[:5])
        return (
            f"it is not for our key{f', but for {keys}' if keys else ''}" if "BEGIN_DECRYPTION" in words else _DAMAGED
        )
    if b"--max-output" in status.log:
        return f"it unpacks to over {_MAX_RATIO} times its size, which is the limit"
    order = [word for word in words if word in ("BEGIN_DECRYPTION", "PLAINTEXT", "DECRYPTION_OKAY", "END_DECRYPTION")]
    if order.count("PLAINTEXT") > 1 or order.count("BEGIN_DECRYPTION") > 1:
        return "it holds more than one message"
    if "BADSIG" in words:
        return _BAD_SIGNATURES["BADSIG"]
    if order != ["BEGIN_DECRYPTION", "PLAINTEXT", "DECRYPTION_OKAY", "END_DECRYPTION"]:
        return _DAMAGED
    # A signature that cannot be checked gives an error code too, and a message may have one beside the right one.
    is_explained = {"ERRSIG", *_BAD_SIGNATURES}.intersection(words)
    if {"DECRYPTION_FAILED", "BADMDC", "NODATA", "UNEXPECTED", "BADARMOR"}.intersection(words) or (
        status.code and not is_explained
    ):
        return _DAMAGED
    return None


def _signature_fault(status: _Status, signers: list[Key]) -> str | None:
    """Our own keys are in the keyring too, and a signature by one of them is not the sender's."""
    good = {key_id for key_id, *_ in status.of("GOODSIG")}
    primaries = {valid[-1] for valid in status.of("VALIDSIG") if good & {valid[0], valid[0][-16:], valid[0][:16]}}
    if primaries.intersection(key.fingerprint for key in signers):
        return None
    if reason := next((reason for word, reason in _BAD_SIGNATURES.items() if word in status.words), None):
        return reason
    others = ", ".join([*good, *(key_id for key_id, *_ in status.of("ERRSIG"))][:5])
    return f"it is not signed by `signer`, but by {others}" if others else "it is not signed, and `signer` is set"


def _open(home: Home, path: Path, session_key: str) -> IO[bytes]:
    return io.BufferedReader(_Plaintext(home, path, session_key), 1 << 16)


class _Plaintext(io.RawIOBase):
    _gpg: subprocess.Popen[bytes] | None = None

    def __init__(self, home: Home, path: Path, session_key: str) -> None:
        self._home = home  # It goes when nothing refers to it.
        with path.open("rb") as file:
            self._gpg = home.start(
                ["--skip-verify", "--output", "-", "--decrypt"],
                ("--override-session-key-fd", session_key),
                stdin=file,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        assert self._gpg
        assert self._gpg.stdout
        size = os.readv(self._gpg.stdout.fileno(), [buffer])
        if not size and (code := self._gpg.wait()):  # The end of the pipe is not always the end of the message.
            raise StampsyncError(f"gpg stopped with code {code} as it read a message that it had proved")
        return size

    def close(self) -> None:
        if self._gpg and not self.closed:
            with self._gpg:
                self._gpg.kill()
        super().close()
