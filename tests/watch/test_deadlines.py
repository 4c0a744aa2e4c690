"""Midnight, daylight saving, days off, and late files."""

import datetime as dt
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stampsync.config.values import parse_holiday
from stampsync.rules.calendars import Calendar

CHICAGO = 'timezone = "America/Chicago"'
ZONE = ZoneInfo("America/Chicago")
STORES = 'settle = 0\nmatch = "{store}.csv"\nexpect = { store = ["A", "B"] }\n'


def told(events):
    return [(str(event.date), *(event.fields or {}).values()) for event in events]


def begin(serve, moment, **options):
    """Start a watcher whose new ledger has reported the last deadline, as it must."""
    watcher = serve(moment, **options)
    watcher.wait("missing")
    watcher.heard.clear()
    return watcher


def test_the_stamp_follows_local_midnight(site, serve):
    site.feed("settle = 0", top=CHICAGO)
    watcher = serve("2024-01-16T02:30Z")
    site.land("a.csv")
    watcher.wait("delivered")
    watcher.set_clock("2024-01-16T06:00Z")
    site.land("a.csv")
    watcher.wait("delivered", 2)
    assert list(site.files("raw")) == ["date=2024-01-15/a_20240115.csv", "date=2024-01-16/a_20240116.csv"]


@pytest.mark.parametrize(
    ("date", "due", "before", "at"),
    [("2024-03-10", "02:30", "08:29", "08:30"), ("2024-11-03", "01:30", "06:29", "06:30")],
)
def test_a_deadline_that_the_clocks_skip_or_repeat_is_checked_once(site, serve, date, due, before, at):
    site.feed(f'expect = true\ndue = "{due}"', top=CHICAGO)
    watcher = begin(serve, f"{date}T{before}Z")
    watcher.rescan()
    assert not watcher.heard
    watcher.set_clock(f"{date}T{at}Z")
    watcher.wait("missing")
    for hour in range(int(at[:2]) + 1, 12):
        watcher.set_clock(f"{date}T{hour:02}:30Z")
        watcher.rescan()
    assert told(watcher.heard) == [(date,)]


def test_with_no_due_a_file_is_missing_when_the_day_ends(site, serve):
    site.feed(STORES, top=CHICAGO)
    site.land("A.csv")
    watcher = serve("2024-01-15T23:59-06:00")
    watcher.rescan()
    assert not watcher.events("missing")
    watcher.set_clock("2024-01-16T00:00-06:00")
    assert told(watcher.wait("missing")) == [("2024-01-15", "B")]


def test_one_missing_and_then_one_late_across_a_restart(site, serve):
    site.feed(f'{STORES}due = "06:00"', top=CHICAGO)
    site.land("A.csv")
    first = serve("2024-01-15T06:00-06:00")
    assert told(first.wait("missing")) == [("2024-01-15", "B")]
    first.close()
    second = serve("2024-01-15T07:00-06:00")
    site.land("B.csv")
    second.wait("late")
    second.rescan()
    assert [event.event for event in second.heard] == ["delivered", "late"]


def test_deadlines_that_passed_while_it_was_down_are_checked_on_workdays_only(site, serve):
    calendar = 'workdays = ["mon", "tue", "wed", "thu", "fri"]\nholidays = ["US", 2024-01-16]\nexpect_on = "workdays"'
    site.feed(f'expect = true\ndue = "06:00"\n{calendar}', top=CHICAGO)
    serve("2024-01-12T05:00-06:00").close()
    watcher = serve("2024-01-18T05:00-06:00")
    assert told(watcher.heard) == [("2024-01-12",), ("2024-01-17",)]


def test_due_after_days_counts_workdays(site, serve):
    calendar = 'due_after_days = 1\nworkdays = ["mon", "tue", "wed", "thu", "fri"]\nholidays = ["US"]'
    site.feed(f'expect = true\ndue = "06:00"\n{calendar}', top=CHICAGO)
    watcher = begin(serve, "2024-01-12T07:00-06:00")
    watcher.set_clock("2024-01-16T05:59-06:00")
    watcher.rescan()
    assert not watcher.heard
    watcher.set_clock("2024-01-16T06:00-06:00")
    assert told(watcher.wait("missing", 4)) == [(f"2024-01-{day}",) for day in (12, 13, 14, 15)]


@pytest.mark.parametrize("rescan", [0.05, 3600])
def test_a_file_that_is_only_settling_at_the_deadline_is_not_missing(site, serve, rescan):
    site.feed('settle = "0.5s"\nexpect = true\ndue = "06:00"', top=CHICAGO)
    watcher = begin(serve, "2024-01-15T05:59-06:00", rescan=rescan)
    site.land("a.csv")
    watcher.set_clock("2024-01-15T06:00-06:00")
    watcher.wait("delivered")
    watcher.rescan()
    assert [event.event for event in watcher.heard] == ["delivered"]


def test_a_file_that_never_settles_does_not_put_the_deadline_off_for_ever(site, serve):
    site.feed('settle = "0.5s"\nexpect = true\ndue = "06:00"', top=CHICAGO)
    site.land("a.csv")
    watcher = serve("2024-01-15T06:00-06:00")
    site.wait_for(lambda: site.land("a.csv") and watcher.events("missing"), 30)


def test_a_missing_file_tells_why_the_one_that_came_does_not_count(site, serve):
    site.feed(f'{STORES}due = "06:00"', top=CHICAGO)
    site.land("A.csv")
    site.land("B.csv", "")
    watcher = serve("2024-01-15T05:00-06:00")
    watcher.set_clock("2024-01-15T06:00-06:00")
    assert watcher.wait("missing", 3)[-1].reason == "B.csv was rejected: it is empty"


def test_a_watcher_rings_each_hour_and_reads_an_edited_roster(site, serve):
    (site.home / "sites.csv").write_text("site\nA\n")
    site.feed('match = "{site}_{date:%Y%m%d%H}.csv"\nroster = "sites.csv"\nevery = "hour"\ndue_after = "20m"', CHICAGO)
    watcher = begin(serve, "2024-01-15T14:19-06:00")
    (site.home / "sites.csv").write_text("site\nB\n")
    watcher.set_clock("2024-01-15T14:20-06:00")
    watcher.wait("missing")
    watcher.rescan()
    assert [(event.fields, event.hour) for event in watcher.heard][-1] == ({"site": "B"}, 13)


def test_once_says_pending_then_missing_then_late(site):
    site.feed(f'{STORES}due = "06:00"\ndue_after_days = 2')
    assert site.once(date="today").counts == {"pending": 2}
    assert site.once().counts == {"missing": 2}
    site.land("B.csv")
    assert site.once().counts == {"delivered": 1, "missing": 1, "late": 1}


def test_once_says_that_a_day_off_was_not_checked(site):
    site.feed('expect = true\nholidays = ["US"]\nexpect_on = "workdays"')
    result = site.run("once", "--date", "2024-07-04", "--strict")
    assert (result.code, "roster was not checked" in result.out) == (0, True)


@given(st.integers(1_700_000_000, 1_740_000_000), st.none() | st.times(), st.integers(0, 3))
def test_the_timer_rings_at_the_first_deadline_to_come(now, due, days):
    calendar = Calendar(ZONE, due and due.replace(microsecond=0), days, range(5), [parse_holiday("US")])
    dates = [calendar.today(now) + dt.timedelta(days=offset) for offset in range(-15, 3)]
    first = min(deadline for date in dates if (deadline := calendar.deadline(date)) > now)
    assert calendar.next_deadline(now) == first
    assert calendar.due_between(now, first - 1) == []
    assert calendar.due_between(now, first) == [date for date in dates if calendar.deadline(date) == first]
