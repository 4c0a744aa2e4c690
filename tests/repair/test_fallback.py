"""What is made from the archive follows it when the newest date's files go, or a copy is lost or changed."""

import itertools
import os
import shutil

import pytest

from stampsync.local.source import LocalSource

DAY, NEXT = "2024-01-15", "2024-01-16"
LATEST = '[[feed.step]]\ntype = "merge"\nto = "curated/latest.csv"\n'
SNAPSHOT = '[[feed.step]]\ntype = "load"\ntable = "sales"\nreplace = "table"\n'


def deliver(shop, **numbers):
    for name, number in numbers.items():
        shop.land(f"{name}.csv", number)
        shop.run()


@pytest.mark.parametrize("wrong", [NEXT, "2072-01-15"])
@pytest.mark.parametrize(("command", "held"), [("withdraw", [1, 2]), ("redate", [1, 2, 3])])
def test_outputs_of_the_newest_date_go_back_to_the_one_before(shop, command, held, wrong):
    shop.configure(steps=LATEST + SNAPSHOT)
    deliver(shop, A_20240114=9, A_20240115=1, B_20240115=2, **{f"C_{wrong}": 3})
    assert (shop.merged("latest"), shop.table()) == ([3], [3])
    options = {"as_date": DAY} if command == "redate" else {}
    assert "failed" not in shop.repair(command, "C_*", date=wrong, reason="r", **options)
    assert (shop.merged("latest"), shop.table()) == (held, held)


def test_an_old_slip_in_the_year_is_not_gone_back_to(shop):
    shop.configure(steps=LATEST + SNAPSHOT)
    shop.land("A_20720110.csv", 9)
    shop.run(at="2024-01-10")
    deliver(shop, A_20240115=1, A_20240116=2)
    shop.repair("withdraw", "A_*", date=NEXT, reason="r")
    assert (shop.merged("latest"), shop.table()) == ([1], [1])


def test_withdrawing_an_older_date_runs_no_other(shop):
    shop.configure(steps=LATEST + SNAPSHOT)
    deliver(shop, A_20240114=9, A_20240115=1, A_20240116=2)
    inode = (shop.home / "curated/latest.csv").stat().st_ino
    shop.repair("withdraw", "A_*", date=DAY, reason="r")
    assert (shop.merged("latest"), shop.table(), (shop.home / "curated/latest.csv").stat().st_ino) == ([2], [2], inode)


def test_a_dated_merge_that_was_taken_away_is_not_made_again(shop):
    deliver(shop, A_20240115=1, A_20240116=2)
    (shop.home / f"curated/{DAY}.csv").unlink()
    shop.repair("withdraw", "A_*", date=NEXT, reason="r")
    assert (shop.site.files("curated"), shop.table()) == ({}, [1])


def test_each_table_goes_back_to_its_own_last_date(shop):
    shop.configure(steps=SNAPSHOT.replace("sales", "in_{store}"))
    deliver(shop, A_20240114=1, B_20240115=2, A_20240116=3, B_20240116=4)
    shop.repair("withdraw", "A_*", date=NEXT, reason="r")
    assert [shop.sql(f"SELECT n FROM in_{store}") for store in "ab"] == [[("1",)], [("4",)]]


def test_a_date_that_was_never_complete_is_passed_over(shop):
    roster = 'match = "{store}_{date}.csv"\nexpect = { store = ["A", "B"] }'
    shop.configure(roster, SNAPSHOT + 'when = "complete"\n')
    deliver(shop, A_20240114=1, B_20240114=2, A_20240115=3, A_20240116=4, B_20240116=5)
    shop.repair("withdraw", "*", date=NEXT, reason="r")
    assert shop.table() == [1, 2]


def test_under_a_layout_without_the_date_the_version_of_an_earlier_date_is_loaded_again(shop):
    shop.configure('layout = "{name}"', '[[feed.step]]\ntype = "load"\ntable = "sales"\n')
    for number, date in enumerate([DAY, NEXT]):
        shop.land("a.csv", number)
        shop.run(date)
    shop.repair("withdraw", "a*", date=NEXT, reason="r")
    assert (shop.table(), shop.latest()) == ([0], [0])


def test_the_next_run_finishes_a_fallback_that_was_killed(shop, tmp_path_factory):
    shop.configure(steps=LATEST + SNAPSHOT)
    deliver(shop, A_20240115=1, A_20240116=2)
    shop.site.copy_ledger(shop.site.ledger, shop.home / "backup")
    start = shutil.copytree(shop.home, tmp_path_factory.mktemp("start") / "home")
    for step in itertools.count():
        was_killed = shop.killed_at(step, lambda: shop.repair("withdraw", "A_*", date=NEXT, reason="r"))
        assert "failed" not in shop.names()
        newest = [2] if shop.site.files(f"raw/date={NEXT}") else [1]
        assert (shop.merged("latest"), shop.table()) == (newest, newest)
        if not was_killed:
            break
        shutil.rmtree(shop.home)
        shutil.copytree(start, shop.home)
        shop.lose_ledger()
        shop.site.copy_ledger(shop.home / "backup", shop.site.ledger)
    assert (step > 5, newest) == (True, [1])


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
