"""Writing a message for a partner."""

import contextlib
import subprocess
import tempfile
import time
from collections.abc import Iterator
from typing import IO

from msgspec import Struct

from stampsync.plugin import Encrypter, Settings, StampsyncError
from stampsync_pgp.keyring import Keyring, key_files, last_words, one_line


class SigningSettings(Struct, forbid_unknown_fields=True):
    key_file: str
    passphrase: str = ""


class EncryptSettings(Struct):
    encrypt_to: str | list[str]
    sign_with: SigningSettings | None = None
    armor: bool = False


class PgpEncrypter(Encrypter):
    def __init__(self, settings: Settings) -> None:
        chosen = settings.read(EncryptSettings)
        signing, self._armor = chosen.sign_with, chosen.armor
        self._passphrase = one_line(signing.passphrase if signing else "")
        ours = key_files(settings, "sign_with", signing.key_file if signing else None)
        self._keyring = Keyring(ours, key_files(settings, "encrypt_to", chosen.encrypt_to))

    def encrypt(self, chunks: Iterator[bytes], output: IO[bytes]) -> None:
        home, arguments = self._keyring.home(), ["--armor"] * self._armor
        for keys, use, option in ((home.public, "e", "--recipient"), (home.secret, "s", "--local-user")):
            for file in dict.fromkeys(key.file for key in keys):  # A file may keep an old key beside the new one.
                if not (usable := [key for key in keys if key.file == file and key.end(use) > time.time()]):
                    raise StampsyncError(f"the key in {file} has expired, was revoked or is not made for this use")
                arguments += [word for key in usable for word in (option, key.fingerprint)]
        arguments += [*(["--sign"] if home.secret else []), "--encrypt"]
        secret = ("--passphrase-fd", self._passphrase)
        with tempfile.TemporaryFile() as log:
            with home.start(arguments, secret, stdin=subprocess.PIPE, stdout=output, stderr=log) as gpg:
                assert gpg.stdin
                with contextlib.suppress(BrokenPipeError), gpg.stdin:  # Its log says why it left.
                    gpg.stdin.writelines(chunks)
            if gpg.returncode:
                log.seek(0)
                raise StampsyncError(f"it could not be encrypted ({last_words(log.read())})")

    def check(self) -> Iterator[str]:
        home = self._keyring.home()
        yield from (warning for key in home.public for warning in key.warnings("e"))
        yield from (warning for key in home.secret for warning in key.warnings("s"))
        with tempfile.TemporaryFile() as message:
            self.encrypt(iter([b"check"]), message)
