"""What a backend's author hands to the suite."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from stampsync.plugin import Entry, Payload, Store

OWNER = "0123abcd"


@dataclass
class Subject:
    store: Store
    """A new store, whose root exists and is empty."""
    write: Callable[[str, bytes], object]
    """Create or replace the file at a path, and its folders, as a sender would: not through `store`."""
    unreachable: Store | None = None
    """A store whose server is down, if the backend has servers."""
    large: int = 17 << 20
    """A size at which the backend sends a file in several parts."""
    many: int = 50
    """A number of files at which a listing takes several pages."""
    names: Sequence[str] = ("a b+c", "100%25 #1?", "-[1]{x}&=;'", "größe/日本語", "n" * 200, "new\nline")
    """Odd names that the storage can hold."""

    def entries(self, folder: str = "") -> Iterator[Entry]:
        """Walk all that the store lists, hidden names too."""
        for entry in list(self.store.list(folder)):
            yield entry
            if entry.kind == "folder":
                yield from self.entries(entry.path)

    def entry(self, path: str) -> Entry:
        return {entry.path: entry for entry in self.entries()}[path]

    def files(self, hidden: bool = True) -> dict[str, bytes]:
        paths = [entry.path for entry in self.entries() if entry.kind == "file"]
        return {path: b"".join(self.store.read(path)) for path in paths if hidden or not is_hidden(path)}

    def leftovers(self) -> list[str]:
        return [entry.path for entry in self.entries() if is_hidden(entry.path)]


def is_hidden(path: str) -> bool:
    return "/." in f"/{path}"


def noise(size: int, seed: int = 0) -> bytes:
    return random.Random(seed).randbytes(size)


def pieces(data: bytes, size: int = 700_001) -> Iterator[bytes]:
    """Cut at an odd size, which no backend's own blocks will match."""
    return (data[start : start + size] for start in range(0, len(data), size))


def payload_of(data: bytes) -> Payload:
    return Payload(pieces(data), len(data), "blake3", modified_ns=1_700_000_000 * 10**9, mode=0o640)
