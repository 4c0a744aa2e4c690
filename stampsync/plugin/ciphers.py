"""The cipher contract: reading a feed's files under `decrypt`, and writing copies under `encrypt_to`."""

import contextlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING

if TYPE_CHECKING:
    from stampsync.plugin.contents import Member


class Decrypter(ABC):
    depends_on: Sequence[Path] = ()
    """Its keys. When one of them changes, what it has rejected is checked again."""

    @abstractmethod
    def unlock(self, path: Path) -> Callable[[], IO[bytes]]:
        """Prove all of the message, or raise `Unreadable`. Then give a function that opens its plaintext afresh."""

    def check(self) -> Iterator[str]:
        """For `stampsync check`: raise if it could not work now, and yield a line for each warning."""
        return iter(())


class Encrypter(ABC):
    @abstractmethod
    def encrypt(self, chunks: Iterator[bytes], output: IO[bytes]) -> None:
        """Write one message to a real file."""

    def check(self) -> Iterator[str]:
        """For `stampsync check`: raise if it could not work now, and yield a line for each warning."""
        return iter(())


def contents_of(
    path: Path, name: str, decrypter: Decrypter | None, members: Collection[str]
) -> contextlib.AbstractContextManager[list["Member"]]:
    """Open a feed's file as checks and steps read it."""
    from stampsync.plugin.contents import open_contents

    if decrypter is None:
        return open_contents(path, name, members)
    return open_contents(decrypter.unlock(path), re.sub(r"(?i)(?<=[^/.])\.(pgp|gpg|asc)$", "", name), members)
