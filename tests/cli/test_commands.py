import datetime as dt
import os
import re
import subprocess
import sys

import pytest

import stampsync
from stampsync.cli import COMMANDS
from stampsync.report import console


def test_init_writes_a_config_that_works_with_every_example_switched_on(site):
    assert site.run("init").code == 0
    assert site.run("check").code == 0
    assert site.run("init").code == 2
    path = site.home / "stampsync.toml"
    path.write_text(re.sub(r"(?m)^# (?=\w+ = |\[\[)", "", path.read_text()))
    site.env["WEBHOOK_URL"] = "http://127.0.0.1:9/"
    result = site.once("--dry-run")
    assert (result.code, result.counts) == (0, {"missing": 2})


def test_check_names_what_fails_and_leaves_nothing(site):
    site.feed('[[feed.step]]\ntype = "command"\ncommand = ["no-such-program"]')
    site.landing.rmdir()
    site.raw.mkdir()
    result = site.run("check", "--json")
    assert result.code == 1
    assert [check["subject"].split()[0] for check in result.events() if not check["ok"]] == ["source", "step"]
    assert sorted(path.name for path in site.home.rglob("*")) == ["raw", "stampsync.toml"]


def test_quiet_prints_only_problems(site):
    site.land("a.csv")
    site.land("empty.csv", b"")
    assert site.run("once", "-q", "--settle", "0").out == "rejected landing/empty.csv: it is empty\n"


def test_a_closed_pipe_does_not_stop_the_move(site):
    site.land("a.csv")
    reader, writer = os.pipe()
    os.close(reader)
    process = site.start("once", "-v", "--settle", "0", stdout=writer)
    os.close(writer)
    assert (process.communicate()[1], process.returncode) == ("", 0)
    assert not site.files("landing")


def test_long_work_shows_a_bar_on_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(console, "_BAR_AFTER_SECONDS", -1)
    progress = console.Progress()
    progress.planned(4000)
    progress.advanced(1000)
    progress.end_progress()
    assert "25%" in capsys.readouterr().err


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(site, command):
    assert re.search(rf"Examples?:\n +stampsync {command}", site.run(command, "--help").out)


def test_shell_completion(site):
    env = {**site.env, "_STAMPSYNC_COMPLETE": "bash_complete", "COMP_WORDS": "stampsync once --dr", "COMP_CWORD": "2"}
    assert subprocess.check_output([sys.executable, "-m", "stampsync"], env=env, text=True) == "plain,--dry-run\n"


def test_the_api_yields_typed_events(site, monkeypatch):
    monkeypatch.chdir(site.home)
    site.land("a.csv")
    delivered, summary = stampsync.once("landing", site.raw, date=dt.date(2024, 1, 15), settle=0)
    assert isinstance(delivered, stampsync.Event)
    assert (delivered.date, delivered.destination) == (
        dt.date(2024, 1, 15),
        f"{site.raw}/date=2024-01-15/a_20240115.csv",
    )
    assert isinstance(summary, stampsync.Summary)
    assert summary.delivered == 1
    with pytest.raises(stampsync.ConfigError, match="ambiguous"):
        stampsync.once(date="01/02/2024")


def test_an_api_caller_that_stops_early_leaves_no_claims_and_no_lock(site, monkeypatch):
    monkeypatch.chdir(site.home)
    for index in range(5000):
        site.land(f"{index}.csv")
    events = stampsync.once(settle=0, workers=1)
    next(events)
    events.close()
    assert not list(site.home.glob("[lr]*/.*"))
    assert site.once().code == 0
    assert len(site.files("raw")) == 5000
