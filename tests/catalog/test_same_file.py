"""Which arrivals are the same file."""

import os
import unicodedata

import pytest

LONG_AGO = 1_700_000_000
A_ONLY = 'match = "{store}_{date}.csv"\nexpect = { store = ["A"] }'


@pytest.mark.parametrize("lose_ledger", [False, True])
def test_a_name_in_another_letter_case_is_a_version(shop, lose_ledger):
    shop.configure(A_ONLY)
    for name, number in (("A_20240115.csv", 100), ("a_20240115.CSV", 90), ("A_20240115.csv", 100)):
        shop.land(name, number)
        shop.run()
        shop.holds(number)
        if lose_ledger:
            shop.lose_ledger()


def test_versions_that_wait_together_go_oldest_first(shop):
    shop.configure('match = "{store}_{part}_{date}.csv"\nsame_file = ["store"]')
    shop.land("A_z_20240115.csv", 1, LONG_AGO)
    shop.land("A_a_20240115.csv", 2, LONG_AGO + 1)
    shop.run()
    shop.holds(2)
    shop.lose_ledger()
    shop.run("2024-01-15")
    shop.holds(2)


def test_a_version_in_another_format_keeps_its_extension(shop):
    shop.configure('match = "{store}_{date}.*"\nsame_file = "store"')
    for name, number in (("A_20240115.csv", 1), ("A_20240115.txt", 2), ("A_20240115.csv", 1)):
        shop.land(name, number)
        assert shop.run()[0].destination.endswith(name[-4:])
        shop.holds(number)


@pytest.mark.parametrize(("config", "name"), [("NFC", "NFD"), ("NFD", "NFC")])
@pytest.mark.parametrize("pattern", ["{store}_{date}.csv", "Köln_{date}.csv"])
def test_unicode_form_is_ignored(shop, config, name, pattern):
    expect = '{ store = ["Köln"] }' if "store" in pattern else "true"
    shop.configure(unicodedata.normalize(config, f'match = "{pattern}"\nexpect = {expect}'))
    for form, number in ((name, 1), (config, 2)):
        shop.land(unicodedata.normalize(form, "Köln_20240115.csv"), number)
        assert shop.names("2024-01-15") == ["delivered"]
        shop.holds(number)


@pytest.mark.parametrize("lose_ledger", [False, True])
def test_a_mirror_that_sends_one_file_daily(shop, lose_ledger):
    shop.configure("expect = true")
    shop.land("sales.csv", 1, LONG_AGO)
    shop.run(at="2024-01-15")
    for day in ("2024-01-16", "2024-01-17"):
        if lose_ledger:
            shop.lose_ledger()
        shop.land("sales.csv", 1, LONG_AGO)
        duplicate, *rest = shop.run(day, at=day)
        assert (duplicate.event, str(duplicate.date)) == ("duplicate", "2024-01-15")
        assert [event.reason for event in rest if event.event == "missing"] == [
            "sales.csv came, and is the file of 2024-01-15 again"
        ]
    assert (len(shop.site.files("raw")), shop.table(), shop.site.files("landing")) == (1, [1], {})
    (expected,) = shop.site.run("status", "--json", "--date", "2024-01-17").events("expected")
    assert (expected["state"], "2024-01-15 again" in expected["reason"]) == ("missing", True)
    shop.land("sales.csv", 2, LONG_AGO)
    assert shop.names("2024-01-17", at="2024-01-17") == ["delivered", "late"]


@pytest.mark.parametrize("lose_ledger", [False, True])
@pytest.mark.parametrize("name", ["sales.csv", "sales_20240115.csv"])
def test_a_mirror_does_not_undo_a_correction(shop, name, lose_ledger):
    shop.configure("")
    for number, mtime in ((1, LONG_AGO), (2, LONG_AGO + 60), (1, LONG_AGO)):
        if lose_ledger and shop.merged() == [2]:
            shop.lose_ledger()
        shop.land(name, number, mtime)
        shop.run("2024-01-15")
    shop.holds(2)
    assert len(shop.site.files("raw")) == 2


def test_a_mirror_restores_a_lost_copy(shop):
    shop.configure("")
    shop.land("sales.csv", 1, LONG_AGO)
    os.unlink(shop.run("2024-01-15")[0].destination)
    shop.land("sales.csv", 1, LONG_AGO)
    assert shop.names("2024-01-16") == ["duplicate"]
    assert list(shop.site.files("raw")) == ["date=2024-01-15/sales_20240115.csv"]
    assert shop.site.run("verify").code == 0


def test_two_names_that_a_layout_joins(shop):
    settings = 'match = "{store}_{part}_{date}.csv"\nlayout = "{date}/{store}.csv"'
    shop.configure(settings)
    shop.land("A_am_20240115.csv", 1, LONG_AGO)
    shop.land("A_pm_20240115.csv", 2)
    assert "same_file" in next(event.reason for event in shop.run() if event.event == "failed")
    assert list(shop.site.files("landing")) == ["A_pm_20240115.csv"]
    shop.holds(1)
    shop.configure(f'{settings}\nsame_file = ["store"]')
    assert shop.run()[0].destination.endswith("A_v2.csv")
    shop.holds(2)


@pytest.mark.parametrize("match", ['match = "a_{date:%Y%m%d_%H}*"', ""])
def test_a_layout_has_the_hour_of_the_name(shop, match):
    shop.configure(match + '\nlayout = "{date}/{date:%H}.csv"')
    shop.land("a_20240115_0730.csv", 7)
    shop.land("a_20240115_1300.csv", 13)
    shop.run()
    assert list(shop.site.files("raw")) == ["2024-01-15/07.csv", "2024-01-15/13.csv"]
    shop.holds(7, 13)


def test_batches_under_one_name_add_up(shop):
    shop.configure('resend = "adds"')
    for number in (1, 2, 3, 1):
        shop.land("orders.csv", number)
        shop.run("2024-01-15")
    shop.holds(1, 2, 3)
    shop.lose_ledger()
    shop.land("orders.csv", 4)
    shop.run("2024-01-15")
    shop.holds(1, 2, 3, 4)


def test_the_table_follows_a_change_of_resend(shop):
    shop.configure("")
    for number in (1, 2):
        shop.land("orders.csv", number)
        shop.run("2024-01-15")
    for settings, number, held in (('resend = "adds"', 3, (1, 2, 3)), ("", 4, (4,))):
        shop.configure(settings)
        shop.land("orders.csv", number)
        shop.run("2024-01-15")
        shop.holds(*held)


@pytest.mark.parametrize("order", [("x", "x_v2"), ("x_v2", "x")])
def test_a_senders_own_v2_is_its_own_file(shop, order):
    shop.configure("")
    for age, name in enumerate(order):
        shop.land(name.replace("x", "x_20240115") + ".csv", len(name), LONG_AGO + age)
        shop.run()
    shop.holds(1, 4)
    shop.lose_ledger()
    shop.run("2024-01-15")
    shop.holds(1, 4)
    for name, number, held in (("x_20240115.csv", 10, (10, 4)), ("x_20240115_v2.csv", 40, (10, 40))):
        shop.land(name, number)
        assert shop.names() == ["delivered"]
        shop.holds(*held)


@pytest.mark.parametrize("resend", ["replaces", "adds"])
def test_a_backfill_does_not_take_todays_file(shop, resend):
    shop.configure(f'resend = "{resend}"')
    shop.land("sales.csv", 1)
    shop.run(at="2024-01-15")
    shop.land("sales.csv", 2)
    result = shop.site.once()
    assert (result.counts, "--replace" in result.events("waiting")[0]["reason"]) == ({"waiting": 1}, True)
    shop.holds(1)
    assert shop.site.once("--replace").counts["delivered"] == 1
    shop.holds(*((1, 2) if resend == "adds" else (2,)))


def test_a_dry_run_says_what_the_run_does(shop):
    shop.configure('layout = "{date}/{stamped}"\nexpect = true', "")
    for name, number, mtime in (("same.csv", 1, None), ("fixed.csv", 2, None), ("mirror.csv", 3, LONG_AGO)):
        shop.land(name, number, mtime)
    shop.run("2024-01-15")
    files = {"same.csv": 1, "fixed.csv": 20, "twin.csv": 4, "twin_20240115.csv": 4, "other/twin.csv": 5}
    for name, number in files.items():
        shop.land(name, number)
    shop.land("mirror.csv", 3, LONG_AGO)
    dry, real = (
        sorted((one.source, one.event, one.destination) for one in shop.run("2024-01-15", dry_run=dry_run))
        for dry_run in (True, False)
    )
    assert dry == real
    assert sorted(event for _, event, _ in real) == ["delivered"] * 2 + ["duplicate"] * 3 + ["failed"]


@pytest.mark.parametrize("on_reject", ["delete", "quarantine"])
def test_a_kept_source_still_loses_its_rejects(site, on_reject):
    site.feed(f'keep_source = true\nmin_size = 2\non_reject = "{on_reject}"')
    site.land("good.csv")
    site.land("tiny.csv", b"x")
    assert site.once().counts == {"delivered": 1, "rejected": 1}
    assert (list(site.files("landing")), site.once().counts) == (["good.csv"], {"unchanged": 1})


@pytest.mark.parametrize("dates", [("2024-01-15", "2024-01-16"), ("2024-01-16", "2024-01-15")])
def test_files_that_add_keep_their_rows_under_a_layout_without_the_date(shop, dates):
    shop.configure('layout = "{name}"\nresend = "adds"')
    for number, date in enumerate(dates):
        shop.land("a.csv", number)
        shop.run(date)
    assert (shop.table(), shop.latest()) == ([0, 1], [0, 1])
