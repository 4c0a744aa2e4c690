"""Under --strict, exit 0 means that every step has taken every file, on a retry too."""

import pytest

MERGE = '[[feed.step]]\ntype = "merge"\nto = "curated/{date}.csv"\n'
LOAD = '[[feed.step]]\ntype = "load"\ntable = "sales"\n'
JOB = '[[feed.step]]\ntype = "command"\ncommand = ["touch", "ran"]\nwhen = "complete"\n'


def test_a_parked_file_keeps_the_date_red_until_the_table_fits(shop):
    site = shop.site
    shop.configure('match = "{store}_{date}.csv"\nexpect = { store = ["A", "B"] }', LOAD + JOB)
    shop.sql("CREATE TABLE sales (n TEXT, _stampsync_file BIGINT)")
    shop.land("A_20240115.csv", 1)
    site.land("B_20240115.csv", "n,more\n2,x\n")

    def codes():
        return site.once("--strict").code, site.run("status", "--date", "2024-01-15", "--strict").code

    assert [codes(), codes()] == [(1, 3), (3, 3)]
    assert site.once("--strict", "--dry-run").counts == {"parked": 1}
    assert not (site.home / "ran").exists()
    shop.sql("ALTER TABLE sales ADD more TEXT")
    assert (codes(), shop.table(), (site.home / "ran").exists()) == ((0, 0), [1, 2], True)


def test_a_retry_without_a_date_stays_red(shop):
    shop.site.land("A_20240115.csv", "a,b\n1\n")
    assert [shop.site.once("--strict", date=None).code for _ in range(2)] == [1, 3]


def test_status_is_red_for_a_step_that_has_not_run(shop):
    shop.configure(steps="")
    shop.land("A_20240115.csv", 1)
    shop.run()
    shop.configure(steps=MERGE)
    result = shop.site.run("status", "--date", "2024-01-15", "--strict", "--json")
    assert (result.code, [one["kind"] for one in result.events("stuck")]) == (3, ["behind"])


@pytest.mark.parametrize("replace", ["file", "table", "nothing"])
@pytest.mark.parametrize("loss", ["DROP TABLE sales", "DELETE FROM sales"])
def test_a_deleted_output_is_made_anew(shop, replace, loss):
    shop.configure(steps=f'{MERGE}{LOAD}replace = "{replace}"')
    shop.land("A_20240115.csv", 1)
    shop.land("B_20240115.csv", 2)
    shop.run()
    assert shop.run("2024-01-15") == []
    shop.sql(loss)
    (shop.home / "curated/2024-01-15.csv").unlink()
    shop.run("2024-01-15")
    shop.holds(1, 2)


@pytest.mark.parametrize("lose_ledger", [False, True])
def test_a_date_that_has_not_come_does_not_hold_a_snapshot(shop, lose_ledger):
    shop.configure(steps=f'{MERGE.replace("{date}", "now")}{LOAD}replace = "table"')
    shop.land("prices_20720101.csv", 1)
    shop.run()
    assert (shop.merged("now"), shop.table()) == ([1], [1])
    if lose_ledger:
        shop.lose_ledger()
    for day, number, held in (("2071-01-02", 2, 2), ("2071-01-01", 3, 2)):
        shop.land(f"prices_{day}.csv", number)
        shop.run(at="2071-01-02")
        assert (shop.merged("now"), shop.table()) == ([held], [held])
