"""The check contract: a verdict on a file, before it counts as arrived."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from stampsync.plugin.contents import Member


class Incoming(Struct, frozen=True):
    """A file that is about to be delivered."""

    path: Path
    """A private local copy of exactly the bytes that would be published. Only read it."""
    values: Mapping[str, object]
    """For templates, as in `Delivered`."""
    contents: Callable[[Sequence[str]], AbstractContextManager[list["Member"]]]
    """Opens it decrypted and unpacked, given the globs that choose among a zip's members."""


class Check(ABC):
    depends_on: Sequence[Path] = ()
    """Files of its own. When one of them changes, what it has rejected is checked again."""

    @abstractmethod
    def run(self, file: Incoming) -> str | None:
        """Give the reason to reject the file, or None. Raise if there is no verdict, and it is tried again.

        Several threads call it at once. It bounds its own waits. `Unreadable` rejects the file too.
        """

    def check(self) -> None:
        """Raise if it could not run now. Change nothing."""
