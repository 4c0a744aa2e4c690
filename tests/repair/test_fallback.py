"""What is made from the archive follows it when the newest date's files go."""

import zipfile
from functools import partial

import pytest

DAY, NEXT = "2024-01-15", "2024-01-16"
LATEST = '[[feed.step]]\ntype = "merge"\nto = "curated/latest.csv"\n'
SNAPSHOT = '[[feed.step]]\ntype = "load"\ntable = "sales"\nreplace = "table"\n'
COMPLETE = 'when = "complete"\n'
ROSTER = 'match = "{store}_{date}.csv"\nexpect = { store = ["A", "B"] }'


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


def test_a_mistyped_year_that_is_redated_to_an_old_date_gives_way_to_the_newest(shop):
    shop.configure(steps=LATEST + SNAPSHOT)
    deliver(shop, A_20240115=1, A_20720114=2)
    shop.repair("redate", "A_*", date="2072-01-14", as_date="2024-01-14", reason="r")
    assert (shop.merged("latest"), shop.table()) == ([1], [1])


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
    shop.configure(ROSTER, SNAPSHOT + COMPLETE)
    deliver(shop, A_20240114=1, B_20240114=2, A_20240115=3, A_20240116=4, B_20240116=5)
    shop.repair("withdraw", "*", date=NEXT, reason="r")
    assert shop.table() == [1, 2]


@pytest.mark.parametrize("layout", ["{name}", "{date:%Y%m}/{name}"])
def test_under_a_layout_without_the_day_the_version_of_an_earlier_date_is_loaded_again(shop, layout):
    shop.configure(f'layout = "{layout}"', '[[feed.step]]\ntype = "load"\ntable = "sales"\n')
    for number, date in enumerate([DAY, NEXT]):
        shop.land("a.csv", number)
        shop.run(date)
    shop.repair("withdraw", "a*", date=NEXT, reason="r")
    assert (shop.table(), shop.latest()) == ([0], [0])


def test_the_next_run_finishes_a_fallback_that_was_killed(shop, tmp_path_factory):
    shop.configure(steps=LATEST + SNAPSHOT)
    deliver(shop, A_20240115=1, A_20240116=2)
    withdraw = partial(shop.repair, "withdraw", "A_*", date=NEXT, reason="r")
    for step in shop.killed_at_each_step(withdraw, tmp_path_factory.mktemp("start")):  # noqa: B007
        assert "failed" not in shop.names()
        newest = [2] if shop.site.files(f"raw/date={NEXT}") else [1]
        assert (shop.merged("latest"), shop.table()) == (newest, newest)
    assert (step > 5, newest) == (True, [1])


def test_an_output_for_each_month_goes_back_within_its_month(shop):
    shop.configure(steps=(LATEST + SNAPSHOT).replace("latest", "{date:%Y%m}").replace("sales", "t{date:%Y%m}"))
    deliver(shop, A_20240114=1, A_20240115=2, A_20240201=3)
    shop.repair("withdraw", "A_*", date=DAY, reason="r")
    assert (shop.merged("202401"), shop.sql("SELECT n FROM t202401"), shop.merged("202402")) == ([1], [("1",)], [3])


def test_it_goes_back_to_a_date_that_a_lost_ledger_knew(shop):
    shop.configure(steps=LATEST + SNAPSHOT)
    deliver(shop, A_20240115=1, A_20240116=2)
    shop.lose_ledger()
    shop.repair("withdraw", "A_*", date=NEXT, reason="r")
    assert (shop.merged("latest"), shop.table()) == ([1], [1])


def test_a_date_with_only_parked_files_is_passed_over(shop):
    shop.configure(steps=LATEST + SNAPSHOT)
    deliver(shop, A_20240114=1, A_20240115="1,2,3", A_20240116=3)
    shop.repair("withdraw", "A_*", date=NEXT, reason="r")
    assert (shop.merged("latest"), shop.table()) == ([1], [1])


def test_the_tables_of_a_zips_members_go_back_one_by_one(shop):
    shop.configure('match = "{store}_{date}.zip"', SNAPSHOT.replace("sales", "in_{member}"))
    for day, members in ((13, {"a": 1}), (14, {"b": 2}), (15, {"c": 3}), (15, {"a": 4, "b": 5, "c": 6, "d": 7})):
        with zipfile.ZipFile(shop.site.landing / f"A_202401{day}.zip", "w") as archive:
            for name, number in members.items():
                archive.writestr(f"{name}.csv", f"n\n{number}\n")
        shop.run()
    shop.repair("withdraw", "A_*", date=DAY, reason="r")
    assert [shop.sql(f"SELECT n FROM in_{name}") for name in "abcd"] == [[("1",)], [("2",)], [("3",)], []]


def test_a_file_that_has_no_table_can_be_withdrawn(shop):
    shop.configure(steps=SNAPSHOT.replace("sales", "in_{store}"))
    deliver(shop, **{"+_20240115": 1})
    assert (shop.repair("withdraw", "*", date=DAY, reason="r"), shop.names(DAY, strict=True)) == (["withdrawn"], [])


def test_a_step_that_waits_for_a_complete_date_loses_each_withdrawn_file_at_once(shop):
    shop.configure(ROSTER, LATEST + COMPLETE + SNAPSHOT + COMPLETE)
    deliver(shop, A_20240115=1, B_20240115=2, A_20240116=3, B_20240116=4)
    for store, held in (("A", [4]), ("B", [1, 2])):
        shop.repair("withdraw", f"{store}_*", date=NEXT, reason="r")
        assert (shop.merged("latest"), shop.table()) == (held, held)


def test_a_week_that_is_complete_again_comes_forward(shop):
    shop.configure(f'{ROSTER}\nevery = "week"', SNAPSHOT + COMPLETE)
    deliver(shop, A_20240108=1, B_20240109=2, A_20240116=3, B_20240117=4)
    shop.repair("withdraw", "B_*", date="2024-01-17", reason="r")
    assert shop.table() == [2]
    shop.repair("excuse", "B", date=DAY, reason="r")
    assert shop.table() == [3]


def test_a_snapshot_is_emptied_of_a_file_that_it_could_not_be_made_anew_without(shop):
    shop.configure(steps=SNAPSHOT)
    deliver(shop, A_20240115=1, A_20240116=2)
    shop.land("B_20240116.csv", 3)
    shop.run()
    (shop.home / f"raw/date={NEXT}/B_20240116.csv").unlink()
    for store in "AB":
        shop.repair("withdraw", f"{store}_*", date=NEXT, reason="r")
    assert shop.table() == [1]


def test_a_late_version_of_an_earlier_date_goes_to_no_table_until_the_later_one_is_withdrawn(shop):
    settings = 'match = "{store}_{kind}_{date}.csv"\nlayout = "{store}.csv"\nsame_file = ["store"]'
    shop.configure(settings, '[[feed.step]]\ntype = "load"\ntable = "in_{kind}"\n')
    deliver(shop, B_y_20240101=0, A_x_20240116=1, A_y_20240115=2)
    assert [shop.sql(f"SELECT n FROM in_{kind}") for kind in "xy"] == [[("1",)], [("0",)]]
    shop.repair("withdraw", "A*", date=NEXT, reason="r")
    assert [shop.sql(f"SELECT n FROM in_{kind}") for kind in "xy"] == [[], [("0",), ("2",)]]


def test_a_snapshot_is_emptied_when_the_file_that_should_have_replaced_it_is_withdrawn_too(shop):
    shop.configure(steps=SNAPSHOT)
    deliver(shop, A_20240115=1, A_20240116=2)
    shop.configure(steps="")
    deliver(shop, B_20240116="1,2,3")
    shop.configure(steps=SNAPSHOT)
    for store in "AB":
        shop.repair("withdraw", f"{store}_*", date=NEXT, reason="r")
    assert shop.table() == [1]
