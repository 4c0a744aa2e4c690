"""How two stores lie to each other."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from stampsync.plugin import ConfigError, Store


def path_within(inner: Store | Path, outer: Store) -> str | None:
    """Give the prefix under `outer` at which `inner` lies: "" if they are one place, None if it is elsewhere."""
    path = inner if isinstance(inner, Path) else inner.local_path
    places = str(inner) if isinstance(inner, Path) else inner.location, outer.location
    if isinstance(inner, Store) and inner.canonical and outer.canonical:
        places = inner.canonical, outer.canonical
    here, there = (f"{place.rstrip('/')}/" for place in places)
    if here.startswith(there):
        return here.removeprefix(there)
    if path and outer.local_path:  # A bind mount, or another letter case, gives one folder two paths.
        for folder in (path, *path.parents):
            with contextlib.suppress(OSError):
                if os.path.samefile(folder, outer.local_path):
                    return "".join(f"{part}/" for part in path.relative_to(folder).parts)
    return None


def splits(location: str) -> Iterator[tuple[str, str]]:
    """Yield each folder above a location, with the path from there."""
    return ((location[: slash.start()], location[slash.end() :]) for slash in re.finditer("/", location))


def may_lie_in(inner: Store, outer: Store) -> bool:
    """A URL on the command line has no options to name its server, so its spelling counts too."""
    return path_within(inner, outer) is not None or f"{inner.location}/".startswith(f"{outer.location}/")


def overlap(one: Store, other: Store) -> bool:
    return may_lie_in(one, other) or may_lie_in(other, one)


def check_target(target: Store, source: Store) -> None:
    if path_within(target, source) is not None:
        raise ConfigError(f"{target.location} is, or lies inside, the source {source.location}")
    check_folder(target)


def check_folder(store: Store) -> None:
    for path in (store.local_path, *store.local_path.parents) if store.local_path else ():
        if os.path.exists(path) and not os.path.isdir(path):
            raise ConfigError(f"{path} is a file, not a folder")
