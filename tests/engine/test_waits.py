"""Every wait has a bound, and one feed's trouble is its own."""

import datetime as dt
import fcntl
import os
import resource
import shutil
import signal
import sqlite3
import sys
from pathlib import Path

import pytest

from stampsync.config import Choice, load_config
from stampsync.engine.context import Run
from stampsync.engine.run import run_once
from stampsync.ledger import Ledger

WAITING = "import os, pathlib, time; pathlib.Path('pid').write_text(f'{{os.getpid()}} '); time.sleep(600)"
SLOW_STEP = f'[[feed.step]]\ntype = "command"\ncommand = ["{sys.executable}", "-c", "{WAITING}"]\n'


def feeds(site, count, settings=""):
    names = [f"f{number}" for number in range(count)]
    site.config(
        "".join(f'[[feed]]\nname = "{x}"\nsource = "landing/{x}"\ndestination = "raw/{x}"\n{settings}\n' for x in names)
    )
    for name in names:
        site.land(f"{name}/a.csv")


def step_pid(site):
    return int(site.wait_for(lambda: (site.home / "pid").exists() and (site.home / "pid").read_text()))


def is_running(pid):
    return Path(f"/proc/{pid}/cmdline").exists() and bool(Path(f"/proc/{pid}/cmdline").read_bytes())


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_slow_step_holds_up_no_other_feed_and_ends_with_the_run(site, number):
    feeds(site, 2)
    site.config((site.home / "stampsync.toml").read_text().replace("\n[[feed]]", f"\n{SLOW_STEP}[[feed]]"))
    process = site.start("once", "--settle", "0")
    pid = step_pid(site)
    site.wait_for(lambda: site.files("raw/f1"))
    process.send_signal(number)
    process.wait(60)
    site.wait_for(lambda: not is_running(pid))


def test_a_suspended_run_is_named(site):
    site.feed(SLOW_STEP, top='patience = "0.5s"')
    site.land("a.csv")
    first = site.start("once", "--settle", "0")
    step_pid(site)
    first.send_signal(signal.SIGSTOP)
    (failed,) = site.once(date=None).events("failed")
    assert f"process {first.pid} " in failed["reason"]
    assert f"{'' if site.server else 'suspended)'} has held the lock on the steps of sales" in failed["reason"]


@pytest.mark.parametrize("locked", ["landing/acme", "landing"])
def test_runs_whose_sources_are_nested_take_turns(site, locked):
    site.config('patience = "0.3s"\n[[feed]]\nname = "a"\nsource = "landing/acme"\ndestination = "raw"')
    site.land("acme/a.csv")
    fcntl.flock(folder := os.open(site.home / locked, os.O_RDONLY), fcntl.LOCK_EX)
    assert f"process {os.getpid()} " in site.once().events("failed")[0]["reason"]
    os.close(folder)
    assert site.once().counts == {"delivered": 1}


@pytest.mark.sqlite_file
def test_a_locked_ledger_names_its_holder_and_is_not_called_damaged(site):
    site.feed(top='patience = "0.3s"')
    site.once()
    other = sqlite3.connect(site.home / ".stampsync/ledger.sqlite")
    other.execute("BEGIN IMMEDIATE")
    assert f"was locked by process {os.getpid()} " in site.once().err
    other.close()


def test_feeds_settle_together_and_each_line_names_its_feed(site):
    feeds(site, 6, "expect = true")
    process = site.start("once", "--settle", "1h")
    waiting = {next(line for line in process.stdout if "to settle" in line)[:3] for _ in range(6)}
    assert waiting == {f"f{number}:" for number in range(6)}
    lines = site.run("once", "-q", "--date", "2024-01-01", "--to", "2024-01-01").out.splitlines()
    assert sorted(line[:3] for line in lines) == sorted(waiting)


@pytest.mark.parametrize("command", ["once", "watch"])
def test_many_feeds_need_few_descriptors(site, command):
    feeds(site, 300)
    process = site.start(
        command, "-q", "--settle", "0", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    )
    site.wait_for(lambda: len(list(site.raw.glob("*/date=*/*"))) == 300)
    process.send_signal(signal.SIGTERM if command == "watch" else 0)
    assert (process.communicate(), process.returncode) == (("", ""), 0)


def test_alerts_go_on_after_a_run_whose_clock_was_a_year_ahead(site):
    site.feed('expect = true\ndue = "06:00"\ndue_after_days = 1', top='timezone = "UTC"')

    def newly_missing(day):
        config = load_config(Choice(config=site.home / "stampsync.toml"))
        now = dt.datetime.fromisoformat(f"{day}T12:00Z").timestamp()
        with Ledger(config.state) as ledger:
            events = run_once(Run(config, ledger, command="watch", clock=lambda: now))
            return [str(event.date) for event in events if event.event == "missing"]

    newly_missing("2024-01-15")
    assert len(newly_missing("2025-01-15")) > 300
    assert [newly_missing(f"2024-01-{day}") for day in (16, 17)] == [["2024-01-15"], ["2024-01-16"]]


@pytest.mark.sqlite_file
def test_a_watcher_whose_state_is_deleted_removes_nothing_unrecorded(site):
    site.start("watch", "--settle", "0")
    site.land("a.csv")
    site.wait_for(lambda: not os.listdir(site.landing))
    shutil.rmtree(site.home / ".stampsync")
    site.land("b.csv")
    site.wait_for(lambda: not os.listdir(site.landing))
    assert "b.csv" in site.run("log").out


def test_an_sqlite_that_allows_999_parameters(site, monkeypatch):
    def connect(*arguments, real=sqlite3.connect, **options):
        connection = real(*arguments, **options)
        connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
        return connection

    monkeypatch.setattr(sqlite3, "connect", connect)
    for number in range(1100):
        site.land(f"{number}.csv")
    config = load_config(Choice(site.landing, site.raw, state=site.home / "state", settle=0))
    with Ledger(config.state) as ledger:
        assert list(run_once(Run(config, ledger)))[-1].delivered == 1100


def test_a_notifier_cannot_ask_for_what_is_never_sent(site):
    site.feed('[[notify]]\ntype = "webhook"\nurl = "http://127.0.0.1:9"\non = ["pending"]')
    assert (result := site.once()).code == 2
    assert "'pending' is not valid" in result.err
