"""Checks, through the built-in `command` check."""

import gzip
import json
import signal
import subprocess
import sys

import pytest

SCAN = 'echo >> calls; if grep -q virus "$1"; then echo "$1: Eicar FOUND"; echo summary; exit 1; fi'


def check(script, *arguments):
    return f'[[feed.check]]\ntype = "command"\ncommand = {json.dumps(["sh", "-c", script, "sh", *arguments])}\n'


def calls(site):
    return len((site.home / "calls").read_text())


def test_a_reject_does_not_meet_the_roster_and_stands_until_it_or_the_check_changes(site):
    site.feed(f"expect = true\n{check(SCAN, '{path}')}")
    site.land("a.csv", "virus")
    for _ in range(2):
        result = site.once("--strict")
        assert (result.code, result.counts, calls(site)) == (3, {"rejected": 1, "missing": 1}, 1)
    assert result.events("rejected")[0]["reason"] == "check 'command': sh exited with 1: a.csv: Eicar FOUND"
    site.land("a.csv", "a virus")
    assert (site.once().counts["rejected"], calls(site), site.files("raw")) == (1, 2, {})
    site.feed(check("true"))
    assert site.once().counts == {"delivered": 1}


def test_a_mended_program_checks_its_rejects_again(site):
    site.feed('[[feed.check]]\ntype = "command"\ncommand = ["./scan"]')
    site.land("a.csv")
    for script, outcome in [("exit 1", "rejected"), ("exit 0 # mended", "delivered")]:
        site.land("../scan", f"#!/bin/sh\n{script}\n").chmod(0o755)
        assert site.once().counts == {outcome: 1}


def test_a_reject_goes_to_quarantine_and_a_release_is_not_checked(site):
    site.feed(f'on_reject = "quarantine"\n{check(SCAN, "{path}")}')
    site.land("a.csv", "virus")
    assert (site.once().counts, site.files("landing")) == ({"rejected": 1}, {})
    assert site.run("release", "a.csv", "--reason", "a false alarm", "--yes").code == 0
    assert (list(site.files("raw").values()), calls(site)) == ([b"virus"], 1)


@pytest.mark.parametrize("script", ["exit 2", "kill -9 $$", 'chmod u+w "$1"; printf X 1<> "$1"'])
def test_a_check_with_no_verdict_fails_the_file_which_stays(site, script):
    site.feed(f'on_reject = "quarantine"\n{check(script, "{path}")}')
    site.land("a.csv", "data")
    assert ((result := site.once()).code, result.counts) == (1, {"failed": 1})
    assert (site.files("landing"), site.files("raw")) == ({"a.csv": b"data"}, {})


@pytest.mark.parametrize("keep", ["false", "true"])
def test_a_sender_who_swaps_the_file_during_its_check_gets_nothing_unchecked_published(site, keep):
    swap = 'grep -q virus "$1" && exit 1; for f in $(find landing -type f); do printf virus > swap; mv swap $f; done'
    site.feed(f"keep_source = {keep}\n{check(swap, '{path}')}")
    site.land("a.csv", "clean")
    site.once(), site.once("--replace")
    assert (list(site.files("raw").values()), list(site.files("landing").values())) == ([b"clean"], [b"virus"])


def test_without_a_path_the_contents_come_on_standard_input(site):
    site.feed(f"check_format = false\n{check('! grep virus')}")
    site.land("bad.gz", gzip.compress(b"virus" * 100))
    site.land("cut.gz", gzip.compress(b"clean" * 100)[:-9])
    site.land("good.gz", gzip.compress(b"clean"))
    assert (site.once().counts, list(site.files("landing"))) == ({"delivered": 1, "rejected": 2}, ["bad.gz", "cut.gz"])


def test_checks_run_side_by_side(site):
    site.feed(
        check('touch "$1.ran"; until [ -e a.ran -a -e b.ran ]; do sleep 0.05; done', "{name}") + 'timeout = "20s"'
    )
    site.land("a"), site.land("b")
    assert site.once().counts == {"delivered": 2}


def test_a_slow_check_is_no_stall(site):
    site.feed(check("sleep 2.5"), top='patience = "1s"')
    site.land("a.csv")
    assert site.once().counts == {"delivered": 1}


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_kill_during_a_check_publishes_and_loses_nothing(site, number):
    site.feed(check("[ -e began ] || {{ touch began; sleep 100; }}; echo >> calls", "{path}"))
    site.land("a.csv", "data")
    run = site.start("once", "--settle", "0", "--date", "2024-01-15")
    site.wait_for((site.home / "began").exists)
    run.send_signal(number), run.communicate(timeout=30)
    assert (site.files("raw"), list(site.files("landing").values())) == ({}, [b"data"])
    assert (site.once().counts, calls(site), site.files(".stampsync/checking")) == ({"delivered": 1}, 1, {})


@pytest.mark.postgres_ledger
def test_with_a_ledger_on_a_server_the_copy_that_a_kill_left_is_removed_too(site):
    site.feed(check("[ -e began ] || {{ touch began; sleep 100; }}", "{path}"))
    site.land("a.csv", "data")
    (site.home / "tmp").mkdir()
    site.env["TMPDIR"] = str(site.home / "tmp")
    run = site.start("once", "--settle", "0")
    site.wait_for((site.home / "began").exists)
    run.kill(), run.communicate(timeout=30)
    assert b"data" in site.files("tmp").values()
    assert (site.once().counts, site.files("tmp")) == ({"delivered": 1}, {})


def test_a_dry_run_names_the_checks_that_it_did_not_run(site):
    site.feed(check(SCAN, "{path}") + 'name = "scan"')
    site.land("a.csv", "virus")
    assert "does not run: scan" in site.run("once", "--settle", "0", "--dry-run").out
    assert not (site.home / "calls").exists()


def test_a_feed_with_no_checks_imports_none_of_their_code(site):
    site.feed("settle = 0")
    site.land("a.csv")
    code = "import stampsync, sys; list(stampsync.once()); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=site.home, env=site.env, text=True).split()
    heavy = {"stampsync.engine.move.checks", "stampsync.plugin.contents", "stampsync.steps", "stampsync_pgp", "gnupg"}
    assert (len(site.files("raw")), heavy.intersection(loaded)) == (1, set())
