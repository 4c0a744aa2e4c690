import datetime as dt
import socket
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from msgspec.structs import replace

from stampsync.plugin import Settings, StampsyncError
from stampsync_tables import Load

ONE, TWO = "a,b\n1,2\n", "a,b\n3,4\n"
BOTH = [("1", "2"), ("3", "4")]


def test_columns_are_aligned_by_name(archive, database):
    assert archive.load(database, {"1.csv": ONE, "2.csv": " B,a\n4,3\n"}).written == 2
    assert database.rows() == BOTH


def test_an_extra_column_needs_union(archive, database):
    files = {"0.csv": "a,b,c %\n5,6,7\n", "1.csv": ONE, "2.csv": TWO}
    assert "[a, b, c %], but table sales has [a, b]" in archive.load(database, files).parked["0.csv"]
    assert database.rows() == BOTH
    assert not archive.load(database, files | {"3.csv": "a\n8\n"}, union=True).parked
    assert database.columns() == ["a", "b", "_stampsync_file", "c %"]
    assert [(a, c) for a, _, _, c in database.rows("*")] == [("1", None), ("3", None), ("5", "7"), ("8", None)]


def test_every_value_is_kept_as_typed(archive, database):
    field = "x,\r\n\\.\n😀\\N\t" * 20_000
    files = {"1.csv": f'\ufeffa,b\r\n00601,NA\r\n1.50,\r\nlong,"{field}"', "2.csv": "a,b\nNULL,\n"}
    archive.load(database, files)
    assert database.rows() == [("00601", "NA"), ("1.50", ""), ("NULL", ""), ("long", field)]


def test_a_line_of_backslash_dot_is_a_value(archive, database):
    archive.load(database, {"1.csv": "a\n1\n\\.\n2\n"}, replace="nothing")
    assert database.rows("a") == [("1",), ("2",), ("\\.",)]


def test_names_stay_names(archive, database):
    names = ['x"); DROP TABLE sales; --', "%(a)s", ":b ?", "select", "[é]"]
    header = ",".join('"' + name.replace('"', '""') + '"' for name in names)
    assert not archive.load(database, {"'\udce9.csv": f"{header}\n1,2,3,4,5\n"}, add={"it's": "{name}"}).parked
    assert database.columns()[:6] == [*names, "it's"]
    assert database.rows("*")[0][:6] == ("1", "2", "3", "4", "5", "'\\xe9.csv")


@pytest.mark.parametrize("ending", ["5\n", "5,6,7\n", '5,"cut'])
def test_a_malformed_file_fails_whole(archive, database, monkeypatch, ending):
    monkeypatch.setattr("stampsync_tables.reader.BLOCK_SIZE", 1000)
    outcome = archive.load(database, {"1.csv": ONE, "2.csv": "a,b\n" + "8,9\n" * 9000 + ending, "3.csv": TWO})
    assert outcome.parked["2.csv"].startswith("line 9002: ")
    assert database.rows() == BOTH


def test_a_malformed_file_does_not_shape_the_table(archive, database):
    assert list(archive.load(database, {"0.csv": "x,y\n1\n", "1.csv": ONE}).parked) == ["0.csv"]
    assert database.rows() == [("1", "2")]


def test_a_new_version_replaces_only_its_own_rows(archive, database):
    archive.load(database, {"1.csv": "a,b\n7,7\n8,8\n"})
    archive.load(database, {"1.csv": TWO}, feed="other")
    assert archive.load(database, {"1.csv": "a,b\n9\n"}).parked
    assert len(database.rows()) == 3
    assert [archive.load(database, {"1.csv": ONE}).written for _ in range(2)] == [1, 0]
    assert database.rows() == BOTH


@pytest.mark.parametrize("dropped", ["sales", "_stampsync_loads"])
def test_either_table_may_be_lost(archive, database, dropped):
    archive.load(database, {"1.csv": ONE, "2.csv": TWO})
    database.run(f"DROP TABLE {dropped}")
    archive.load(database, {"1.csv": ONE})
    archive.load(database, {"2.csv": TWO})
    assert database.rows() == BOTH


def test_two_machines_load_a_file_once(archive, database):
    archive.load(database, {"1.csv": ONE})
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(archive.load, database, {"2.csv": "a,b\n" + "3,4\n" * 20_000}) for _ in range(3)]
    assert all(isinstance(run.exception(), StampsyncError) or not run.result().parked for run in runs)
    assert len(database.rows()) == 20_001


def test_a_new_table_gets_the_types_asked_for(archive, database):
    types = {"i": "integer", "d": "decimal", "f": "float", "b": "boolean", "day": "date", "t": "timestamp"}
    data = "i;d;f;b;day;t\n1 000;1.234,5;0,25;yes;15.01.2024;2024-01-15T06:30:00.5\n1;;;;;\n"
    assert not archive.load(database, {"1.csv": data}, types=types).parked
    time = dt.datetime.fromisoformat("2024-01-15 06:30:00.5")
    times = (str(time.date()), str(time)) if database.kind == "sqlite" else (time.date(), time)
    assert database.rows("i, d, f, b, day, t") == [(1, *[None] * 5), (1000, Decimal("1234.5"), 0.25, True, *times)]


def test_an_existing_table_keeps_its_types_and_defaults(archive, database):
    key = {"sqlite": "INTEGER", "postgresql": "SERIAL", "mysql": "INTEGER AUTO_INCREMENT"}[database.kind]
    time = "DATETIME" if database.kind == "mysql" else "TIMESTAMP"
    database.run(
        f"CREATE TABLE sales (id {key} PRIMARY KEY, store_id INTEGER NOT NULL, amount NUMERIC(9, 2), ok BOOLEAN,"
        f" day DATE, at {time}, note VARCHAR(9) DEFAULT 'none', _stampsync_file BIGINT)"
    )
    header = "Store ID;Amount;OK;Day\n"
    files = {"1.csv": header + "007;1,5;no;\n", "2.csv": header + "8;2;no;01/02/2024\n", "3.csv": header + ";3;no;\n"}
    parked = archive.load(database, files, add={"at": "{now}"}).parked
    assert "line 2: column 'day'" in parked["2.csv"]
    assert "the database refused it" in parked["3.csv"]
    [(*row, at)] = database.rows("store_id, amount, ok, day, note, at")
    assert (*row, str(at)) == (7, Decimal("1.5"), False, None, "none", "2024-01-15 06:30:00")


def test_a_value_is_never_cut_short(archive, database):
    database.run("CREATE TABLE sales (a VARCHAR(2), b NUMERIC(30, 0))")
    row = "x,12345678901234567890123" if database.kind == "sqlite" else "xyz,1"
    assert archive.load(database, {"1.csv": f"a,b\n{row}\n"}, replace="nothing").parked
    assert database.rows() == []


def test_a_table_without_bookkeeping_can_be_appended_to(archive, database):
    database.run("CREATE TABLE sales (a TEXT, b TEXT)")
    advice = r'ALTER TABLE sales ADD _stampsync_file BIGINT.*replace = "nothing"'
    with pytest.raises(StampsyncError, match=advice):
        Load(Settings({"url": database.url, "table": "sales"})).check()
    with pytest.raises(StampsyncError, match=advice):
        archive.load(database, {"1.csv": ONE})
    for data, union in ((ONE, False), (ONE, True), (TWO, False)):
        archive.load(database, {"1.csv": data}, replace="nothing", union=union)
    assert database.rows() == BOTH


def test_a_snapshot_replaces_the_table(archive, database):
    def load(files, day, **settings):
        return archive.load(database, files, day, replace="table", **settings)

    load({"old.csv": "a,b\n7,7\n"}, 14)
    files = {"1.csv": ONE, "2.csv": "a,b\n8,8\n9\n", "3.csv": TWO}
    assert [load(files, 15).written for _ in range(2)] == [2, 0]
    assert load({"late.csv": "a,b\n7,7\n"}, 13).written == 0
    assert load({"bad.csv": "a,b\n9\n"}, 16).parked
    assert database.rows() == BOTH
    load({"morning.csv": ONE, "evening.csv": TWO}, 17, snapshot="file")
    assert database.rows() == [("3", "4")]


def test_check_creates_nothing(tmp_path):
    Load(Settings({"table": "sales"}, tmp_path)).check()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "url", ["postgresql://jo:hunter2@{}/db", "mysql+pymysql://jo:hunter2@{}/db", "nosuch://jo:hunter2@{}"]
)
def test_a_server_that_is_down_is_a_passing_fault(archive, url):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        step = Load(Settings({"url": url.format(f"127.0.0.1:{closed.getsockname()[1]}"), "table": "sales"}))
        with pytest.raises(StampsyncError) as raised:
            list(step.run(archive.job({"1.csv": ONE})))
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("mode", ["file", "table"])
def test_a_watchers_load_adds_the_new_file_and_mends_an_emptied_table(archive, database, mode):
    step = Load(Settings({"url": database.url, "table": "sales", "replace": mode}, archive.home))
    job = replace(archive.job({f"{number}.csv": f"n\n{number}\n" for number in range(4)}), memo={})

    def written(new):
        files = [replace(file, new=number == new) for number, file in enumerate(job.files[: new + 1])]
        return sum(done.rows_written for done in step.run(replace(job, files=files)))

    assert [written(new) for new in range(3)] == [1, 1, 1]
    database.run("DELETE FROM sales")
    assert written(3) == 4
