"""The `command` step, and how steps are retried, parked and caught up."""

import json
import signal
import sys
from pathlib import Path

import pytest

from stampsync.watch.schedule import Backoff

PROGRAM = """
import json, os, subprocess, sys, time
with open("calls", "a") as calls:
    print(json.dumps(sys.argv[1:]), file=calls)
if os.path.exists("hang"):
    child = subprocess.Popen(["sleep", "600"])
    with open("pids", "w") as pids:
        print(os.getpid(), child.pid, file=pids)
    child.wait()
if os.path.exists("broken") or "bad.csv" in sys.argv:
    sys.exit(f"first line\\nno luck at {time.time()}")
"""
STORES = 'match = "{store}.csv"\nexpect = { store = ["A", "B"] }'


@pytest.fixture
def step(site):
    def configure(*arguments, feed="", more=""):
        (site.home / "job.py").write_text(PROGRAM)
        command = json.dumps([sys.executable, "-S", "job.py", *arguments])
        site.feed(f'settle = 0\n{feed}\n[[feed.step]]\ntype = "command"\ncommand = {command}\n{more}')

    return configure


def calls(site):
    file = site.home / "calls"
    return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []


def hanging_processes(site):
    file = site.home / "pids"
    return site.wait_for(lambda: file.exists() and file.read_text().split())


def has_ended(pid):
    try:
        return ") Z " in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return True


def test_it_runs_once_for_each_file_and_no_shell_reads_the_name(site, step):
    step("{path}", "--name={name}")
    name = "$(touch x); {date} 'a'.csv"
    site.land(name)
    result = site.once()
    assert result.counts == {"delivered": 1, "step": 1}
    assert site.once().counts == {}
    assert calls(site) == [[result.events("delivered")[0]["destination"], f"--name={name}"]]


def test_a_downstream_job_starts_when_the_roster_is_full(site, step, serve):
    step("{feed}", "{date:%Y%m%d}", feed=STORES, more='when = "complete"')
    site.land("A.csv")
    assert site.once().counts == {"delivered": 1, "missing": 1}
    watcher = serve()
    site.land("B.csv")
    watcher.wait("step")
    site.land("B.csv")
    watcher.wait("duplicate")
    watcher.close()
    site.once()
    assert calls(site) == [["sales", "20240115"]]
    site.land("B.csv", "corrected")
    assert site.once("--replace").counts == {"delivered": 1, "step": 1}


def test_a_failure_undoes_no_move_and_a_later_run_tries_again(site, step):
    step("{date}")
    (site.home / "broken").touch()
    site.land("a.csv")
    result = site.once()
    assert (result.code, result.counts) == (1, {"delivered": 1, "failed": 1})
    assert "exited with 1: no luck" in result.events("failed")[0]["reason"]
    (site.home / "broken").unlink()
    assert site.once(date=None).counts == {"step": 1}
    assert calls(site) == [["2024-01-15"]] * 2


def test_a_watcher_tries_again_and_reports_once(site, step, serve, monkeypatch):
    monkeypatch.setattr(Backoff, "delay", lambda self: 0.02)
    step()
    (site.home / "broken").touch()
    site.land("a.csv")
    watcher = serve()
    site.wait_for(lambda: len(calls(site)) >= 3)
    (site.home / "broken").unlink()
    watcher.wait("step")
    assert len(watcher.events("failed")) == 1


def test_one_bad_file_does_not_hold_up_the_rest(site, step):
    step("{name}")
    site.land("bad.csv")
    site.land("good.csv")
    assert site.once().counts == {"delivered": 2, "step": 1, "failed": 1}
    assert site.once().counts == {"failed": 1}
    assert calls(site) == [["bad.csv"], ["good.csv"], ["bad.csv"]]


def test_a_name_like_an_option_is_parked_until_the_step_is_mended(site, step, serve):
    step("{name}")
    site.land("-rf.csv")
    assert "read as an option" in site.once().events("failed")[0]["reason"]
    assert (site.once().counts, calls(site)) == ({}, [])
    step("./{name}")
    serve("2024-02-01T12:00Z").wait("step")
    assert calls(site) == [["./-rf.csv"]]


def test_a_new_step_catches_up_on_the_dates_that_are_asked_for(site, step):
    site.feed()
    site.land("a_20240115.csv")
    site.land("a_20240116.csv")
    site.once(date=None)
    step("{date}")
    assert site.once("--dry-run").counts == {}
    assert site.once("--to", "2024-01-20").counts == {"step": 2}
    assert calls(site) == [["2024-01-15"], ["2024-01-16"]]


def test_a_timeout_ends_the_program_and_its_children(site, step):
    step(more='timeout = "1.5s"')
    (site.home / "hang").touch()
    site.land("a.csv")
    assert "timeout of 1.5 s" in site.once().events("failed")[0]["reason"]
    site.wait_for(lambda: all(map(has_ended, hanging_processes(site))), 10)


def test_a_step_that_hangs_holds_up_neither_files_nor_the_exit_and_stays_due(site, step, watch):
    step()
    (site.home / "hang").touch()
    site.land("a_20240115.csv")
    watcher = watch()
    pids = hanging_processes(site)
    watcher.catch_up()
    assert watcher.stop()["failed"] == 0
    site.wait_for(lambda: all(map(has_ended, pids)), 10)
    (site.home / "hang").unlink()
    assert "2024-01-15" in [event["date"] for event in site.once(date=None).events("step")]


def test_a_reload_gives_a_new_step_todays_files(site, step, watch):
    site.feed()
    watcher = watch()
    watcher.catch_up()
    step()
    watcher.process.send_signal(signal.SIGHUP)
    assert watcher.wait("step")[0]["step"] == "command"


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        ('command = "dbt run"', "there is no shell"),
        ('command = ["{name}"]', "a sender could choose it"),
        ('command = ["true", "{nmae}"]', "did you mean 'name'"),
        ('command = [""]', "a program's name"),
        ('command = ["true"]\ntimeout = 0', "more than 0"),
        ('command = ["true"]\nwhen = "complete"', "needs `expect`"),
    ],
)
def test_a_wrong_setting_is_explained(site, settings, why):
    site.feed(f'[[feed.step]]\ntype = "command"\n{settings}')
    result = site.once()
    assert (result.code, why in result.err) == (2, True), result.err


def test_a_program_that_is_not_there(site):
    site.feed('[[feed.step]]\ntype = "command"\ncommand = ["./absent"]')
    site.land("a.csv")
    assert "there is no program './absent'" in site.run("check").out
    assert "cannot start ./absent" in site.once().events("failed")[0]["reason"]
