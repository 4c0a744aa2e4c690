"""Hooks into each call by which a run changes a disk."""

import os
import threading

import pytest

import stampsync
from stampsync.ledger.database import Database
from stampsync.local import destination, source, syscalls
from stampsync.plugin import disk

CALLS = {
    os: ["write", "rename", "link", "unlink", "mkdir", "rmdir", "fchmod", "utime"],
    syscalls: ["rename_new", "flush_filesystem"],
    disk: ["flush_file"],
}


class Mover:
    """Runs the engine in this process, calling `before(name, arguments)` ahead of each such call and commit."""

    def __init__(self, site, monkeypatch):
        self.site, self.before = site, None
        self._lock = threading.RLock()
        for module, names in CALLS.items():
            for name in names:
                monkeypatch.setattr(module, name, self._hooked(name, getattr(module, name)))
        monkeypatch.setattr(Database, "_commit", self._hooked("commit", Database._commit))

    def _hooked(self, name, call):
        def hooked(*arguments, **options):
            with self._lock:  # Flushes run on several threads.
                if before := self.before:
                    self.before = None
                    try:
                        before(name, arguments)
                    finally:
                        self.before = before
            return call(*arguments, **options)

        return hooked

    def run(self, before=None, date="2024-01-15"):
        self.before = before
        try:
            return list(stampsync.once(config=self.site.home / "stampsync.toml", date=date, settle=0))
        finally:
            self.before = None


@pytest.fixture(
    params=["copy", "rename", "copy, syncfs", "copy, syncfs, few descriptors", "rename, syncfs", "portable"]
)
def mover(request, site, monkeypatch):
    """Each way that a local file can travel."""
    site.feed('mode = "0640"' if "copy" in request.param else "")
    if "syncfs" in request.param:
        monkeypatch.setattr(destination, "_MANY_FILES", 0)
        monkeypatch.setattr(source, "_MANY_FOLDERS", 0)
        monkeypatch.setattr(source, "_MANY_FILES", 1)
    if "few descriptors" in request.param:
        monkeypatch.setattr(destination, "_BATCHES_AT_ONCE", 10**10)
    if request.param == "portable":
        monkeypatch.setattr(syscalls, "LINUX", False)
    return Mover(site, monkeypatch)
