import hashlib
import os
import subprocess

import pytest

from stampsync.config import Choice
from stampsync.ledger import history
from stampsync.query.context import Query
from stampsync.query.log import LogSearch


def test_it_tells_what_came_and_who_removed_it(site):
    site.feed('checksum = "sha256"\non_reject = "delete"')
    site.land("a.csv", "one")
    site.land("empty.csv", "")
    run = site.once().events("summary")[0]["run"]
    site.land("b.csv")
    site.once(date="2024-01-16")
    found = {event["event"]: event for event in site.run("log", "--json", "--run", run).events()}
    assert found.keys() == {"delivered", "deleted"}
    assert found["delivered"]["destination"] == f"{site.raw}/date=2024-01-15/a_20240115.csv"
    assert found["delivered"]["checksum"] == f"sha256:{hashlib.sha256(b'one').hexdigest()}"
    assert (found["deleted"]["reason"], found["deleted"]["destination"]) == ("it is empty", None)
    assert (found["deleted"]["removed"]["run"], found["deleted"]["removed"]["host"]) == (run, os.uname().nodename)
    delivery, removal = site.run("log", "--date", "2024-01-16").out.splitlines()
    assert "delivered   landing/b.csv -> raw/date=2024-01-16/b_20240116.csv" in delivery
    assert f"@{os.uname().nodename}" in removal


def test_a_kept_source_has_no_removal_until_a_later_run_makes_it(site):
    site.feed("keep_source = true")
    site.land("a.csv")
    site.once()
    assert [event["removed"] for event in site.run("log", "--json").events()] == [None]
    site.feed()
    run = site.once().events("summary")[0]["run"]
    [arrival] = site.run("log", "--json", "--run", run).events()
    assert arrival["run"] != arrival["removed"]["run"] == run


def test_patterns_match_the_name_as_sent_and_as_archived(site, monkeypatch):
    site.feed('match = "**/{id}-*.csv"\nlayout = "{date}/n{id}.csv"')
    site.land("acme/1-Café.csv")
    site.land("2-100%.csv")
    site.land("3-caf\udce9.csv")
    site.once()
    site.land("2-100%.csv", "corrected")
    site.once()
    monkeypatch.setattr(history, "_PAGE", 1)
    expected = {
        "CAFÉ": "1",
        "caf": "13",
        "acme/": "1",
        "acme/*.csv": "1",
        "cme/*.csv": "",
        "n3.csv": "3",
        "n?.csv": "123",
        "*_v2.csv": "2",
        "100%": "22",
        "1_0": "",
        "landing": "",
        "raw/2024-01-15/n1.csv": "1",
        f"{site.landing}/2-*": "22",
    }
    with Query(Choice(config=site.home / "stampsync.toml")) as query:
        for pattern, numbers in expected.items():
            found = LogSearch(query, pattern, None, None).arrivals()
            assert "".join(sorted(one.name[-5] for one in found)) == numbers, pattern


def test_latest_gives_each_file_once_in_its_current_version(site):
    runs = []
    for a, b in (("one", "same"), ("two", "same"), ("two", "same")):
        site.land("a.csv", a)
        site.land("b.csv", b)
        runs.append(site.once().events("summary")[0]["run"])
    a2, b1 = (f"{site.raw}/date=2024-01-15/{name}" for name in ("a_20240115_v2.csv", "b_20240115.csv"))
    assert site.run("log", "--latest").out.splitlines() == [a2, b1]
    assert site.run("log", "--latest", "--run", runs[0]).out.splitlines() == [b1]
    assert site.run("log", "--latest", "a_20240115.csv").out == ""
    assert [event["event"] for event in site.run("log", "--latest", "--json").events()] == ["delivered"] * 2


def test_null_gives_exact_names_and_lines_warn_that_they_do_not(site, odd_names):
    for name in odd_names:
        site.land(name)
    site.once()
    paths = site.run("log", "--latest", "-0", errors="surrogateescape").out.split("\0")[:-1]
    assert sorted(paths) == sorted(f"{site.raw}/{path}" for path in site.files("raw"))
    assert "--null" in site.run("log", "--latest").err


def test_sha256sum_accepts_the_manifest_and_sees_damage(site, odd_names):
    site.feed('checksum = "sha256"\non_reject = "quarantine"')
    for text in ("one", "two", "two", ""):
        for name in odd_names:
            site.land(name, text)
        site.once()
    manifest, _ = site.start("log", "--manifest", text=False).communicate()
    checked = subprocess.run(["sha256sum", "--strict", "-c"], input=manifest, capture_output=True)
    assert (checked.returncode, checked.stdout.count(b": OK")) == (0, 2 * len(odd_names))
    next(site.raw.rglob("<img*")).write_text("three")
    assert subprocess.run(["sha256sum", "-c"], input=manifest, capture_output=True).returncode == 1


@pytest.mark.servers
def test_b3sum_accepts_the_manifest(site):
    for name in ("a b.csv", "two\nlines.csv", "é.csv"):
        site.land(name)
    site.once()
    manifest = site.run("log", "--manifest").out
    checked = subprocess.run(["b3sum", "-c"], input=manifest, capture_output=True, text=True)
    assert (checked.returncode, checked.stdout.count(": OK")) == (0, 3)


def test_a_manifest_of_two_algorithms_is_refused(site):
    for algorithm in ("md5", "sha256"):
        site.feed(f'checksum = "{algorithm}"')
        site.land(f"{algorithm}.csv")
        site.once()
    result = site.run("log", "--manifest")
    assert (result.code, result.out) == (2, "")
    assert "md5 and sha256" in result.err
    assert len(site.run("log", "--manifest", "md5").out.splitlines()) == 1


def test_a_feed_that_left_the_config_keeps_its_history(site):
    site.land("a.csv")
    site.once("landing", "archive")
    site.feed()
    assert len(site.run("log", "--json", "--feed", "landing").events()) == 1
    result = site.run("log", "--feed", "sales")
    assert (result.code, result.out) == (0, "")
    assert "nothing" in result.err


@pytest.mark.parametrize("command", [["log"], ["status"], ["verify"], ["inspect", "raw"]])
def test_a_closed_pipe_ends_it_quietly(site, command):
    site.land("a.csv")
    site.once()
    reader, writer = os.pipe()
    os.close(reader)
    result = site.run(*command, stdout=writer)
    os.close(writer)
    assert (result.code, result.err) == (0, "")
