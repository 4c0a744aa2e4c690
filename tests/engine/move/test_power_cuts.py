"""Power fails before each call of a run. What was not flushed is discarded, and the next day's run must cope."""

import contextlib
import hashlib
import itertools
import os
import shutil
import sqlite3
import stat
from pathlib import Path

import pytest

import stampsync
from stampsync.config import Choice
from stampsync.engine.context import Observer
from stampsync.engine.move import transfer
from stampsync.query.context import Query
from stampsync.query.verify import verify_all

pytestmark = pytest.mark.sqlite_file

DAY = "date=2024-01-15"
OLD = {f"{DAY}/same_20240115.csv": b"same", f"{DAY}/changed_20240115.csv": b"first"}
LANDED = {"new.csv": b"new", "same.csv": b"same", "changed.csv": b"second", "acme/deep.csv": b"deep"}
FINAL = {
    **OLD,
    f"{DAY}/new_20240115.csv": b"new",
    f"{DAY}/changed_20240115_v2.csv": b"second",
    f"acme/{DAY}/deep_20240115.csv": b"deep",
}


class Disk:
    """What has been flushed under one folder: each file's bytes, and each folder's names."""

    def __init__(self, root):
        self.root, self.flushed, self._pinned = root, {}, {}

    def flush(self, inode=None):
        for path in (self.root, *self.root.rglob("*")):
            found = self._pin(path)
            if inode in (None, found):
                self.flushed[found] = path.read_bytes() if path.is_file() else self._names(path)

    def flush_unnamed(self):
        for link in Path("/proc/self/fd").iterdir():
            if link.is_file() and not link.stat().st_nlink and link.readlink().is_relative_to(self.root):
                self.flushed[self._pin(link)] = link.read_bytes()

    def image(self, *, names_survive, bytes_survive):
        """Map paths to bytes, and folders to None, as the disk would show them after the cut."""
        image = {}

        def visit(inode, path):
            fd = self._pinned[inode]
            if stat.S_ISREG(os.fstat(fd).st_mode):
                image[path] = os.pread(fd, 99, 0) if bytes_survive else self.flushed.get(inode, b"")
                return
            image[path] = None
            names = self._names(self.root / path) if names_survive else self.flushed.get(inode, {})
            for name, child in names.items():
                visit(child, os.path.join(path, name))

        visit(self._pin(self.root), "")
        return tuple(sorted(image.items()))

    def close(self):
        for fd in self._pinned.values():
            os.close(fd)

    def _names(self, folder):
        return {path.name: self._pin(path) for path in folder.iterdir()}

    def _pin(self, path):
        """An open descriptor keeps an inode's bytes, and keeps its number from being used again."""
        inode = path.stat().st_ino
        if inode not in self._pinned:
            self._pinned[inode] = os.open(path, os.O_RDONLY)
        return inode


def restore(root, image):
    shutil.rmtree(root, ignore_errors=True)
    for path, data in image:
        (root / path).mkdir() if data is None else (root / path).write_bytes(data)


def cuts(mover):
    """Run once, and list each state in which a cut could leave the source, the archive and the ledger."""
    site = mover.site
    for path, data in OLD.items():
        site.land(path.partition("/")[2], data)
    mover.run()
    for path, data in LANDED.items():
        site.land(path, data)
    landing, raw, states = Disk(site.landing), Disk(site.raw), {}
    landing.flush()
    raw.flush()
    fates = [{"names_survive": names, "bytes_survive": data} for names, data in ((0, 0), (1, 0), (1, 1))]

    def before(call, arguments):
        # Only commits reach these files, and each is flushed; see test_ledger.
        ledger = tuple((path.name, path.read_bytes()) for path in sorted(site.home.glob(".stampsync/*[el]")))
        for one, other in itertools.product(fates, fates):
            if one == other or "mode" in (site.home / "stampsync.toml").read_text():  # A rename needs one disk.
                states[landing.image(**one), raw.image(**other), (("", None), *ledger)] = None
        if call.startswith("flush"):
            inode = os.fstat(arguments[0]).st_ino
            for disk in (landing, raw):
                if call == "flush_file":
                    disk.flush(inode)
                elif inode == disk.root.stat().st_ino:
                    disk.flush()
                    disk.flush_unnamed()
            raw.flushed |= {key: value for key, value in landing.flushed.items() if isinstance(value, bytes)}

    mover.run(before)
    before("end", ())
    landing.close()
    raw.close()
    return list(states)


def check_cut(mover, landing, raw, ledger):
    site = mover.site
    visible = {path: data for path, data in raw if data is not None and not path.startswith(".")}
    assert OLD.items() <= visible.items() <= FINAL.items(), "a partial or overwritten file is visible"
    assert set(LANDED.values()) <= {data for _, data in landing} | set(visible.values()), "a file is lost"
    unclaimed = {path for path, _ in landing} & set(LANDED)
    for folder, image in ((site.landing, landing), (site.raw, raw), (site.home / ".stampsync", ledger)):
        restore(folder, image)
    summary = mover.run(date="2024-01-16")[-1]
    expected = dict(FINAL)
    for path in unclaimed:  # The first run never began on these, so they belong to the second day.
        folder, _, name = path.rpartition("/")
        expected = {key: data for key, data in expected.items() if key in OLD or data != LANDED[path]}
        expected[os.path.join(folder, "date=2024-01-16", name.replace(".", "_20240116."))] = LANDED[path]
    assert (summary.failed, site.files("raw")) == (0, expected), "not exactly once"
    assert [path.name for path in site.landing.rglob("*")] == ["acme"]
    assert not list(site.raw.glob(".*"))


@pytest.mark.parametrize("ledger_survives", [True, False])
def test_a_power_cut_at_any_step(mover, ledger_survives):
    states = {(landing, raw, ledger if ledger_survives else ()): None for landing, raw, ledger in cuts(mover)}
    assert len(states) > 10
    for state in states:
        check_cut(mover, *state)


@pytest.mark.parametrize("mover", ["copy"], indirect=True)
@pytest.mark.parametrize("skipped", [1, 2, 3])
def test_the_check_notices_each_missing_flush(mover, monkeypatch, skipped):
    run = transfer._Batch.run

    def careless(batch):
        calls = itertools.count(1)
        for side in (batch._source, batch._target):
            side.flush = lambda flush=side.flush: next(calls) == skipped or flush()
        run(batch)

    with monkeypatch.context() as patch:
        patch.setattr(transfer._Batch, "run", careless)
        states = cuts(mover)
    with pytest.raises(AssertionError, match=r"partial|lost|exactly once"):  # noqa: PT012
        for state in states:
            check_cut(mover, *state)


def flushed_when(mover, disk, moment):
    """Run once. Give the files that a cut would have left at the first call which `moment` accepts, or at the end."""
    seen = []

    def before(call, arguments):
        if not seen and (call == "end" or moment(call)):
            seen.append({path: data for path, data in disk.image(names_survive=0, bytes_survive=0) if data is not None})
        if call == "flush_file":
            disk.flush(os.fstat(arguments[0]).st_ino)
        elif call == "flush_filesystem" and os.fstat(arguments[0]).st_ino == disk.root.stat().st_ino:
            disk.flush()

    mover.run(before)
    before("end", ())
    disk.close()
    return seen[0]


def test_a_removal_is_flushed_or_the_claim_could_return_as_the_latest_version(mover):
    mover.site.land("a.csv", b"first")
    landing = Disk(mover.site.landing)
    landing.flush()
    assert flushed_when(mover, landing, lambda call: False) == {}


def test_a_copy_that_someone_never_flushed_is_flushed_before_its_duplicate_goes(mover):
    mover.site.land("a.csv", b"first")
    mover.site.land(f"../raw/{DAY}/a_20240115.csv", b"first")
    flushed = flushed_when(mover, Disk(mover.site.raw), lambda call: not mover.site.files("landing"))
    assert flushed == {f"{DAY}/a_20240115.csv": b"first"}


def test_a_copy_that_a_dead_run_named_is_flushed_before_it_is_recorded(mover, monkeypatch):
    site = mover.site
    site.land("a.csv", b"first")
    with monkeypatch.context() as patch:
        patch.setattr(transfer._Batch, "_record", lambda batch: 1 / 0)
        mover.run()

    def is_recorded(_):
        with contextlib.closing(sqlite3.connect(site.home / ".stampsync/ledger.sqlite")) as ledger:
            return ledger.execute("SELECT * FROM files").fetchall()

    assert flushed_when(mover, Disk(site.raw), is_recorded) == {f"{DAY}/a_20240115.csv": b"first"}


@pytest.mark.parametrize("with_checksum", [False, True])
def test_a_power_cut_on_the_source_before_the_senders_data_was_flushed(mover, with_checksum):
    site, whole = mover.site, b"1,one\n2,two\n"
    site.config((site.home / "stampsync.toml").read_text() + 'checksum_file = "{name}.md5"' * with_checksum)
    file = site.land("a.csv", whole[:6])
    if with_checksum:
        site.land("a.csv.md5", hashlib.md5(whole).hexdigest())
    landing, states = Disk(site.landing), {}
    landing.flush()
    file.write_bytes(whole)

    def before(call, arguments):
        image = landing.image(names_survive=True, bytes_survive=False)
        # Until we have touched it, only a checksum file can tell a stump from a short file.
        if with_checksum or not file.exists():
            states[image, tuple(site.files("raw").items()), tuple(site.files(".stampsync").items())] = None
        if call.startswith("flush") and (inode := os.fstat(arguments[0]).st_ino):
            landing.flush(None if (call, inode) == ("flush_filesystem", site.landing.stat().st_ino) else inode)

    mover.run(before)
    landing.close()
    assert len(states) > 3
    for image, raw, ledger in states:
        restore(site.landing, image)
        for folder, files in (("raw", raw), (".stampsync", ledger)):
            shutil.rmtree(site.home / folder, ignore_errors=True)
            for path, data in files:
                site.land(f"../{folder}/{path}", data)
        mover.run()
        assert set(site.files("raw").values()) <= {whole}


@pytest.mark.parametrize("mover", ["copy"], indirect=True)
@pytest.mark.parametrize("command", ["withdraw", "release", "redate", "prune"])
def test_a_power_cut_at_any_step_of_a_repair(mover, command):
    site, config = mover.site, mover.site.home / "stampsync.toml"
    site.feed('retain = "9d"\nquarantine = "raw/held"')
    site.land("a.csv", b"first")
    mover.run()
    options = {"date": "2024-01-15", "reason": "r"}
    if command == "release":
        stampsync.withdraw("a.csv", config=config, **options)
    raw, states = Disk(site.raw), {}
    raw.flush()

    def before(call, arguments):
        ledger = tuple((path.name, path.read_bytes()) for path in sorted(site.home.glob(".stampsync/*[el]")))
        for names_survive in (False, True):
            states[raw.image(names_survive=names_survive, bytes_survive=False), (("", None), *ledger)] = None
        if call == "flush_file":
            raw.flush(os.fstat(arguments[0]).st_ino)

    mover.before = before
    options |= {"as_date": "2024-01-16"} if command == "redate" else {}
    stampsync.prune(config=config) if command == "prune" else getattr(stampsync, command)(
        "a.csv", config=config, **options
    )
    mover.before = None
    before("end", ())
    raw.close()
    assert len(states) > 3
    for image, ledger in list(states):
        restore(site.raw, image)
        restore(site.home / ".stampsync", ledger)
        assert not mover.run()[-1].failed
        assert list(site.files("raw").values()) in ([b"first"], [] if command == "prune" else [b"first"])
        with Query(Choice(config=config)) as query:
            assert {finding.event for finding in verify_all(query, None, Observer())} <= {"intact"}
