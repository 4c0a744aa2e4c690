"""Whether a feed's places are there.

An unmounted share looks like an empty folder, so the ledger remembers which folders were mounts.
"""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

from stampsync.catalog.locations import located
from stampsync.config import Feed
from stampsync.ledger import Ledger
from stampsync.local.syscalls import is_mount_point
from stampsync.plugin import PluginError, Store, Unreachable


def lost_mounts(ledger: Ledger, store: Store) -> list[str]:
    above = (point for point in ledger.places.mounts() if f"{store.local_path}/".startswith(f"{point}/"))
    return [point for point in above if not is_mount_point(point)]


def require_mounted(ledger: Ledger, store: Store) -> None:
    for point in lost_mounts(ledger, store) if store.local_path else ():
        raise Unreachable(
            f"{store.location} is unreachable: {point} was a mount, and is not now. "
            "Mount it, or if that was meant, run `stampsync adopt`"
        )


def remember_mount(ledger: Ledger, store: Store) -> None:
    """One that holds the ledger too cannot go unnoticed."""
    for folder in (store.local_path, *store.local_path.parents) if store.local_path else ():
        if folder.parent == folder or (ledger.database.folder or Path()).is_relative_to(folder):
            return
        if is_mount_point(str(folder)):
            if str(folder) not in ledger.places.mounts():
                ledger.places.add_mount(str(folder))
            return


def require_reachable(feed: Feed, ledger: Ledger, on_store: Callable[[str], None] = lambda place: None) -> None:
    """Raise unless the feed's places are there. `on_store` hears of each before it is asked, as it may hang."""
    if feed.broken:
        raise PluginError(feed.broken)
    for store in (store for store in (feed.source, *feed.targets) if store.local_path):
        on_store(store.location)
        require_mounted(ledger, store)
        with contextlib.suppress(OSError):  # Whoever uses it says what is wrong. Here it only has to answer.
            os.statvfs(store.location)
    if feed.check_places:
        feed.check_places()
    for store, name in feed.requires:
        on_store(located(store, name))
        if store.stat(name) is None:
            raise Unreachable(f"the feed is unreachable: it requires {located(store, name)}, which is absent")
