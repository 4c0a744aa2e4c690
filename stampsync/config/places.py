"""How two stores lie to each other."""

import os
import re
import stat
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cache
from pathlib import Path

from stampsync.plugin import ConfigError, Store


def splits(location: str) -> Iterator[tuple[str, str]]:
    """Yield each folder above a location, with the path from there."""
    return ((location[: slash.start()], location[slash.end() :]) for slash in re.finditer("/", location))


class Paths:
    """With `look`, it asks the filesystem too: a bind mount, or another letter case, gives one folder two paths."""

    def __init__(self, *, look: bool) -> None:
        self._stat: Callable[[str], os.stat_result | None] = cache(_stat) if look else lambda path: None
        self.lineage = cache(self._lineage)

    def _lineage(self, place: Store | Path) -> dict[Hashable, str]:
        """Map each way to know this place, or a folder above it, to the prefix that leads from there to here."""
        location = str(place) if isinstance(place, Path) else place.canonical or place.location
        keys: dict[Hashable, str] = dict(splits(f"{location.rstrip('/')}/"))
        for folder, prefix in list(keys.items()) if isinstance(place, Path) or place.local_path else ():
            if found := self._stat(str(folder) or "/"):
                keys[found.st_dev, found.st_ino] = prefix
        return keys

    def prefix(self, inner: Store | Path, outer: Store) -> str | None:
        """Give the prefix under `outer` at which `inner` lies: "" if they are one place, None if it is elsewhere."""
        above = self.lineage(inner)
        return next((above[key] for key, prefix in self.lineage(outer).items() if not prefix and key in above), None)

    def may_lie_in(self, inner: Store, outer: Store) -> bool:
        """A URL on the command line has no options to name its server, so its spelling counts too."""
        return self.prefix(inner, outer) is not None or f"{inner.location}/".startswith(f"{outer.location}/")

    def check_folder(self, store: Store) -> None:
        for path, _ in splits(f"{store.local_path}/") if store.local_path else ():
            if (found := self._stat(path or "/")) and not stat.S_ISDIR(found.st_mode):
                raise ConfigError(f"{path} is a file, not a folder")


def check_target(target: Store, source: Store, paths: Paths) -> None:
    if paths.prefix(target, source) is not None:
        raise ConfigError(f"{target.location} is, or lies inside, the source {source.location}")
    paths.check_folder(target)


def own_paths_in(source: Store, own_paths: Iterable[Path], paths: Paths) -> set[str]:
    return {found.rstrip("/") for path in own_paths if (found := paths.prefix(path, source))}


def _stat(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError:
        return None
