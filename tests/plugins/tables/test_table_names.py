"""`table` with fields."""

import pytest
from msgspec.structs import replace

from stampsync.plugin import Settings
from stampsync_tables import Load

ONE, TWO, OTHER = "a,b\n1,2\n", "a,b\n3,4\n", "x\nten\n"


def test_each_kind_has_a_table_with_a_safe_name(archive, database):
    files = {"orders_1": ONE, "Orders_2": TWO, 'a"; DROP.x_3': OTHER, "--_4": ONE, "x" * 300: ONE}
    outcome = archive.load(database, files, table="in_{kind}")
    assert database.tables() == ["in_a_drop_x", "in_orders"]
    assert database.rows(table="in_orders") == [("1", "2"), ("3", "4")]
    assert (sorted(outcome.parked), outcome.written) == (["--_4", "x" * 300], 3)
    assert archive.load(database, files, table="in_{kind}").written == 0


def test_a_table_that_does_not_fit_stops_only_its_own_files(archive, database):
    database.run("CREATE TABLE users (a TEXT, b TEXT)")
    parked = archive.load(database, {"users_1": ONE, "sales_1": ONE}, table="{kind}").parked
    assert "ALTER TABLE users ADD" in parked["users_1"]
    assert (
        "cannot have a table named"
        in archive.load(database, {"loads_1": ONE}, table="_stampsync_{kind}").parked["loads_1"]
    )
    assert (database.rows(table="users"), database.rows()) == ([], [("1", "2")])


def test_a_new_version_of_a_zip_replaces_its_rows_in_every_table(archive, database):
    def load(members, feed="sales", table="{member}"):
        return archive.load(database, {"a.zip": archive.zipped(members)}, feed=feed, table=table)

    first = {"export/Sales.csv": ONE, "items.csv": OTHER}
    assert [load(first).written, load(first, table="copy_{member}").written, load(first).written] == [2, 2, 0]
    assert load({"sales.csv": TWO, "items.csv": 'x\n"cut', "new.csv": ONE}).parked
    assert (database.rows(), "new" in database.tables()) == ([("1", "2")], False)
    load({"sales.csv": TWO})
    assert (database.rows(), database.rows("x", "items")) == ([("3", "4")], [])
    assert database.rows("x", "copy_items") == [("ten",)]


@pytest.mark.parametrize("mode", ["file", "nothing", "table"])
def test_a_dropped_table_is_loaded_again_alone(archive, database, mode):
    step = Load(Settings({"url": database.url, "table": "{member}", "replace": mode}))
    job = archive.job({"a.zip": archive.zipped({"sales.csv": ONE, "items.csv": OTHER})})
    assert [done.rows_written for done in step.run(job)] == [2]
    assert step.forgotten(job) == []
    database.run("DROP TABLE items")
    assert step.forgotten(job) == job.files
    assert [done.rows_written for done in step.run(job)] == [1]


def test_types_apply_to_the_tables_that_have_the_column(archive, database):
    archive.load(database, {"sales_1": ONE, "items_1": OTHER}, table="{kind}", types={"a": "integer"})
    assert (database.rows(), database.rows("x", "items")) == ([(1, "2")], [("ten",)])


def test_each_table_has_its_own_snapshot(archive, database):
    options = {"table": "{kind}", "replace": "table"}
    archive.load(database, {"sales_1": ONE}, 15, **options)
    archive.load(database, {"sales_0": TWO, "items_0": OTHER}, 14, **options)
    assert (database.rows(), database.rows("x", "items")) == ([("1", "2")], [("ten",)])


def test_rows_follow_a_file_through_new_names(archive, database):
    step = Load(Settings({"url": database.url, "table": "{kind}"}, fields=["kind"]))
    list(step.run(archive.job({"sales_1": ONE, "items_1": OTHER}, feed="old")))
    job = archive.job({"returns_1": TWO})
    list(step.run(replace(job, files=[replace(job.files[0], replaces=["sales_1"])], former_names=["old"])))
    assert (database.rows(), database.rows(table="returns")) == ([], [("3", "4")])
    job = archive.job({"items_2": OTHER})
    database.run("INSERT INTO items (x) VALUES ('theirs')")
    [parked] = step.run(replace(job, files=[replace(job.files[0], adopted=True)]))
    assert "table items holds rows that stampsync did not load" in parked.reason
