"""Repairs of copies that are lost, changed, pruned, or the file of more than one date."""

import os
import shutil
import zipfile

import pytest

from stampsync import StampsyncError
from stampsync.local.source import LocalSource
from tests.repair.test_fallback import DAY, LATEST, NEXT, SNAPSHOT, deliver


def test_a_version_that_has_left_the_archive_can_be_withdrawn(shop):
    for number in (1, 2):
        deliver(shop, A_20240115=number)
    (shop.home / f"raw/date={DAY}/A_20240115_v2.csv").unlink()
    deliver(shop, B_20240115=3)
    assert shop.site.once("--strict").code != 0
    assert shop.repair("withdraw", "A_*", date=DAY, reason="lost") == ["withdrawn"]
    shop.holds(1, 3)
    assert (shop.site.once("--strict").code, shop.is_intact(), "lost" in shop.site.run("log").out) == (0, True, True)


@pytest.mark.parametrize("edited", ["n\n", "n\n7\n"], ids=["cut", "same size"])
def test_a_copy_that_was_changed_in_the_archive_is_parked_until_it_is_restored(shop, edited):
    shop.configure(steps=LATEST + SNAPSHOT)
    shop.land("A_20240115.csv", 1, 1_700_000_000)
    shop.run()
    (copy := shop.home / f"raw/date={DAY}/A_20240115.csv").write_text(edited)
    shop.land("B_20240115.csv", 2)
    assert ["has changed" in one.reason for one in shop.run() if one.event == "failed"] == [True, True]
    copy.write_text("n\n1\n")
    assert shop.site.once("--strict").code == 0
    assert (shop.merged("latest"), shop.table()) == ([1, 2], [1, 2])


def test_status_shows_a_withdrawn_copy_that_could_not_be_removed(shop, monkeypatch):
    deliver(shop, A_20240115=1)
    with monkeypatch.context() as patch:
        patch.setattr(LocalSource, "remove", lambda *_: os.rmdir(shop.home))
        assert "failed" in shop.repair("withdraw", "A_*", date=DAY, reason="r")
    (stuck,) = shop.site.run("status", "--json").events("stuck")
    assert (stuck["kind"], "yet to remove" in stuck["reason"]) == ("failed", True)
    shop.run()
    assert shop.site.run("status", "--json").events("stuck") == []


def test_a_changed_copy_is_withdrawn_as_it_is(shop):
    deliver(shop, A_20240115=1)
    (shop.home / f"raw/date={DAY}/A_20240115.csv").write_text("edited")
    assert shop.repair("withdraw", "A_*", date=DAY, reason="r") == ["withdrawn"]
    assert (shop.site.files("raw"), [*shop.site.files("quarantine").values()]) == ({}, [b"edited"])


@pytest.mark.parametrize("new_date", ["2024-01-14", NEXT])
@pytest.mark.parametrize("more", ["", 'resend = "adds"', 'same_file = ["store"]'])
@pytest.mark.parametrize("layout", ["{name}", "{date:%Y/%m}/{name}", "{store}.csv"])
def test_a_file_is_redated_where_both_dates_give_it_one_path(shop, layout, more, new_date):
    shop.configure(f'match = "{{store}}.csv"\nlayout = "{layout}"\n{more}')
    shop.land("A.csv", 1)
    shop.run(DAY)
    assert shop.repair("redate", "A*", date=DAY, as_date=new_date, reason="r") == ["redated"]
    assert ([*shop.site.files("raw").values()], shop.is_intact()) == ([b"n\n1\n"], True)
    assert (shop.merged(), shop.merged(new_date), shop.table(), shop.latest()) == ([], [1], [1], [1])


@pytest.mark.parametrize("is_noticed", [True, False], ids=["before the move", "before the removal"])
def test_a_copy_is_not_withdrawn_onto_itself_where_the_quarantine_holds_the_archive(shop, monkeypatch, is_noticed):
    shop.configure(steps="", destination="data/sales", quarantine="data")
    deliver(shop, A_20240115=1)
    if not is_noticed:  # As in a bucket, whose files have no ctime.
        monkeypatch.setattr("stampsync.engine.move.transfer.is_same_object", lambda *_: False)
    outcomes = shop.repair("withdraw", "A*", date=DAY, reason="r")
    assert (outcomes[-1], len(outcomes)) == ("failed", 1 if is_noticed else 2)
    assert [*shop.site.files("data").values()] == [b"n\n1\n"]


def test_a_reject_is_released_where_the_quarantine_holds_the_archive(shop):
    shop.configure("min_size = 99", destination="data/sales", quarantine="data", on_reject="quarantine")
    deliver(shop, A_20240115=1)
    assert shop.repair("release", "A*", reason="r") == ["released"]
    shop.holds(1)


@pytest.fixture
def respelt(shop):
    """The destination and the layout are edited, and give the paths that they gave."""
    shop.configure("", layout="sales/{name}", retain="90d")
    shop.land("A.csv", 1)
    shop.run(DAY)
    shop.change(destination="raw/sales", layout="{name}")
    return shop


def test_a_copy_is_redated_under_another_spelling_of_its_place(respelt):
    assert respelt.repair("redate", "A*", date=DAY, as_date=NEXT, reason="r") == ["redated"]
    assert (respelt.merged(NEXT), respelt.table(), respelt.is_intact()) == ([1], [1], True)


def test_a_copy_that_today_has_under_another_spelling_is_not_pruned(respelt):
    respelt.land("A.csv", 1)
    assert respelt.names() == ["duplicate"]
    assert (respelt.repair("prune"), list(respelt.site.files("raw"))) == ([], ["sales/A.csv"])


def test_a_withdrawn_copy_that_was_todays_too_is_not_pruned(shop):
    shop.configure("", layout="{name}", retain="90d")
    for date in (DAY, None):
        shop.land("A.csv", 1)
        shop.run(date)
    shop.repair("withdraw", "A*", date=DAY, reason="r")
    assert (shop.repair("prune"), len(shop.site.files("quarantine"))) == ([], 1)


def test_the_good_bytes_are_taken_again_after_a_damaged_copy_was_withdrawn(shop):
    shop.land("A_20240115.csv", 1, 1_700_000_000)
    shop.run()
    (shop.home / f"raw/date={DAY}/A_20240115.csv").write_text("n\nX\n")
    shop.repair("withdraw", "A*", date=DAY, reason="r")
    shop.land("A_20240115.csv", 1, 1_700_000_000)
    assert shop.names() == ["delivered"]
    shop.holds(1)


def test_a_version_that_two_archives_hold_is_withdrawn_from_both(shop):
    deliver(shop, A_20240115=1)
    shutil.copytree(shop.home / "raw", shop.home / "new")
    deliver(shop, B_20240115=2)
    shop.change(destination="new")
    deliver(shop, C_20240115=3)
    shop.repair("withdraw", "A*", date=DAY, reason="r")
    shop.holds(2, 3)


def test_a_withdrawn_file_is_not_adopted_from_an_earlier_quarantine(shop):
    shop.change(quarantine="raw/bad")
    deliver(shop, A_20240115=1)
    shop.repair("withdraw", "A*", date=DAY, reason="r")
    shop.change(quarantine="bad")
    deliver(shop, B_20240115=2)
    shop.holds(2)


def test_an_archive_that_holds_nothing_any_more_may_go(shop):
    deliver(shop, A_20240115=1)
    shop.repair("withdraw", "A*", date=DAY, reason="r")
    shutil.rmtree(shop.home / "raw")
    assert shop.is_intact()


@pytest.mark.parametrize("date", [DAY, NEXT])
def test_a_copy_that_two_dates_share_is_not_redated_and_is_withdrawn_from_both(shop, date):
    shop.configure('layout = "{name}"')
    for its_date in (DAY, NEXT):
        shop.land("A.csv", 1)
        shop.run(its_date)
    with pytest.raises(StampsyncError, match=r"is the file of 2024-01-1. too"):
        shop.repair("redate", "A*", date=date, as_date="2024-01-01", reason="r")
    assert " too" in shop.site.run("withdraw", "A*", "--date", date, "--reason", "r", "--yes").err
    assert (shop.site.files("curated"), shop.table(), shop.latest()) == ({}, [], [])


@pytest.mark.parametrize("store", "AB")
def test_withdrawing_a_file_that_came_after_its_date_was_pruned_ends_the_failure(shop, store):
    shop.configure(steps=LATEST, retain="1d")
    deliver(shop, A_20240115=1)
    shop.repair("prune")
    shop.land(f"{store}_20240115.csv", 2)
    assert "failed" in shop.names()
    shop.repair("withdraw", f"{store}_*", date=DAY, reason="r")
    assert (shop.names(), shop.merged("latest")) == ([], [1])


@pytest.mark.parametrize("replace", ["file", "table"])
def test_a_zips_tables_lose_its_rows_together_or_not_at_all(shop, replace):
    shop.configure("", f'[[feed.step]]\ntype = "load"\ntable = "in_{{member}}"\nreplace = "{replace}"\n')
    with zipfile.ZipFile(shop.site.landing / "A_20240115.zip", "w") as archive:
        for name in "ab":
            archive.writestr(f"{name}.csv", "n\n1\n")
    shop.run()
    shop.sql("CREATE TRIGGER refuse BEFORE DELETE ON in_b BEGIN SELECT raise(ABORT, 'no'); END")
    assert shop.repair("withdraw", "A*", date=DAY, reason="r") == ["withdrawn", "failed"]
    assert [shop.sql(f"SELECT n FROM in_{name}") for name in "ab"] == [[("1",)]] * 2
    shop.sql("DROP TRIGGER refuse")
    shop.run()
    assert [shop.sql(f"SELECT n FROM in_{name}") for name in "ab"] == [[], []]
