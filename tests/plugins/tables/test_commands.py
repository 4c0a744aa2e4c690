"""The steps as a user meets them: through the config, the command and its events."""

import csv
import datetime as dt
import subprocess
import sys
from zoneinfo import ZoneInfo

import pytest

MERGE = '[[feed.step]]\ntype = "merge"\nto = "curated/sales_{date:%Y%m%d}.csv"\n'
KILLED = """
import os, signal, sys
from stampsync.cli import main
from stampsync_tables import inserts, loader, output

def die(*_, **__):
    os.kill(os.getpid(), signal.SIGKILL)

def dying_pieces(pieces):
    yield next(pieces)
    die()

def dying(insert):
    return lambda self, sheet, pieces: insert(self, sheet, dying_pieces(pieces))

if sys.argv[1] == "in mid-load":
    for inserter in inserts.Inserter.__subclasses__():
        inserter.insert = dying(inserter.insert)
elif sys.argv[1] == "after the commit":
    loader.Loader.result = die
else:
    output.LocalOutput.publish = die
sys.argv[1:] = ["once", "--settle", "0", "--date", "2024-01-15"]
main()
"""


def load_step(database):
    return f'[[feed.step]]\ntype = "load"\nurl = "{database.url}"\ntable = "sales"\n'


def rows(count):
    return "a,b\n" + "".join(f"{number},some text\n" for number in range(count))


def merged(site):
    return (site.home / "curated/sales_20240115.csv").read_text()


def test_large_files_are_loaded_and_small_ones_deleted(site, database):
    site.feed('match = "*.csv"\nmin_size = "1KiB"\non_reject = "delete"\n' + load_step(database))
    site.land("large.csv", rows(100))
    site.land("small.csv", rows(3))
    first = site.once()
    assert (first.code, site.files("landing")) == (0, {})
    assert [(event["rows_read"], event["rows_written"]) for event in first.events("step")] == [(100, 100)]
    assert [event["source"].rpartition("/")[2] for event in first.events("rejected")] == ["small.csv"]
    assert "small.csv" in site.run("log").out
    assert not site.once().events("step")
    assert len(database.rows()) == 100


def test_a_days_files_are_merged_from_a_pool(site):
    step = MERGE + 'add = { "Created Datetime" = "{now}" }'
    site.feed('match = "*mycsv*{date:%Y%m%d}*.csv"\n' + step, top='timezone = "America/Chicago"')
    for number, name in enumerate(["a_mycsv_20240115", "b_mycsv_20240115", "mycsv_20240114", "other_20240115"]):
        site.land(f"{name}.csv", f"n\n{number}\n")
    assert site.once().code == 0
    table = list(csv.DictReader(merged(site).splitlines()))
    assert [row["n"] for row in table] == ["0", "1"]
    created, now = dt.datetime.fromisoformat(table[0]["Created Datetime"]), dt.datetime.now(ZoneInfo("America/Chicago"))
    assert created.utcoffset() == now.utcoffset()
    assert abs(now - created) < dt.timedelta(minutes=5)


def test_a_corrected_file_replaces_its_rows(site, database):
    site.feed(MERGE + load_step(database))
    for count in (100, 100, 98):
        site.land("sales.csv", rows(count))
        assert site.once().code == 0
    assert (len(database.rows()), merged(site), len(site.files("raw"))) == (98, rows(98), 2)


def test_a_late_file_and_a_late_step_catch_up(site):
    site.feed('match = "{store}.csv"')
    site.land("west.csv", "a\n2\n")
    site.once()
    site.feed('match = "{store}.csv"\n' + MERGE + 'add = { store = "{store}" }')
    site.once()
    assert merged(site) == "a,store\n2,west\n"
    site.land("east.csv", "a\n1\n")
    site.once()
    assert merged(site) == "a,store\n1,east\n2,west\n"


def test_a_malformed_file_is_reported_and_the_others_go_on(site):
    site.feed(MERGE)
    site.land("bad.csv", "a,b\n1\n")
    site.land("good.csv", rows(2))
    result = site.once()
    assert result.code == 1
    assert ["line 2: " in event["reason"] for event in result.events("failed")] == [True]
    assert merged(site) == rows(2)


def test_times_follow_the_machines_zone_through_the_year(site):
    site.feed(MERGE + 'types = { at = "timestamp" }')
    site.land("sales.csv", "at\n2024-01-01T12:00Z\n2024-07-01T12:00Z\n")
    site.once(env=site.env | {"TZ": "CST6CDT,M3.2.0,M11.1.0"})
    assert merged(site) == "at\n2024-01-01 06:00:00\n2024-07-01 07:00:00\n"


def kill(site, when):
    command = [sys.executable, "-c", KILLED, when]
    assert subprocess.run(command, cwd=site.home, env=site.env, capture_output=True).returncode == -9


@pytest.mark.parametrize("when", ["in mid-load", "after the commit"])
@pytest.mark.parametrize("replace", ["file", "nothing"])
def test_each_row_is_loaded_once_after_a_kill(site, database, when, replace):
    site.feed(load_step(database) + f'replace = "{replace}"')
    site.land("sales.csv", "a,b\n" + "".join(f"{number},{'x' * 500}\n" for number in range(6000)))
    kill(site, when)
    assert len(database.rows("a")) == (6000 if when == "after the commit" else 0)
    assert site.once(date=None).code == 0
    assert database.run("SELECT count(*), count(DISTINCT a) FROM sales") == [(6000, 6000)]


def test_a_killed_merge_leaves_nothing_behind(site):
    site.feed(MERGE)
    site.land("sales.csv", rows(5))
    kill(site, "in mid-merge")
    assert not (site.home / "curated/sales_20240115.csv").exists()
    site.once(date=None)
    assert site.files("curated") == {"sales_20240115.csv": rows(5).encode()}


def test_an_idle_run_imports_no_table_library(site):
    site.feed(MERGE + '[[feed.step]]\ntype = "load"\ntable = "sales"')
    imports = site.once(env=site.env | {"PYTHONPROFILEIMPORTTIME": "1"}).err
    assert "stampsync_tables.options" in imports
    assert [name for name in ("pyarrow", "sqlalchemy", "chardet") if name in imports] == []


def test_a_feed_says_once_how_to_read_and_a_step_may_differ(site, archive):
    feed = 'members = "*.csv"\n[feed.table]\nheader = false\ncolumns = ["a", "b"]\n'
    site.feed(feed + MERGE + MERGE.replace("sales_", "other_") + 'columns = ["x", "y"]')
    site.land("sales.zip", archive.zipped({"1.csv": "1,2\n", "readme.txt": "Hello"}))
    assert site.once().code == 0
    assert site.files("curated") == {"other_20240115.csv": b"x,y\n1,2\n", "sales_20240115.csv": b"a,b\n1,2\n"}
    site.feed(feed + "foter = 'END'\n" + MERGE)
    result = site.once()
    assert result.code == 2
    assert "[feed.table]: unknown setting 'foter'; did you mean 'footer'?" in result.err
