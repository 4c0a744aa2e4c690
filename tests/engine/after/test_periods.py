"""Hourly, weekly and monthly feeds, and dates that differ from what a name says."""

import pytest

UTC = 'timezone = "UTC"\n'
HOURLY = UTC + 'match = "{site}_{date:%Y%m%d_%H}.csv"\nexpect = { site = ["A"] }\nevery = "hour"\ndue_after = "20m"\n'
WORKDAYS = 'workdays = ["mon", "tue", "wed", "thu", "fri"]\nholidays = ["US"]\n'
WEEKLY = (
    UTC
    + 'match = "{store}_{date}.csv"\nexpect = { store = ["A", "B"] }\nevery = "week"\ndue_on = "tue"\ndue = "09:00"\n'
)


def told(result, name, key="date"):
    return [event[key] for event in result.events(name)]


def states(result, key="date"):
    return {event[key]: event["state"] for event in result.events("expected")}


def test_hour_13_is_missing_at_14_20_while_hour_14_is_pending(site, at):
    site.feed(HOURLY + 'same_file = ["site"]')
    for hour in (11, 12):
        site.land(f"A_20240115_{hour}.csv", f"hour {hour}")
    assert told(at("2024-01-15T14:19", "once"), "pending", "hour") == [13, 14]
    result = at("2024-01-15T14:20", "once", "--strict")
    assert (result.code, told(result, "missing", "hour"), told(result, "pending", "hour")) == (3, [13], [14])
    assert result.events("missing")[0]["fields"] == {"site": "A"}
    by_hour = states(at("2024-01-15T14:21", "status"), "hour")
    assert [by_hour[hour] for hour in range(10, 15)] == ["day_off", "late", "late", "missing", "pending"]
    assert "stampsync excuse A 13:00 --date 2024-01-15" in at("2024-01-15T14:21", "status", as_json=False).out
    site.land("A_20240115_13.csv", "hour 13")
    assert told(at("2024-01-15T14:30", "once"), "late", "hour") == [13]


def test_an_hour_is_excused_and_a_near_miss_is_named_for_its_own_hour(site, at):
    site.feed(HOURLY)
    site.land("A_20240115_11.csv")
    site.land("A_20240115_13.txt")
    reasons = told(at("2024-01-15T14:20", "once"), "missing", "reason")
    assert ["may be misnamed" in reason for reason in reasons] == [False, True]
    assert at("2024-01-15T14:21", "excuse", "12", "--date", "today", "--reason", "down").code == 0
    assert told(at("2024-01-15T14:22", "once"), "missing", "hour") == [13]


@pytest.mark.parametrize(("date", "count"), [("2024-03-10", 23), ("2024-11-03", 24)])
def test_a_feeds_own_zone_decides_which_hours_a_date_has(site, date, count):
    site.feed(HOURLY.replace("UTC", "America/Chicago"), top=UTC)
    assert site.once(date=date).counts == {"missing": count}


def test_a_weekly_file_is_due_on_tuesday(site, at):
    site.feed(WEEKLY)
    site.land("A_2024-01-10.csv")
    site.land("B_2024-01-14.csv")
    site.land("A_2024-01-15.csv")
    assert at("2024-01-16T08:59", "once", "--strict").counts == {"delivered": 3, "pending": 1}
    result = at("2024-01-16T09:00", "once", "--strict")
    assert (result.code, told(result, "missing")) == (3, ["2024-01-15"])
    assert at("2024-01-16T09:01", "wait", "--date", "2024-01-19", "--timeout", "0.1", as_json=False).code == 3
    site.land("B_2024-01-18.csv")
    assert told(at("2024-01-18T09:00", "once"), "late") == ["2024-01-15"]
    assert at("2024-01-18T09:01", "wait", "--date", "2024-01-19", "--timeout", "0.1", as_json=False).code == 0
    assert told(at("2024-01-18T09:01", "status"), "day") == ["2024-01-08", "2024-01-15"]


def test_a_month_end_file_is_due_on_the_third_workday_after(site, at):
    schedule = 'every = "month"\ndue_on = "last_workday"\ndue_after_days = 3\ndue = "18:00"\n'
    site.feed(f'{UTC}match = "close_{{date:%Y%m}}.csv"\nexpect = true\n{schedule}{WORKDAYS}')
    site.land("close_202407.csv")
    assert not at("2024-09-05T17:59", "once").events("missing")  # After Friday the 30th, and Labor Day.
    (missing,) = at("2024-09-05T18:00", "once").events("missing")
    assert (missing["date"], missing["reason"]) == ("2024-08-01", "nothing came by 2024-09-05 18:00")
    status = at("2024-09-25T12:00", "status", "--strict")
    assert (status.code, states(status)["2024-08-01"], states(status)["2024-09-01"]) == (3, "missing", "pending")
    assert at("2024-09-25T12:00", "status", "--html", "page.html").code == 0
    assert "Volume per month" in (site.home / "page.html").read_text()
    assert (
        at(
            "2024-09-25T12:00", "redate", "*", "--date", "2024-07-01", "--as", "2024-08-01", "--reason", "x", "--yes"
        ).code
        == 0
    )
    site.lose_ledger()
    assert told(site.once("--to", "2024-08-31", date="2024-07-31"), "missing") == ["2024-07-01"]


@pytest.mark.parametrize("completed_by", ["file", "excuse"])
def test_a_step_takes_every_date_of_a_week_once_it_is_complete(site, at, completed_by):
    site.feed(WEEKLY + '[[feed.step]]\ntype = "command"\ncommand = ["echo", "{date}"]\nwhen = "complete"')
    site.land("A_2024-01-15.csv")
    assert not at("2024-01-15T08:00", "once").events("step")
    if completed_by == "file":
        site.land("B_2024-01-17.csv")
        assert told(at("2024-01-17T08:00", "once"), "step") == ["2024-01-15", "2024-01-17"]
    else:
        assert told(at("2024-01-17T08:00", "excuse", "B", "--date", "today", "--reason", "x"), "step") == ["2024-01-15"]


def test_a_name_that_carries_the_send_date(site, at):
    site.feed(UTC + 'match = ["sales_{date}.csv", "sales.csv"]\nexpect = true\ndate_offset = -1\ndue = "06:00"')
    site.land("sales_20240116.csv")
    assert at("2024-01-16T06:05", "once", "--strict").counts == {"delivered": 1}
    assert told(at("2024-01-17T05:59", "once"), "pending") == ["2024-01-16"]
    site.land("sales.csv", "by the clock")
    assert told(at("2024-01-17T05:59", "once"), "delivered") == ["2024-01-16"]
    site.land("sales.csv", "by --date")
    assert told(site.once(date="2024-01-10"), "delivered") == ["2024-01-10"]
    assert "date=2024-01-15/sales_20240116.csv" in site.files("raw")


@pytest.mark.parametrize(
    ("settings", "path"),
    [
        ("", "a_20240116.csv"),
        ("", "date=2024-01-16/a.csv"),
        ('match = "{date}/a.csv"', "2024-01-16/a.csv"),
        ('match = "a_{date:%d.%m.%Y}.csv"\nlayout = "{name}"', "a_16.01.2024.csv"),
        ('match = "{store}_{date}.csv"\nlayout = "{date}/{store}.csv"', "a_20240116.csv"),
        ('match = "a_{date:%Y%m%d%H}.csv"\nevery = "hour"', "a_2024011613.csv"),
        ('match = "a_{date:%Y%m%d%H}.csv"\nevery = "hour"\nlayout = "{date}/{hour}.csv"', "a_2024011613.csv"),
    ],
)
def test_a_lost_ledger_neither_shrinks_nor_doubles_a_date_that_was_offset_and_redated(site, settings, path):
    def came():
        site.lose_ledger()
        events = site.run("status", "--json", "--date", "2024-01-12", "--to", "2024-01-18").events("expected")
        return [(event["date"], event.get("hour", 13)) for event in events if event["state"] == "on_time"]

    site.feed(f"{UTC}expect = true\ndate_offset = -1\n{settings}")
    site.land(path)
    site.once()
    assert came() == [("2024-01-15", 13)]
    assert site.run("redate", "*", "--date", "2024-01-15", "--as", "2024-01-14", "--reason", "x", "--yes").code == 0
    assert came() == [("2024-01-14", 13)]


def test_a_new_ledger_checks_the_last_deadline_and_no_earlier_one(site, at):
    site.feed(UTC + 'expect = true\ndue = "06:00"\ndue_after_days = 1')
    assert told(at("2024-01-16T06:05", "once"), "missing") == ["2024-01-15"]
    assert at("2024-01-16T06:06", "status", "--days", "30").counts == {"missing": 1, "pending": 1, "day_off": 28}


@pytest.mark.parametrize("wrong", ["2023-06-01", "1999-01-01"])
def test_a_clock_that_was_far_behind_causes_no_flood(site, at, wrong):
    site.feed(UTC + 'expect = true\ndue = "06:00"')
    site.land("a.csv")
    at("2024-01-15T07:00", "once")
    at(f"{wrong}T07:00", "once")
    assert told(at("2024-01-17T07:00", "once"), "missing") == ["2024-01-16", "2024-01-17"]


@pytest.mark.parametrize(
    ("settings", "hint"),
    [
        ('every = "hour"\nmatch = "a_{date}.csv"', "%H"),
        ('expect = true\ndue_on = "tue"', 'every = "week"'),
        ('expect = true\nevery = "month"\ndue_on = 32', "1 to 31"),
        ('expect = true\ndue_after = "5m"', 'every = "hour"'),
        ('expect = true\nmatch = "{a}.csv"\nroster = "a.csv"', "give one of them"),
        ('roster = "a.csv"', "must capture a field"),
    ],
)
def test_a_schedule_that_cannot_work_is_refused(site, settings, hint):
    site.feed(settings)
    result = site.once()
    assert (result.code, hint in result.err) == (2, True)
