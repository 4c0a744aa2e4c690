"""Signals, reloading, and the faults that a watcher has to outlive."""

import errno
import os
import resource
import runpy
import shutil
import signal
import time
from pathlib import Path

import pytest

from stampsync.local import LocalStore
from stampsync.local.destination import LocalDestination
from stampsync.watch.schedule import Backoff, Schedule


def test_people_are_told_what_is_watched_and_what_moved(site):
    site.land("a.csv")
    process = site.start("watch", "--settle", "0")
    lines = [process.stdout.readline().strip() for _ in range(3)]
    process.terminate()
    assert lines[1] == "landing: watching landing -> raw (sources are removed after delivery)"
    assert lines[2].endswith("landing: 1 delivered")
    assert process.communicate() == ("1 delivered\n", "")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_in_mid_pass_leaves_each_file_delivered_or_in_place(site, watch, number):
    for count in range(3000):
        site.land(f"{count}.csv", str(count))
    watcher = watch()
    site.wait_for(lambda: any(site.landing.glob(".*")) or watcher.events("delivered"))
    summary = watcher.stop(number)
    landed, archived = site.files("landing"), site.files("raw")
    assert sorted(map(int, [*landed.values(), *archived.values()])) == list(range(3000))
    assert summary["delivered"] == len(archived)
    assert not [*site.landing.glob(".*"), *site.raw.glob(".*")]


def test_a_reload_takes_a_good_config_and_keeps_the_old_one_otherwise(site, watch):
    site.feed('match = "*.csv"')
    site.land("a.txt")
    watcher = watch()
    for spoil, why in [(lambda: site.feed("setle = 1"), "setle"), ((site.home / "stampsync.toml").unlink, "read it")]:
        spoil()
        watcher.process.send_signal(signal.SIGHUP)
        site.wait_for(lambda why=why: why in watcher.log)
        watcher.catch_up()
        assert list(site.files("landing")) == ["a.txt"]
    assert watcher.log.count("the old config stays in use") == 2
    site.feed()
    watcher.process.send_signal(signal.SIGHUP)
    assert watcher.wait("delivered", 3)[2]["source"].endswith("a.txt")
    assert watcher.stop()["delivered"] == 3


def test_closing_leaves_no_descriptor_open(site, serve):
    site.feed()
    before = len(os.listdir("/proc/self/fd"))
    for _ in range(3):
        serve().close()
    site.wait_for(lambda: len(os.listdir("/proc/self/fd")) <= before, 10)


@pytest.mark.parametrize("how", ["renamed", "removed"])
def test_a_landing_folder_that_is_made_anew(site, serve, how):
    site.feed("settle = 0")
    watcher = serve()
    site.landing.rename(site.home / "away") if how == "renamed" else site.landing.rmdir()
    site.landing.mkdir()
    assert str(site.landing) in watcher.wait("failed")[0].reason
    for count in (1, 2):
        site.land(f"{count}.csv")
        watcher.wait("delivered", count)


def test_a_landing_folder_that_appears_between_the_watch_and_the_scan(site, serve, monkeypatch):
    def absent_this_once(store):
        monkeypatch.setattr(LocalStore, "is_on_own_disk", is_on_own_disk)
        raise FileNotFoundError

    is_on_own_disk = LocalStore.is_on_own_disk
    monkeypatch.setattr(LocalStore, "is_on_own_disk", absent_this_once)
    site.feed("settle = 0")
    watcher = serve()
    for count in (1, 2):
        site.land(f"{count}.csv")
        watcher.wait("delivered", count)


def test_a_source_that_is_absent_is_reported_once_and_nothing_is_missing(site, serve, monkeypatch):
    monkeypatch.setattr(Backoff, "delay", lambda self: 0.02)
    site.feed('settle = 0\nexpect = true\ndue = "06:00"', top='timezone = "UTC"')
    site.landing.rmdir()
    watcher = serve()
    time.sleep(0.3)
    assert [(event.event, "unreachable" in event.reason) for event in watcher.heard] == [("failed", True)]
    site.land("a.csv")
    watcher.wait("delivered")


def test_a_destination_that_vanishes_and_comes_back(site, serve, monkeypatch):
    monkeypatch.setattr(Backoff, "delay", lambda self: 0.02)
    site.feed('settle = 0\nrequires = "raw/.mounted"')
    site.raw.mkdir()
    (site.raw / ".mounted").touch()
    watcher = serve()
    site.raw.rename(site.home / "unmounted")
    file = site.land("a.csv")
    assert "requires" in watcher.wait("failed")[0].reason
    assert file.exists()
    assert not site.raw.exists()
    (site.home / "unmounted").rename(site.raw)
    watcher.wait("delivered")
    shutil.rmtree(site.raw / "date=2024-01-15")
    site.land("b.csv")
    watcher.wait("delivered", 2)
    assert len(watcher.events("failed")) == 1


@pytest.mark.parametrize("call", ["_write", "flush"])
def test_a_full_archive_is_reported_once_and_tried_again(site, serve, monkeypatch, call):
    tries = []

    def no_space(*_):
        tries.append(call)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Backoff, "delay", lambda self: 0.02)
    site.feed('settle = "0.1s"\nmode = "0440"')
    watcher = serve()
    with monkeypatch.context() as full:
        full.setattr(LocalDestination, call, no_space)
        site.land("a.csv", "a")
        site.wait_for(lambda: len(tries) >= 2)
        failures = watcher.events("failed")
        site.wait_for(lambda: len(tries) >= 4)
    watcher.wait("delivered")
    assert "No space left" in failures[0].reason
    assert watcher.events("failed") == failures
    assert list(site.files("raw").values()) == [b"a"]


def test_a_ledger_that_cannot_grow(site, watch):
    watcher = watch()
    watcher.catch_up()
    limits = resource.prlimit(watcher.process.pid, resource.RLIMIT_FSIZE)
    full = (site.home / ".stampsync/ledger.sqlite-wal").stat().st_size
    resource.prlimit(watcher.process.pid, resource.RLIMIT_FSIZE, (full, limits[1]))
    site.land("a.csv", "a")
    site.wait_for(lambda: any("ledger" in event["reason"] for event in watcher.events("failed")))
    assert b"a" in site.files("landing").values()
    resource.prlimit(watcher.process.pid, resource.RLIMIT_FSIZE, limits)
    watcher.wait("delivered", 2)
    watcher.stop()
    assert list(site.files("raw").values()).count(b"a") == 1
    assert not site.files("landing")


def test_a_broken_plugin_stops_only_its_own_feed(site, watch):
    info = site.home / "plugins/broken-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[stampsync]\nbroken = broken\n")
    (info.parent / "broken.py").write_text("raise RuntimeError('no good')")
    site.env["PYTHONPATH"] = str(info.parent)
    site.feed('[[feed]]\nname = "other"\nsource = "broken://in"\ndestination = "elsewhere"')
    watcher = watch()
    (failure,) = watcher.wait("failed")
    assert (failure["feed"], "no good" in failure["reason"]) == ("other", True)
    watcher.catch_up()
    watcher.stop()


@pytest.mark.parametrize("arguments", [("--rescan", "0"), ("--rescan", "soon"), ("--metrics-port", "http")])
def test_a_wrong_option_is_named(site, arguments):
    result = site.run("watch", *arguments)
    assert (result.code, arguments[0] in result.err) == (2, True)


def test_backoff_doubles_up_to_its_limit():
    backoff = Backoff(longest=5)
    assert [backoff.delay() for _ in range(5)] == [1, 2, 4, 5, 5]
    backoff.reset()
    assert backoff.delay() == 1


def test_failed_files_are_held_however_many_they_are():
    schedule, paths = Schedule(), [str(number) for number in range(20_000)]
    assert schedule.take(0) == {""}
    schedule.hold(paths, 3600)
    for path in [*paths, "new"]:
        schedule.look(path)
    assert schedule.take(0) == {"new"}


def test_a_flood_of_events_becomes_one_scan():
    schedule = Schedule()
    schedule.take(0)
    for number in range(20_000):
        schedule.look(str(number))
    due = schedule.take(0)
    assert "" in due
    assert len(due) < 11_000
    assert schedule.take(0) == set()


def test_a_short_soak(tmp_path):
    soak = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/soak.py"))["soak"]
    result = soak(tmp_path, files=3000, rate=500, seed=7, kill_every=0.8)
    assert result["files"] == 3000
    assert result["kills"] >= 3
