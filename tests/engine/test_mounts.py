"""Mounts that go, and shares that hang."""

import contextlib
import json
import os
import signal
import subprocess

import pytest

pytestmark = [pytest.mark.servers, pytest.mark.skipif(os.geteuid() != 0, reason="mounting needs root")]
TWO_FEEDS = """
patience = "{patience}"
[[feed]]
name = "slow"
source = "{source}"
destination = "{destination}"
expect = true
retain = "1d"
[[feed]]
name = "other"
source = "landing"
destination = "raw"
"""
ONE_STEP = """
patience = "2s"
[[feed]]
name = "sales"
source = "landing"
destination = "raw"
[[feed.step]]
type = "{step}"
to = "share/all.csv"
"""


@pytest.mark.parametrize("how", [("-t", "tmpfs", "tmpfs"), ("--bind", "disk")], ids=["tmpfs", "bind"])
@pytest.mark.parametrize("side", ["landing", "raw"])
def test_a_mount_that_has_gone_is_unreachable_until_it_is_adopted(site, side, how):
    site.feed("expect = true")
    for folder in ("raw", "disk"):
        (site.home / folder).mkdir()
    subprocess.run(["mount", *how, side], cwd=site.home, check=True)
    try:
        site.land("a.csv")
        assert site.once().code == 0
    finally:
        subprocess.run(["umount", site.home / side], check=True)
    site.land("b.csv")
    result = site.once(date="2024-01-16")
    assert (result.counts, "was a mount" in result.events("failed")[0]["reason"]) == ({"failed": 1}, True)
    assert (list(site.files("landing")), site.run("status", "--strict").code) == (["b.csv"], 1)
    assert site.run("adopt").code == 0
    assert site.once(date="2024-01-16").counts == {"delivered": 1}


@pytest.fixture
def share(site):
    """`share()` stops its server, and every call on it then waits in the kernel."""
    for folder in ("backing/in", "share"):
        (site.home / folder).mkdir(parents=True)
    options = "attr_timeout=0,entry_timeout=0"
    server = subprocess.Popen(["bindfs", "-f", "-o", options, site.home / "backing", site.home / "share"])
    site.wait_for((site.home / "share").is_mount)
    yield lambda number=signal.SIGSTOP: server.send_signal(number)
    server.send_signal(signal.SIGCONT)
    subprocess.run(["umount", "-l", site.home / "share"], check=True)
    server.kill()
    server.wait()


@pytest.mark.parametrize(("source", "destination"), [("share/in", "lake"), ("backing/in", "share/out")])
def test_a_hung_share_holds_up_nothing_else(site, share, source, destination):
    site.config(TWO_FEEDS.format(patience="2s", source=source, destination=destination))
    share()
    site.land("a.csv")
    assert site.once("--feed", "other").counts == {"delivered": 1}
    site.land("b.csv")
    result = site.once()
    assert (result.code, result.counts) == (1, {"delivered": 1, "failed": 1})
    assert "/share/" in result.events("failed")[0]["reason"]
    stuck = site.run("status", "--json", "--timeout", "0.5s").events("stuck")
    assert {one["feed"] for one in stuck if one["kind"] == "unreachable"} == {"slow"}


def test_sigterm_ends_a_run_that_is_stuck(site, share):
    site.config(TWO_FEEDS.format(patience="1h", source="share/in", destination="lake"))
    share()
    site.land("a.csv")
    process = site.start("once", "--settle", "0")
    site.wait_for(lambda: site.files("raw"))
    process.terminate()
    assert process.wait(60) == 1


def test_a_watcher_reports_a_share_that_hangs_and_goes_on_when_it_answers(site, share):
    site.config(TWO_FEEDS.format(patience="1s", source="share/in", destination="lake"))
    process = site.start("watch", "--json", "--settle", "0", "--rescan", "0.2s")
    site.land("../backing/in/a.csv")
    site.wait_for(lambda: site.files("lake"))
    share()
    with contextlib.closing(process.stdout):
        failed = next(event for event in map(json.loads, process.stdout) if event["event"] == "failed")
        assert (failed["feed"], "gave no answer" in failed["reason"]) == ("slow", True)
        site.land("b.csv")
        site.wait_for(lambda: site.files("raw"))
        share(signal.SIGCONT)
        site.land("../backing/in/c.csv")
        site.wait_for(lambda: len(site.files("lake")) == 2)


@pytest.fixture
def archived_on_the_share(site, share):
    site.config(config := TWO_FEEDS.format(patience="10m", source="backing/in", destination="share/out"))
    site.land("../backing/in/a.csv")
    site.land("b.csv")
    assert site.once().counts == {"delivered": 2}
    site.config(config.replace("10m", "2s"))
    share()


@pytest.mark.parametrize(
    "command",
    [
        "log --latest",
        "withdraw a.csv --date 2024-01-15 --reason wrong --yes",
        "redate a.csv --date 2024-01-15 --as 2024-01-16 --reason wrong --yes",
        "prune --yes",
        "adopt",
    ],
)
def test_a_command_gives_up_on_a_hung_archive(site, archived_on_the_share, command):
    result = site.run(*command.split(), "--feed", "slow")
    assert (result.code, "/share/" in result.err, "gave no answer for 2 s" in result.err) == (1, True, True)
    assert list(site.files("backing/out")) == ["date=2024-01-15/a_20240115.csv"]


def test_verify_and_check_go_on_past_a_hung_archive(site, archived_on_the_share):
    result = site.run("verify", "--json", "-v")
    found = [(one["event"], "/share/" in one["destination"]) for one in map(json.loads, result.out.splitlines()[:-1])]
    assert (result.code, sorted(found)) == (1, [("failed", True), ("intact", False)])
    result = site.run("check", "--json")
    failed = {one.get("feed") for one in map(json.loads, result.out.splitlines()) if not one["ok"]}
    assert (result.code, failed, '"other"' in result.out) == (1, {"slow"}, True)


@pytest.mark.parametrize("step", ["merge", "copy"])
def test_a_step_whose_output_hangs_is_given_up_and_stays_due(site, share, step):
    site.config(config := ONE_STEP.format(step=step))
    site.land("a.csv", b"id\n1\n")
    share()
    result = site.once()
    assert (result.code, result.counts) == (1, {"delivered": 1, "failed": 1})
    assert "/share" in result.events("failed")[0]["reason"]
    share(signal.SIGCONT)
    site.config(config.replace("2s", "10m"))
    assert (site.once(date=None).counts, site.files("backing")) == ({"step": 1}, {"all.csv": b"id\n1\n"})
