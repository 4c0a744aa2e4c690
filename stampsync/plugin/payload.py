"""Checksums, and a file's bytes on their way to a destination."""

import importlib
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Protocol, cast

from stampsync.plugin.errors import NotReady, StampsyncError

_MODULES = {
    "blake3": "blake3",
    "xxh128": "xxhash",
    "md5": "hashlib",
    "sha1": "hashlib",
    "sha256": "hashlib",
    "sha512": "hashlib",
}
ALGORITHMS = tuple(_MODULES)


class Hasher(Protocol):
    def update(self, data: bytes, /) -> object: ...
    def hexdigest(self) -> str: ...


@cache
def hasher(algorithm: str) -> Callable[[], Hasher]:
    return cast("Callable[[], Hasher]", getattr(importlib.import_module(_MODULES[algorithm]), algorithm))


def checksum_of(chunks: Iterable[bytes], algorithm: str) -> str:
    """Hash bytes to the form that events and the ledger use: `algorithm:hex`."""
    state = hasher(algorithm)()
    for chunk in chunks:
        state.update(chunk)
    return f"{algorithm}:{state.hexdigest()}"


class Payload:
    """A file's bytes, hashed as they pass. Iterate over it once; `checksum` is set at the end."""

    __slots__ = ("_algorithm", "_chunks", "checksum", "mode", "modified_ns", "size")

    def __init__(
        self, chunks: Iterable[bytes], size: int, algorithm: str, modified_ns: int = 0, mode: int | None = None
    ) -> None:
        self._chunks, self._algorithm = chunks, algorithm
        self.size, self.modified_ns, self.mode = size, modified_ns, mode
        self.checksum = ""

    def __iter__(self) -> Iterator[bytes]:
        state, seen = hasher(self._algorithm)(), 0
        for chunk in self._chunks:
            state.update(chunk)
            seen += len(chunk)
            yield chunk
        if seen != self.size:  # A connection that ends early can look like the end of the file.
            raise NotReady(f"it gave {seen} bytes, but was listed with {self.size}")
        self.checksum = f"{self._algorithm}:{state.hexdigest()}"

    def drain(self) -> str:
        """Read the bytes only for their checksum."""
        for _ in self:
            pass
        return self.checksum

    def blocks(self, size: int) -> Iterator[bytes]:
        """Yield the bytes in blocks of exactly `size`, and then the rest."""
        pieces: list[bytes | memoryview] = []
        room = size
        for chunk in self:
            rest = memoryview(chunk)
            while len(rest) >= room:
                block, rest = b"".join([*pieces, rest[:room]]), rest[room:]
                pieces, room = [], size
                yield block
            pieces.append(rest)
            room -= len(rest)
        if room < size:
            yield b"".join(pieces)

    def verify(self, copy: Iterable[bytes]) -> None:
        """Raise unless a copy, read back, holds the bytes that passed."""
        if checksum_of(copy, self._algorithm) != self.checksum:
            raise StampsyncError("the copy, read back, differs from the source")
