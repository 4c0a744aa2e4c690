"""The backend contract: what the one transfer sequence needs from a place that holds files.

Paths are relative to the store's root and use `/`; the root itself is `""`.
A backend holds no policy. It never turns "cannot reach" into "absent".
"""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

from msgspec import Struct

from stampsync.plugin.payload import Payload

Result = TypeVar("Result")
Replies = Generator[Callable[[], Result], None, None]
"""A function for each file, in order, that returns or raises as the method for one file does.

Closing the generator gives up the files that were not reached, and waits for those that are under way.
"""
Use = Literal["source", "kept source", "destination"]


class Entry(Struct, gc=False):
    """One name in a store, as it was when it was listed."""

    path: str
    kind: Literal["file", "folder", "link", "other"]
    size: int = 0
    modified_ns: int = 0
    identity: str = ""
    """Differs once the content does, as far as the store can tell, and survives a claim. An ETag, say."""
    changed_ns: int | None = None
    """When it last changed, by a clock that a sender cannot set. With None, it is watched until it settles."""
    sees_writers: bool = False
    """True if a half-written file is never listed, or if `claim` notices its writer."""
    mode: int | None = None
    created_ns: int | None = None


class Claim(Struct, gc=False):
    """A hold on one version of a source file. Backends may subclass it to carry more."""

    entry: Entry
    hidden_at: str | None = None
    """The path that the file was moved to, if it was moved out of the sender's reach."""


class Source(ABC):
    """A store while one batch is taken from it."""

    def claim(self, entry: Entry, hideout: str | None) -> Claim:
        """Take hold of the listed version, or raise `NotReady` or `Absent`.

        A store that can rename moves the file to the folder named `hideout`, beside it; a file that an
        earlier run left in such a folder stays there. Other stores remember the version, as this default
        does. With no `hideout` the source is to be kept, and must not be touched.
        """
        return Claim(entry)

    def claim_all(self, wanted: Sequence[tuple[Entry, str | None]]) -> Replies[Claim]:
        """Override it to overlap round trips. When closed early, put back what was hidden and not handed over."""
        return (partial(self.claim, entry, hideout) for entry, hideout in wanted)

    @abstractmethod
    def read_claimed(self, claim: Claim) -> Iterator[bytes]:
        """Yield the claimed version's bytes, or raise `NotReady`, at the latest after the last chunk."""

    @abstractmethod
    def remove(self, claim: Claim) -> None:
        """Remove the claimed version and no other, or raise `NotReady`. One that is gone already is no error."""

    def remove_all(self, claims: Sequence[Claim]) -> Replies[None]:
        """Override it to overlap round trips."""
        return (partial(self.remove, claim) for claim in claims)

    def release(self, claim: Claim) -> None:
        """Put a hidden file back, or raise `NameTaken`."""

    def tidy(self, hideout_path: str) -> None:
        """Remove a folder that an earlier run made for its claims, if it is empty."""

    def flush(self) -> None:
        """Make the claims and removals so far survive a power cut."""


class Destination(ABC):
    """A store while one batch is delivered to it. What `stage` returns is the backend's own affair."""

    @abstractmethod
    def stage(self, path: str, payload: Payload) -> Any:
        """Take in all of `payload`, meant for `path`, where no reader of the archive sees it.

        By the time `publish` shows it, the copy must have been read back, or checked by the server.
        """

    def adopt(self, claim: Claim, payload: Payload) -> Any | None:
        """Stage the claimed file itself, if the result is the same as a copy's. It must drain `payload`."""
        return None

    @abstractmethod
    def publish(self, staged: Any, path: str) -> None:
        """Show a staged copy, whole, at `path`, or raise `NameTaken` and keep it staged.

        After `NameTaken` it is called again with another path, which differs from the one given to `stage`.
        """

    def publish_all(self, copies: Sequence[tuple[Any, str]]) -> Replies[None]:
        """Override it to overlap round trips."""
        return (partial(self.publish, staged, path) for staged, path in copies)

    def replace(self, staged: Any, path: str) -> bool:
        """After `NameTaken`, for a step's output: show the copy in place of the file at `path`, in one step.

        Return False if the store cannot. The file is then removed, and `publish` is called again.
        """
        return False

    @abstractmethod
    def discard(self, staged: Any) -> None:
        """Drop a staged copy that will not be published."""

    def secure(self, path: str) -> None:
        """Have the next flush cover a file that is there already, and its name."""

    def flush(self) -> None:
        """Make all that was staged, published or secured so far survive a power cut."""


class Store(ABC):
    """A place that holds files. Making one does no I/O; threads share it."""

    location: str
    """The root as people see it, and as the ledger keeps it. It holds no secret."""
    canonical: str = ""
    """The root in one spelling, with its server. Where two stores have it, it decides whether they overlap."""
    local_path: Path | None = None
    """The root, if it is a folder that this machine can open."""
    workers: int = 8
    """How many batches are worth running at once."""
    batch_files: int = 32
    batch_bytes: int = 8 << 20
    """A batch ends at either bound; a larger file travels alone."""

    @property
    def removes_what_is_read(self) -> bool:
        """True if the server is known to do so. Reading still loses nothing, but a dry run has reason not to read."""
        return False

    @abstractmethod
    def list(self, folder: str) -> Iterator[Entry]:
        """Yield all that is directly in a folder, hidden names too. Raise `Absent` or `Unreachable`.

        A store that hides its claims lists hideouts first, oldest first, so that old versions go before new ones.
        Files are claimed while this is consumed: hideouts made for those must not show up in it.
        """

    @abstractmethod
    def stat(self, path: str) -> Entry | None:
        """Describe a file or folder, or return None if the store says that there is none."""

    @abstractmethod
    def read(self, path: str) -> Iterator[bytes]:
        """Yield a file's bytes from the storage itself, past any cache. Raise `Absent` if there is none."""

    def read_all(self, paths: Sequence[str]) -> Replies[Iterator[bytes]]:
        """Override it to overlap the waits for small files."""
        return (partial(self.read, path) for path in paths)

    @abstractmethod
    def as_source(self) -> AbstractContextManager[Source]:
        """Begin a batch. One thread uses the result."""

    @abstractmethod
    def as_destination(self, owner: str, files: int) -> AbstractContextManager[Destination]:
        """Begin a batch of so many files. What it stages must be found again by `sweep(owner)`."""

    def sweep(self, owner: str) -> None:
        """Remove what `owner` staged and never published. None of its batches is running."""

    def examine(self, use: Use) -> Iterator[str]:
        """For `stampsync check`: try what this use needs, and yield a line on each thing that the server allows.

        Raise for one that would make files fail. Touch nobody's files.
        """
        return iter(())

    def close(self) -> None:
        """Let go of connections. The store connects again if it is used again."""


class Backend(Store, Source, Destination):
    """All three roles in one class, for a store that keeps nothing from one call to the next."""

    def as_source(self) -> AbstractContextManager[Source]:
        return contextlib.nullcontext(self)

    def as_destination(self, owner: str, files: int) -> AbstractContextManager[Destination]:
        return contextlib.nullcontext(self)
