"""A name with a long history is judged from a few of its rows, and must fare as if all were read."""

import contextlib
import os
import random
import shutil

import pytest

import stampsync
from stampsync.engine.move import versions
from stampsync.ledger import files
from stampsync.local import LocalStore

NAME = "a_20240115.csv"


def send(site, number, mtime):
    os.utime(site.land(NAME, f"id\n{number:04}\n"), (mtime, mtime))
    events = stampsync.once(config=site.home / "stampsync.toml", settle=0)
    return [(one.event, one.destination, one.reason) for one in events if one.event != "summary"]


def play(site, seed):
    chance, sent, told = random.Random(seed), [(0, 1)], []
    for turn in range(2, 45):
        action = chance.choices(["new", "again", "mirror", "withdraw", "delete", "forget"], [10, 4, 4, 2, 1, 1])[0]
        if action == "withdraw":
            with contextlib.suppress(stampsync.StampsyncError):
                stampsync.withdraw("a_*", date="2024-01-15", reason="wrong", config=site.home / "stampsync.toml")
        elif action == "delete" and (stored := sorted(site.files("raw"))):
            (site.raw / chance.choice(stored)).unlink()
        elif action == "forget" and told:
            site.sql("DELETE FROM files WHERE version % 5 = 2")
        else:
            number, mtime = (turn, turn) if action == "new" else chance.choice(sent)
            sent.append((number, mtime if action == "mirror" else turn))
            told.append(send(site, *sent[-1]))
    return told, site.files("raw")


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("resend", ["replaces", "adds"])
def test_a_long_history_gives_what_a_short_one_would(site, monkeypatch, resend, seed):
    results = []
    for many in (0, 1000):
        monkeypatch.setattr(files, "MANY_VERSIONS", many)
        monkeypatch.setattr(versions, "MANY_VERSIONS", many)
        site.feed(f'resend = "{resend}"')
        results.append(play(site, seed))
        site.lose_ledger()
        for folder in (site.raw, site.home / "quarantine"):
            shutil.rmtree(folder, ignore_errors=True)
    assert results[0] == results[1]


def test_a_batch_that_the_ledger_forgot_is_not_taken_twice(site):
    site.feed('resend = "adds"')
    for number in range(1, 41):
        send(site, number, number)
    site.sql("DELETE FROM files WHERE version = 3")
    assert send(site, 3, 99) == [("duplicate", f"{site.raw}/date=2024-01-15/a_20240115_v3.csv", None)]


def test_a_withdrawn_number_stays_taken_when_the_version_after_it_is_lost(site):
    site.feed()
    for number in range(1, 41):
        send(site, number, number)
    stampsync.withdraw("a_*", date="2024-01-15", reason="wrong", config=site.home / "stampsync.toml")
    ((_, lost, _),) = send(site, 41, 41)
    os.unlink(lost)
    assert send(site, 42, 42) == [("delivered", lost, None)]


@pytest.mark.parametrize("resend", ["replaces", "adds"])
def test_one_more_version_looks_at_few_rows_and_files(site, monkeypatch, resend):
    site.feed(f'resend = "{resend}"')
    for number in range(1, 61):
        send(site, number, number)
    seen, recorded, stat = [], files.Recorded, LocalStore.stat
    monkeypatch.setattr(files, "Recorded", lambda *row: seen.append(row) or recorded(*row))
    monkeypatch.setattr(LocalStore, "stat", lambda store, path: seen.append(path) or stat(store, path))
    assert send(site, 61, 61) == [("delivered", f"{site.raw}/date=2024-01-15/a_20240115_v61.csv", None)]
    assert len(seen) < 25
