"""What wakes the watcher, and what does not."""

import ctypes
import datetime as dt
import errno
import os
import signal
import time
from pathlib import Path

import pytest

from stampsync.local import LocalStore
from stampsync.plugin import new_hideout

DAY = "date=2024-01-15"


def inotify_watches():
    infos = [path for path in Path("/proc/self/fdinfo").iterdir() if path.exists()]
    return sum(path.read_text().count("inotify wd:") for path in infos if path.exists())


def test_files_from_before_the_start_and_in_a_folder_that_is_moved_in(site, watch):
    site.land(f"{DAY}/early.csv", "early")
    watcher = watch("landing")
    watcher.wait("delivered")
    (site.home / "outside/deep").mkdir(parents=True)
    (site.home / "outside/deep/a.csv").write_text("a")
    (site.home / "outside").rename(site.landing / "date=2024-01-16")
    watcher.wait("delivered", 2)
    site.land("date=2024-01-16/deep/b.csv", "b")
    watcher.wait("delivered", 3)
    assert watcher.stop()["delivered"] == 3
    assert sorted(site.files("raw").values()) == [b"a", b"b", b"early"]
    assert not site.files("landing")
    assert "sources are removed" in watcher.log


def test_files_whose_events_overflowed(site, watch):
    watcher = watch()
    watcher.catch_up()
    watcher.process.send_signal(signal.SIGSTOP)
    os.waitpid(watcher.process.pid, os.WUNTRACED)
    noise = [site.land(".one"), site.land(".two")]
    for number in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())):
        os.utime(noise[number % 2])
    site.land("new/lost.csv")
    watcher.process.send_signal(signal.SIGCONT)
    assert watcher.wait("delivered", 2)[1]["source"].endswith("lost.csv")
    site.land("new/later.csv")
    assert watcher.wait("delivered", 3)[2]["source"].endswith("later.csv")


def test_polling_needs_no_events(site, watch):
    watcher = watch("--poll", "--rescan", "0.1s")
    watcher.catch_up()
    watcher.catch_up()
    descriptors = Path(f"/proc/{watcher.process.pid}/fd")
    assert not any("inotify" in os.path.realpath(link) for link in descriptors.iterdir())


def refuse_watch(*_):
    ctypes.set_errno(errno.ENOSPC)
    return -1


@pytest.mark.parametrize(
    ("target", "stand_in", "why"),
    [
        ("stampsync.local.LocalStore.is_on_own_disk", lambda self: False, "gives no events"),
        ("stampsync.watch.inotify.inotify_add_watch", refuse_watch, "max_user_watches"),
    ],
)
def test_it_polls_unasked_where_it_gets_no_events(site, serve, monkeypatch, target, stand_in, why):
    monkeypatch.setattr(target, stand_in)
    monkeypatch.setattr("stampsync.watch.loops.POLL", 0.05)
    site.feed("settle = 0")
    watcher = serve(rescan=None)
    site.land("a.csv")
    watcher.wait("delivered")
    (note,) = watcher.notes
    assert "polling" in note
    assert why in note


def test_it_polls_once_it_runs_out_of_watches(site, serve, monkeypatch):
    site.feed("settle = 0")
    watcher = serve()
    monkeypatch.setattr("stampsync.watch.inotify.inotify_add_watch", refuse_watch)
    site.land("new/a.csv")
    watcher.wait("delivered")
    assert "max_user_watches" in watcher.notes[0]


@pytest.mark.parametrize("how", ["rename", "link"])
def test_an_upload_that_gets_its_name_at_the_end(site, serve, how):
    site.feed("settle = 0")
    watcher = serve()
    part, final = site.land("a.csv.filepart", "whole"), site.landing / "a.csv"
    if how == "rename":
        part.rename(final)
    else:
        os.link(part, final)
        part.unlink()
    watcher.wait("delivered")
    assert site.files("raw") == {f"{DAY}/a_20240115.csv": b"whole"}


def test_an_event_costs_no_scan_and_a_claim_wakes_nothing(site, serve, monkeypatch):
    site.feed('settle = 0\nmatch = "*.csv"')
    (site.landing / "quiet").mkdir()
    watcher = serve()
    listed = []
    monkeypatch.setattr(LocalStore, "list", lambda self, folder: listed.append(folder) or iter(()))
    site.land("other.txt")
    site.land("a.part").rename(site.landing / "a.csv")
    watcher.wait("delivered")
    time.sleep(0.4)
    assert (listed, watcher.passes) == ([], 2)


def test_watches_follow_a_renamed_folder_and_leave_one_that_moves_out(site, serve):
    site.feed("settle = 0")
    (site.landing / "old/inner").mkdir(parents=True)
    (site.landing / "leaving/inner").mkdir(parents=True)
    before = inotify_watches()
    watcher = serve()
    (site.landing / "old").rename(site.landing / "new")
    (site.landing / "leaving").rename(site.home / "left")
    site.land("a.csv")
    watcher.wait("delivered")
    (site.home / "left/inner/safe.csv").write_text("safe")
    file = site.land("new/inner/b.csv")
    assert watcher.wait("delivered", 2)[1].source == str(file)
    assert inotify_watches() - before == 3
    assert site.files("left") == {"inner/safe.csv": b"safe"}


def test_a_file_moves_once_it_has_settled(site, serve):
    site.feed('settle = "0.5s"')
    watcher = serve()
    file = site.land("a.csv", "one")
    written = file.stat().st_ctime
    watcher.wait("delivered")
    assert time.time() - written >= 0.5
    assert not watcher.events("waiting")


def test_a_file_is_left_while_it_is_open(site, serve):
    site.feed("settle = 0")
    watcher = serve()
    with open(site.landing / "a.csv", "wb", buffering=0) as file:
        file.write(b"half")
        assert watcher.wait("waiting")[0].reason == "it is open for writing"
        file.write(b" and half")
    watcher.wait("delivered")
    assert list(site.files("raw").values()) == [b"half and half"]


@pytest.mark.parametrize("renamed", ["", "sub/a.csv", "sub"])
def test_a_writer_that_leases_cannot_see(site, serve, no_leases, renamed):
    site.feed('settle = "0.1s"')
    (site.landing / "sub").mkdir()
    watcher = serve()
    with open(site.landing / "sub/a.csv", "wb", buffering=0) as file:
        file.write(b"half")
        if renamed:
            (site.landing / renamed).rename(site.landing / f"{renamed}2")
        assert watcher.wait("waiting")[0].reason == "it is open for writing"
        watcher.rescan()
        assert not site.files("raw")
        file.write(b" and half")
    watcher.wait("delivered")
    assert list(site.files("raw").values()) == [b"half and half"]


def test_setting_the_mtime_of_a_closed_upload_is_no_write(site, serve, no_leases):
    site.feed("settle = 0")
    watcher = serve()
    upload = site.land(".a.csv.XyZ")
    at_cwd, omit = -100, (1 << 30) - 2
    assert ctypes.CDLL(None).utimensat(at_cwd, bytes(upload), (ctypes.c_long * 4)(0, omit, 10**9, 0), 0) == 0
    upload.rename(site.landing / "a.csv")
    watcher.wait("delivered")
    assert not watcher.events("waiting")


def test_what_a_killed_run_left_claimed_goes_before_a_newer_file(site, serve):
    site.feed("settle = 0")
    watcher = serve()
    site.land(f"{new_hideout(dt.date(2024, 1, 15))}/a.csv", "older")
    site.land("a.part", "newer").rename(site.landing / "a.csv")
    watcher.wait("delivered", 2)
    assert site.files("raw") == {f"{DAY}/a_20240115.csv": b"older", f"{DAY}/a_20240115_v2.csv": b"newer"}


def test_a_kept_source_moves_again_only_when_it_changes(site, watch):
    site.feed("keep_source = true")
    watcher = watch("--rescan", "0.1s")
    site.land("a.part", "one").rename(site.landing / "a.csv")
    watcher.wait("delivered")
    watcher.catch_up()
    site.land("a.part", "two").rename(site.landing / "a.csv")
    watcher.wait("delivered", 3)
    summary = watcher.stop()
    assert (summary["delivered"], summary["duplicate"], summary["unchanged"]) == (3, 0, 0)
