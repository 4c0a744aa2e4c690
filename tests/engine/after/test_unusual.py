import datetime as dt
import json
import random
import socket
import sqlite3
from contextlib import closing

import pytest

FEED = 'match = "{store}_{date}*.csv"\n'
LAST = dt.date(2024, 1, 15)


def land_history(site, count=28, name="A_{}.csv"):
    """Weekdays have 24 to 31 kB."""
    pick = random.Random(1)
    for ago in range(count, 0, -1):
        site.land(name.format(LAST - dt.timedelta(days=ago)), data := pick.randbytes(24_000 + 1000 * (ago % 8)))
    assert site.once(date=None).counts == {"delivered": count}
    return data


def reasons(result):
    return [event["reason"] for event in result.events("unusual")]


@pytest.mark.parametrize(("settings", "name"), [(FEED, "A_{}.csv"), ("", "sales_{}_0930.csv")])
def test_a_small_file_is_delivered_and_then_called_unusual(site, settings, name):
    site.feed(settings)
    land_history(site, name=name)
    site.land(name.format(LAST), b"x" * 1200)
    for options in (["--dry-run"], ["--strict"]):
        result = site.once(*options)
        assert (result.code, [event["event"] for event in result.events()]) == (0, ["delivered", "unusual", "summary"])
        assert reasons(result) == ["1.2 kB; its last 28 files had 24 to 31 kB"]


def test_it_is_quiet_with_little_history_and_loud_about_a_far_date(site):
    site.feed(FEED)
    land_history(site, 6)
    site.land(f"A_{LAST}.csv", "x")
    site.land("A_2999-01-15.csv", b"x" * 25_000)
    (reason,) = reasons(site.once(date=None))
    assert "days in the future" in reason


def test_a_repeat_and_a_second_file_are_unusual_and_a_correction_is_not(site):
    site.feed(FEED)
    site.land(f"A_{LAST}.csv", land_history(site))
    for options in (["--dry-run"], []):
        assert "same bytes as the previous day's" in reasons(site.once(*options))[0]
    site.land(f"A_{LAST}.csv", b"y" * 25_000)
    assert site.once().counts == {"delivered": 1}
    site.land(f"A_{LAST}_again.csv", b"z" * 25_000)
    assert "a second file" in reasons(site.once())[0]


@pytest.mark.parametrize("fault", ["small", "repeat"])
def test_with_reject_it_is_never_published_until_it_is_released(site, fault):
    site.feed(FEED + 'on_unusual = "reject"\non_reject = "quarantine"')
    previous = land_history(site)
    site.land(f"A_{LAST}.csv", data := previous if fault == "repeat" else b"x" * 1200)
    assert (site.once("--strict").code, len(site.files("raw"))) == (3, 28)
    assert site.run("release", "*", "--reason", "it is right", "--yes").code == 0
    site.land(f"A_{LAST}.csv", data)
    assert site.once().counts == {"duplicate": 1}


@pytest.mark.sqlite_file
def test_a_ledger_with_files_alone_is_history_enough_and_the_notice_is_queued(site):
    site.feed(FEED)
    land_history(site)
    with closing(sqlite3.connect(site.home / ".stampsync/ledger.sqlite")) as ledger, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        ledger.executescript("DELETE FROM habits")
        site.feed(FEED + f'[[notify]]\ntype = "webhook"\nurl = "http://127.0.0.1:{deaf.getsockname()[1]}/"')
        site.land(f"A_{LAST}.csv", "x")
        assert site.once().counts["unusual"] == 1
        assert [json.loads(event)["event"] for (event,) in ledger.execute("SELECT event FROM outbox")] == ["unusual"]
