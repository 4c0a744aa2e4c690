"""Kills, failing calls and meddling senders, at each step of a run."""

import contextlib
import errno
import fcntl
import hashlib
import itertools
import os
import shutil
import signal
from collections import Counter

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stampsync import LedgerError
from stampsync.engine.move.sidecars import Sidecars
from stampsync.local.source import LocalSource

LANDED = {"a.csv": b"first", "acme/b.csv": b"second"}
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def afresh(site):
    site.lose_ledger()
    for folder in (site.landing, site.raw):
        shutil.rmtree(folder, ignore_errors=True)
    for path, data in LANDED.items():
        site.land(path, data)


def at_step(step, action):
    """Give a hook that acts before the nth call, and a list that tells whether it did."""
    calls, acted = itertools.count(), []

    def before(name, _):
        if next(calls) == step:
            acted.append(name)
            action(name)

    return before, acted


def run_and_kill(mover, step, date="2024-01-15"):
    if (child := os.fork()) == 0:
        try:
            mover.run(at_step(step, lambda _: os.kill(os.getpid(), signal.SIGKILL))[0], date)
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])


def assert_moved_once(mover, contents):
    site = mover.site
    summary = mover.run(date="2024-01-20")[-1]
    if summary.waiting:  # Finishing a release that was cut off between link and unlink makes the file fresh.
        summary = mover.run(date="2024-01-21")[-1]
    assert not summary.failed
    assert Counter(site.files("raw").values()) == Counter(contents)
    assert not site.files("landing")
    assert not list(site.home.glob("[lr]*/**/.*"))
    rows = site.sql("SELECT outcome, removed_time > 0 FROM files")
    assert rows == [("delivered", 1)] * len(contents)


def test_a_kill_at_any_step(mover):
    for step in itertools.count():
        afresh(mover.site)
        if not run_and_kill(mover, step):
            break
        assert_moved_once(mover, LANDED.values())
    assert step > 15


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(steps=st.lists(st.integers(3, 30), min_size=2, max_size=4))
def test_kills_during_recovery_with_new_versions_arriving(mover, steps):
    afresh(mover.site)
    contents = list(LANDED.values())
    for number, step in enumerate(steps):
        run_and_kill(mover, step)
        if not (mover.site.landing / "a.csv").exists():
            contents.append(mover.site.land("a.csv", b"version %d" % number).read_bytes())
    mover.run()
    assert_moved_once(mover, contents)
    assert [data for path, data in mover.site.files("raw").items() if "/a_" in path] == [contents[0], *contents[2:]]


@pytest.mark.parametrize("lasting", [False, True])
def test_an_io_error_at_any_step(mover, lasting):
    for step in itertools.count():
        afresh(mover.site)
        calls, failing = itertools.count(), []

        def before(name, _, step=step, calls=calls, failing=failing):
            if next(calls) == step or (lasting and name in failing):
                failing.append(name)
                raise LedgerError("full") if name == "commit" else OSError(errno.EIO, "I/O error")

        with contextlib.suppress(LedgerError):
            mover.run(before)
        if not failing:
            break
        if failing[0] in ("write", "fchmod", "utime") and lasting:
            assert mover.site.files("landing").items() >= {"acme/b.csv": b"second"}.items()
        assert_moved_once(mover, LANDED.values())
    assert step > 15


def test_a_source_replaced_at_any_step_is_a_new_arrival(mover):
    site = mover.site
    for step in itertools.count():
        afresh(site)
        survivors = list(LANDED.values())

        def replace(_, survivors=survivors):
            if (site.landing / "a.csv").exists():
                survivors.remove(b"first")  # The sender overwrote it before it was ours.
            site.land("a.tmp", b"newer").rename(site.landing / "a.csv")

        before, acted = at_step(step, replace)
        mover.run(before)
        if not acted:
            break
        assert_moved_once(mover, [*survivors, b"newer"])
    assert step > 15


@pytest.mark.parametrize("mover", ["portable"], indirect=True)
def test_bytes_that_an_unseen_writer_adds_are_not_removed(mover):
    site = mover.site
    for step in itertools.count():
        afresh(site)
        with (site.landing / "a.csv").open("ab", buffering=0) as upload:
            before, acted = at_step(step, lambda _, upload=upload: upload.write(b" and more"))
            mover.run(before)
        if acted == ["unlink"] and not any(b"more" in data for data in site.files(".").values()):
            break  # It came after the last check: the limit that the manual states.
        mover.run()
        assert b"first and more" in site.files("raw").values()
    assert step > 15


@pytest.mark.parametrize("mover", ["copy", "portable"], indirect=True)
def test_a_copy_that_reads_back_wrong_is_never_published(mover, monkeypatch):
    afresh(mover.site)
    write = os.write
    monkeypatch.setattr(os, "write", lambda fd, data: write(fd, bytes(data).swapcase()))
    *events, _ = mover.run()
    assert [event.reason for event in events] == ["the copy, read back, differs from the source"] * 2
    assert (mover.site.files("landing"), mover.site.files("raw")) == (LANDED, {})


def test_runs_take_turns_and_say_so(site):
    site.land("a.csv")
    folder = os.open(site.landing, os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_EX)
    process = site.start("once", "--settle", "0", "--state", "elsewhere")
    assert any("waiting for another run" in line for line in process.stdout)
    assert list(site.files("landing")) == ["a.csv"]
    os.close(folder)
    assert process.communicate()[0].endswith("1 delivered\n")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_workers_end_with_their_parent_and_the_next_run_finishes(site, number):
    contents = [b"%d" % index for index in range(6000)]
    for data in contents:
        site.land(f"f{data.decode()}.csv", data)
    process = site.start("once", "--settle", "0", "--date", "2024-01-15", "--workers", "2")
    site.wait_for(lambda: len([*site.landing.glob(".stampsync-claim-*")]) > 1 or process.poll() is not None)
    process.send_signal(number)
    process.communicate()  # It returns only when the workers, which share the pipe, have gone too.
    assert number == signal.SIGKILL or not list(site.landing.glob(".*"))
    assert site.once(date="2024-01-16").code == 0
    assert sorted(site.files("raw").values()) == sorted(contents)
    assert os.listdir(site.landing) == []


@pytest.mark.parametrize("mover", ["copy", "rename"], indirect=True)
def test_bytes_that_change_after_their_checksum_was_checked_are_not_published(mover, monkeypatch):
    site = mover.site
    site.feed('checksum_file = "{name}.md5"')
    file = site.land("a.csv", b"right")
    site.land("a.csv.md5", hashlib.md5(b"right").hexdigest())
    os.link(file, site.home / "twin")  # With a second link, a new ctime proves nothing.
    times, save = file.stat(), Sidecars.save

    def swap(sidecars):
        with (site.home / "twin").open("r+b") as same_file:
            same_file.write(b"wrong")
        os.utime(site.home / "twin", ns=(times.st_atime_ns, times.st_mtime_ns))
        save(sidecars)

    monkeypatch.setattr(Sidecars, "save", swap)
    assert (mover.run()[0].reason, site.files("raw")) == ("it no longer matches its checksum file", {})


@pytest.mark.parametrize("mover", ["copy"], indirect=True)
def test_a_file_whose_two_readings_differ_is_not_published(mover, monkeypatch):
    """It is read twice if it has the path, size and mtime of an earlier one."""
    for data in (b"first", b"later"):
        os.utime(mover.site.land("a.csv", data), (1, 1))
        if data == b"later":
            readings = iter([b"later", b"other"])
            monkeypatch.setattr(LocalSource, "read_claimed", lambda *_, readings=readings: iter([next(readings)]))
        events = mover.run()
    assert (events[0].reason, list(mover.site.files("raw").values())) == ("it changed while it was read", [b"first"])


def test_a_removal_that_failed_is_all_that_the_next_run_does(mover):
    mover.site.land("a.csv")
    os.link(mover.site.landing / "a.csv", mover.site.home / "twin")  # So that it is copied, and not renamed.

    def refuse(name, arguments):
        if name == "unlink" and arguments[0] == "a.csv":
            raise OSError(errno.EIO, "I/O error")

    assert [event.event for event in mover.run(refuse)] == ["delivered", "failed", "summary"]
    assert ([event.event for event in mover.run()], mover.site.files("landing")) == (["summary"], {})


IN_WORKERS = """
import errno, itertools, os, sys
if "-c" in sys.orig_argv:
    print("a line from the site's own start-up code")
    from stampsync.local import syscalls
    module = syscalls if hasattr(syscalls, "{call}") else os
    calls, real = itertools.count(1), getattr(module, "{call}")
    def hook(*arguments, **options):
        if next(calls) == {nth}:
            {fault}
        return real(*arguments, **options)
    setattr(module, "{call}", hook)
"""


@pytest.mark.parametrize(
    ("call", "nth", "fault"),
    [
        ("write", 1, "pass"),
        *((call, 300, "os.kill(os.getpid(), 9)") for call in ("rename", "write", "unlink")),
        *((call, 300, "raise OSError(errno.EIO, 'I/O error')") for call in ("write", "unlink")),
        ("flush_filesystem", 2, "os.kill(os.getpid(), 9)"),
        ("flush_filesystem", 2, "raise OSError(errno.EIO, 'I/O error')"),
    ],
)
def test_a_fault_in_a_worker_process(site, call, nth, fault):
    site.feed('mode = "0640"')
    contents = [b"%d" % index for index in range(2001)]
    for data in contents:
        site.land(f"f{data.decode()}.csv", data)
    site.land("../hook/sitecustomize.py", IN_WORKERS.format(call=call, nth=nth, fault=fault))
    path = os.pathsep.join(filter(None, (str(site.home / "hook"), site.env.get("PYTHONPATH"))))
    result = site.once("--workers", "2", env=site.env | {"PYTHONPATH": path})
    assert (result.code, bool(result.events("failed"))) == ((0, False) if fault == "pass" else (1, True))
    assert site.once(date="2024-01-16").code == 0
    assert sorted(site.files("raw").values()) == sorted(contents)
    assert os.listdir(site.landing) == []
