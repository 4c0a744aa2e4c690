import datetime as dt
import random

from stampsync.rules.dates import days

FEED = 'timezone = "UTC"\nmatch = "{store}_{kind}_{date}.csv"\nroster = "stores.csv"\ndue = "06:00"\n'


def write(site, text):
    (site.home / "stores.csv").write_text(text)


def missing(result):
    events = [event for event in result.events() if "missing" in (event["event"], event.get("state"))]
    return {(event["date"], event["fields"]["store"]) for event in events}


def test_300_stores_open_and_close_over_a_year(site):
    pick, year = random.Random(1), days(dt.date(2023, 1, 1), dt.date(2023, 12, 31))
    spans = {f"S{number:03}": sorted(pick.sample(year, 2)) for number in range(300)}
    write(
        site, "Name;Store;From;Until\n" + "".join(f"x;{s};{a:%d.%m.%Y};{b:%d %b %Y}\n" for s, (a, b) in spans.items())
    )
    site.feed(FEED)
    for store, (opened, _) in spans.items():
        site.land(f"{store.lower()}_sales_{opened}.csv")
    owed = {(str(date), store) for store, span in spans.items() for date in days(*span)[1:]}
    result = site.once("--to", "2023-12-31", date="2023-01-01")
    assert result.counts == {"delivered": 300, "missing": len(owed)}
    assert missing(result) == owed
    assert (
        missing(site.run("status", "--json", "--timeout", "5m", "--date", "2023-01-01", "--to", "2023-12-31")) == owed
    )


def test_a_store_that_is_not_on_the_roster_is_delivered_and_unusual(site):
    write(site, "store,until\nA,\nB,2024-01-14\n")
    site.feed(FEED)
    for store in "ABC":
        site.land(f"{store}_sales_20240115.csv")
    result = site.once("--strict")
    assert (result.code, result.counts) == (0, {"delivered": 3, "unusual": 2})
    assert {event["reason"] for event in result.events("unusual")} == {
        f"store {store} is not on the roster for 2024-01-15" for store in "BC"
    }


def test_an_edit_leaves_the_past_alone_but_from_and_until_do_not(site, at):
    write(site, "store\nA\nB\n")
    site.feed(FEED)
    at("2024-01-15T07:00", "once")
    at("2024-01-16T07:00", "once")
    write(site, "store\na\nC\n")
    edited = {("2024-01-15", "a"), ("2024-01-15", "B"), ("2024-01-16", "a"), ("2024-01-16", "C")}
    assert missing(at("2024-01-16T08:00", "status")) == edited
    result = at("2024-01-16T08:00", "once", "--date", "2024-01-15", "--to", "2024-01-16")
    assert (missing(result), result.events("late")) == (edited, [])
    assert missing(at("2024-01-17T05:00", "status")) == edited
    write(site, "store,from,until\nA,,2024-01-15\nC,2024-01-15,\n")
    assert missing(at("2024-01-17T05:00", "status")) == {*(("2024-01-15", s) for s in "ABC"), ("2024-01-16", "C")}


def test_a_store_that_is_added_to_expect_is_not_missing_for_all_of_history(site, at):
    feed = 'timezone = "UTC"\nmatch = "{store}.csv"\ndue = "06:00"\nexpect = { store = %r }'
    site.feed(feed % ["A"])
    site.land("A.csv")
    at("2024-01-15T07:00", "once")
    site.feed(feed % ["A", "B"])
    assert missing(at("2024-01-16T07:00", "status")) == {("2024-01-16", "A"), ("2024-01-16", "B")}


def test_a_broken_roster_fails_and_files_still_move_under_the_same_names(site, at):
    write(site, "store\nNew_York\nB\n")
    step = '[[feed.step]]\ntype = "command"\ncommand = ["echo"]\nwhen = "complete"'
    site.feed(FEED + 'layout = "{date}/{store}/{kind}.csv"\n' + step)
    at("2024-01-15T07:00", "once")
    write(site, "store\n")
    site.land("new_york_sales_20240116.csv")
    result = at("2024-01-16T07:00", "once")
    assert (result.code, result.counts) == (1, {"delivered": 1, "failed": 1})
    assert list(site.files("raw")) == ["2024-01-16/New_York/sales.csv"]
    assert at("2024-01-16T07:00", "status", "--strict", "--date", "2024-02-01").code == 3
    write(site, "store\nNew_York\nB\n")
    assert ("2024-01-16", "B") in missing(at("2024-01-17T05:00", "once"))
    write(site, "store,until\nNew_York,\nB,2024-01-15\n")
    assert at("2024-01-17T05:10", "once").counts["step"] == 1
