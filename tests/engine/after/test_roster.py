import pytest

STORES = [f"ST{number:03}" for number in range(1, 11)]
ROSTER = f'match = "date={{date}}/store_{{store}}_sales_{{date:%Y%m%d}}.csv"\nexpect = {{ store = {STORES} }}\n'


def land(site, stores, data=b"sale"):
    for store in stores:
        site.land(f"date=2024-01-15/store_{store}_sales_20240115.csv", data)


def missing(result):
    return [event["fields"]["store"] for event in result.events("missing")]


def test_five_stores_and_then_the_other_five(site):
    site.feed(ROSTER)
    land(site, STORES[:5])
    result = site.run("once", "--date", "2024-01-15", "--settle", "0")
    assert result.code == 0
    assert [store for store in STORES if f"{store} missing for 2024-01-15" in result.out] == STORES[5:]
    assert site.once("--strict").code == 3
    land(site, [store.lower() for store in STORES[5:]])
    result = site.once("--strict")
    assert (result.code, result.counts) == (0, {"delivered": 5, "late": 5})
    assert site.once().counts == {}


def test_an_empty_file_does_not_count(site):
    site.feed(ROSTER)
    land(site, STORES[:9])
    land(site, ["ST010"], b"")
    result = site.once()
    assert missing(result) == ["ST010"]
    assert "rejected: it is empty" in result.events("missing")[0]["reason"]
    assert len(site.files("landing")) == 1


def test_the_archive_answers_when_the_ledger_is_lost(site):
    site.feed(ROSTER)
    land(site, STORES[:8])
    site.once()
    site.lose_ledger()
    assert missing(site.once()) == STORES[8:]


def test_without_a_date_the_roster_covers_today_and_the_dates_that_came(site):
    site.feed(ROSTER)
    land(site, STORES[:9])
    dates = [event["date"] for event in site.once(date=None).events("missing")]
    assert (dates.count("2024-01-15"), len(dates)) == (1, 11)


def test_at_least_one_file_on_each_workday_of_a_range(site):
    site.feed('expect = true\nexpect_on = "workdays"\nworkdays = ["Mon", "tuesday", "fri"]\nholidays = ["US"]')
    site.land("a_20240112.csv")
    result = site.once("--to", "2024-01-16", date="2024-01-12")
    assert [event["date"] for event in result.events("missing")] == ["2024-01-16"]
    assert "not checked for 2024-01-13, 2024-01-14, 2024-01-15" in result.err


def test_before_its_deadline_a_file_is_pending(site):
    site.feed('expect = true\ndue = "06:00"\ndue_after_days = 2')
    result = site.once("--strict", date="today")
    assert (result.code, result.counts) == (0, {"pending": 1})


@pytest.mark.parametrize("settings", ["", 'requires = ["raw/.mounted"]'])
def test_nothing_is_missing_from_a_feed_that_cannot_be_reached(site, settings):
    site.feed(ROSTER + settings)
    land(site, STORES[:1]) if settings else site.landing.rmdir()
    result = site.once()
    assert (result.code, result.counts) == (1, {"failed": 1})
    assert "unreachable" in result.events("failed")[0]["reason"]
    assert not site.raw.exists()


def test_one_feeds_file_does_not_answer_for_another_in_a_shared_archive(site):
    site.feed('expect = true\n[[feed]]\nname = "stock"\nsource = "other"\ndestination = "raw"\nexpect = true')
    (site.home / "other").mkdir()
    site.land("a.csv")
    assert [event["feed"] for event in site.once().events("missing")] == ["stock"]


def test_the_archive_answers_with_a_folder_for_each_store(site):
    site.feed('match = "{store}/*.csv"\nexpect = { store = ["A", "B", "C"] }')
    site.land("A/sales.csv")
    site.once("--state", "elsewhere")
    site.land("B/sales.csv")
    assert missing(site.once()) == ["C"]


def test_a_strict_retry_with_no_date_stays_red(site):
    site.feed('match = "a_{date}.csv"\nexpect = true\ndue = "00:00"\ndue_after_days = 2')
    results = [site.once("--strict", date=None) for _ in range(2)]
    assert [result.code for result in results] == [3, 3]
    site.land(f"a_{results[1].events('missing')[0]['date']}.csv")
    assert site.once("--strict", date=None).code == 0


@pytest.mark.parametrize("due", ['due = "06:00"', ""])
def test_a_strict_retry_stays_red_for_each_deadline_that_was_caught_up_on(site, at, due):
    site.feed(f'match = "a_{{date}}.csv"\nexpect = true\n{due}', top='timezone = "UTC"')
    site.land("a_20240114.csv")
    assert at("2024-01-14T07:00", "once", "--strict").code == 0
    for day in (16, 17):
        site.land(f"a_202401{day}.csv")
    results = [at(f"2024-01-17T07:0{minute}", "once", "--strict") for minute in range(3)]
    assert [(one.code, one.events("missing")[0]["date"]) for one in results if one.code] == [(3, "2024-01-15")] * 3
    site.land("a_20240118.csv")
    assert at("2024-01-18T07:00", "once", "--strict").code == 0
