"""What a transfer makes sure of before a source may go."""

from collections.abc import Iterator

from stampsync.plugin import Entry, NotReady, Store
from stampsync.plugin.payload import hasher


def is_same_object(entry: Entry, store: Store, path: str) -> bool:
    """Two URLs can lead to one place unnoticed, and a file would then be removed as a duplicate of itself."""
    if entry.changed_ns is None or not (path.endswith(entry.path) or entry.path.endswith(path)):
        return False
    found = store.stat(path)
    return found is not None and (found.identity, found.changed_ns) == (entry.identity, entry.changed_ns)


def matching(chunks: Iterator[bytes], checksum: str) -> Iterator[bytes]:
    """The file matched its checksum file before the claim; this shows that the bytes being delivered do."""
    algorithm, _, digest = checksum.partition(":")
    state = hasher(algorithm)()
    for chunk in chunks:
        state.update(chunk)
        yield chunk
    if state.hexdigest() != digest:
        raise NotReady("it no longer matches its checksum file")
