import contextlib
import sqlite3
from pathlib import Path

import pytest

from stampsync.ledger import Ledger


def test_commits_are_flushed(tmp_path):
    with Ledger(tmp_path) as ledger:
        assert ledger.database.rows("PRAGMA synchronous") == [(2,)]


def test_each_delivery_and_removal_is_recorded(site):
    site.feed('min_size = 2\non_reject = "delete"')
    site.land("a.csv", b"abc")
    site.land("tiny.csv", b"x")
    events = site.once().events("delivered", "rejected")
    rows = site.sql(
        "SELECT outcome, source, size, checksum, runs.name, removed_time >= time "
        "FROM files JOIN runs ON runs.id = run AND runs.id = removed_run ORDER BY source",
    )
    assert rows == [
        ("delivered", "a.csv", 3, events[0]["checksum"], events[0]["run"], 1),
        ("deleted", "tiny.csv", 1, events[1]["checksum"], events[1]["run"], 1),
    ]


def overwrite(offset):
    def damage(site):
        with (site.home / ".stampsync/ledger.sqlite").open("r+b") as file:
            file.seek(offset)
            file.write(b"\xff" * 5000)

    return damage


@pytest.mark.parametrize(
    ("damage", "way_out"),
    [
        (lambda site: site.sql("PRAGMA user_version = 99"), "Upgrade stampsync"),
        (overwrite(0), "aside to start a new one"),
        (overwrite(40960), "aside to start a new one"),
    ],
)
@pytest.mark.sqlite_file
def test_a_newer_or_damaged_ledger_is_refused(site, damage, way_out):
    site.once()
    damage(site)
    site.land("a.csv")
    result = site.once()
    assert result.code == 1
    assert way_out in result.err
    assert list(site.files("landing")) == ["a.csv"]
    assert not site.raw.exists()


@pytest.mark.sqlite_file
def test_a_format_1_ledger_with_an_open_intent_and_its_claim_opens_whole(site):
    """The dump is a stored format. Never edit it; a later format adds its own."""
    (site.home / ".stampsync").mkdir()
    with contextlib.closing(sqlite3.connect(site.home / ".stampsync/ledger.sqlite")) as ledger:
        ledger.executescript(Path(__file__).with_name("format_1.sql").read_text())
    (site.raw / "date=2024-01-15").mkdir(parents=True)
    for name in ("old", "cut"):
        (site.raw / f"date=2024-01-15/{name}_20240115.csv").write_text(name)
    site.land(".stampsync-claim-2024-01-15-17aa7a8e5f3c0000deadbeef/cut.csv", "cut")
    result = site.once(date="2024-02-01")
    assert [event["destination"] for event in result.events("delivered")] == [
        f"{site.raw}/date=2024-01-15/cut_20240115.csv"
    ]
    assert site.sql("SELECT source FROM files WHERE outcome = 'delivered'") == [("old.csv",), ("cut.csv",)]
    assert (len(site.files("raw")), site.files("landing")) == (2, {})
