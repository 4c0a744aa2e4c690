"""Whose fault an error is, waits that end, times, and the privacy of a new database."""

import contextlib
import datetime as dt
import os
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
import sqlalchemy as sa
from sqlalchemy.dialects import mssql
from sqlalchemy.dialects.mssql import pyodbc

from stampsync.plugin import Settings, StampsyncError
from stampsync_tables import Load, inserts
from stampsync_tables.sql_types import as_existing, bound_type, new_type
from stampsync_tables.values import Column

ONE, TWO = "a,b\n1,2\n", "a,b\n3,4\n"
BOTH = [("1", "2"), ("3", "4")]
TRIGGERS = {
    "sqlite": ["CREATE TRIGGER t BEFORE INSERT ON sales WHEN NEW.a = '9' BEGIN SELECT abs(-9223372036854775808); END"],
    "postgresql": [
        "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'no nines'; END $$",
        "CREATE TRIGGER t BEFORE INSERT ON sales FOR EACH ROW WHEN (NEW.a = '9') EXECUTE FUNCTION f()",
    ],
    "mysql": [
        "CREATE TRIGGER t BEFORE INSERT ON sales FOR EACH ROW IF NEW.a = '9' THEN SIGNAL SQLSTATE '45000'; END IF"
    ],
}
HOLD_SQLITE = (
    "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); c.executescript(sys.argv[2]); print(flush=True); input()"
)
servers = pytest.mark.servers


def wide(count, value):
    return ",".join(f"c{number}" for number in range(count)) + "\n" + ",".join([value] * count) + "\n"


@pytest.mark.parametrize("mode", ["file", "table"])
def test_a_trigger_that_raises_parks_only_its_file(archive, database, mode):
    database.run("CREATE TABLE sales (a TEXT, b TEXT, _stampsync_file BIGINT)")
    for statement in TRIGGERS[database.kind]:
        database.run(statement)
    parked = archive.load(database, {"1.csv": ONE, "2.csv": "a,b\n8,8\n9,9\n", "3.csv": TWO}, replace=mode).parked
    assert list(parked) == ["2.csv"]
    assert "the database refused it" in parked["2.csv"]
    assert database.rows() == BOTH


@servers
@pytest.mark.parametrize("options", [{}, {"union": True}, {"replace": "table"}])
@pytest.mark.parametrize(
    ("server", "data", "reason"),
    [
        pytest.param("in_postgres", "a,xmin\n1,2\n", "system column", id="xmin"),
        pytest.param("in_postgres", wide(900, "x" * 20), "row is too big", id="row too big"),
        pytest.param("in_mariadb", wide(400, "x" * 39), "1118", id="1118"),
        pytest.param("in_mariadb", f"a,b\n1,{'x' * 5_000_000}\n", "refused it", id="lost connection"),
    ],
)
def test_a_file_that_the_server_refuses_leaves_no_trace(archive, request, server, data, reason, options):
    database = request.getfixturevalue(server)
    parked = archive.load(database, {"0.csv": data, "1.csv": ONE}, **options).parked
    assert list(parked) == ["0.csv"]
    assert reason in parked["0.csv"]
    assert database.rows() == [("1", "2")]
    if options.get("union"):
        assert list(archive.load(database, {"0.csv": data, "2.csv": TWO}, **options).parked) == ["0.csv"]
    assert set(database.columns()) <= {"a", "b", "_stampsync_file"}


@servers
@pytest.mark.parametrize("table", ["sales", "other"])
def test_a_missing_right_is_no_files_fault(archive, in_postgres, table):
    archive.load(in_postgres, {"1.csv": ONE})
    in_postgres.run(f"CREATE ROLE reads_{table} LOGIN")
    in_postgres.run(f"GRANT ALL ON _stampsync_loads TO reads_{table}; GRANT SELECT ON sales TO reads_{table}")
    in_postgres.run("REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    with pytest.raises(StampsyncError, match="permission denied"):
        archive.load(in_postgres, {"2.csv": TWO}, table=table, url=in_postgres.url.replace("test@", f"reads_{table}@"))


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_full_disk_is_no_files_fault(archive, database, monkeypatch):
    archive.load(database, {"1.csv": ONE})
    insert = inserts.SqliteValues.insert
    full = lambda self, *rest: self.driver.execute("PRAGMA max_page_count = 20") and insert(self, *rest)  # noqa: E731
    monkeypatch.setattr(inserts.SqliteValues, "insert", full)
    with pytest.raises(StampsyncError, match="disk is full"):
        archive.load(database, {"2.csv": "a,b\n" + "3,4\n" * 50_000})


@servers
def test_a_connection_that_is_lost_once_is_no_files_fault(archive, in_postgres):
    archive.load(in_postgres, {"1.csv": ONE})
    in_postgres.run(
        "CREATE SEQUENCE tries; CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN"
        " PERFORM pg_terminate_backend(pg_backend_pid()) WHERE nextval('tries') = 1; RETURN NEW; END $$;"
        " CREATE TRIGGER t BEFORE INSERT ON sales FOR EACH ROW EXECUTE FUNCTION f()"
    )
    with contextlib.suppress(StampsyncError):
        assert not archive.load(in_postgres, {"2.csv": TWO}).parked
    archive.load(in_postgres, {"2.csv": TWO})
    assert in_postgres.rows() == BOTH


@contextlib.contextmanager
def holding(database, statement):
    """Gives what the database calls the holder."""
    if database.kind == "sqlite":
        command = [sys.executable, "-c", HOLD_SQLITE, database.engine.url.database, statement]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            yield f"process {process.pid}" if sys.platform == "linux" else ""
            process.communicate(b"\n")
    else:
        with database.engine.connect() as connection:
            session = connection.scalar(
                sa.text(f"SELECT {'connection_id' if database.kind == 'mysql' else 'pg_backend_pid'}()")
            )
            connection.exec_driver_sql(statement)
            yield "another connection" if "WRITE" in statement else f"{session} of user"


@pytest.mark.parametrize("lock", ["table", "rows"])
def test_a_lock_ends_in_an_error_that_names_its_holder(archive, database, lock):
    archive.load(database, {"1.csv": ONE})
    statement = {
        "sqlite": ("BEGIN EXCLUSIVE", "BEGIN; SELECT * FROM sales"),
        "postgresql": ("LOCK TABLE sales", "SELECT * FROM sales FOR UPDATE"),
        "mysql": ("LOCK TABLES sales WRITE", "SELECT * FROM sales FOR UPDATE"),
    }[database.kind][lock == "rows"]
    with holding(database, statement) as holder, pytest.raises(StampsyncError) as raised:
        archive.load(database, {"1.csv": TWO}, patience=1)
    assert "gave up waiting for table sales after 1 s (`patience`): it is locked by " in str(raised.value)
    assert holder in str(raised.value)
    assert database.rows() == [("1", "2")]


@servers
def test_a_server_that_stops_answering_is_given_up(archive, in_postgres, monkeypatch):
    archive.load(in_postgres, {"1.csv": ONE})
    insert, stopped = inserts.PostgresCopy.insert, []

    def stopping(self, *rest):
        stopped.append(self.driver.info.backend_pid)
        os.kill(stopped[0], signal.SIGSTOP)
        return insert(self, *rest)

    monkeypatch.setattr(inserts.PostgresCopy, "insert", stopping)
    try:
        with pytest.raises(StampsyncError, match=r"waiting for table sales .* makes no progress"):
            archive.load(in_postgres, {"2.csv": TWO}, patience=1)
    finally:
        os.kill(stopped[0], signal.SIGCONT)


@servers
@pytest.mark.parametrize("types", [{}, {"t": "timestamptz"}])
def test_an_instant_is_kept_by_a_server_in_another_zone(archive, in_mariadb, types):
    in_mariadb.run("CREATE TABLE sales (t TIMESTAMP NULL, _stampsync_file BIGINT)")
    archive.load(in_mariadb, {"1.csv": "t\n2024-01-15T14:00:00+02:00\n"}, types=types)
    noon = dt.datetime(2024, 1, 15, 12, tzinfo=dt.UTC).timestamp()
    assert in_mariadb.rows("UNIX_TIMESTAMP(t), HOUR(t)") == [(noon, 6)]


def test_sql_server_keeps_offsets_and_fractions():
    dialect = pyodbc.dialect()
    made = {name: new_type(name, dialect).compile(dialect) for name in ("text", "date", "timestamp", "timestamptz")}
    assert list(made.values()) == ["NVARCHAR(max)", "DATE", "DATETIME2", "DATETIMEOFFSET"]
    kinds = (mssql.DATETIMEOFFSET(), mssql.DATETIME2(), mssql.TIMESTAMP())
    assert [as_existing(Column("t"), kind, dialect).type for kind in kinds] == ["timestamptz", "timestamp", "other"]
    send = bound_type(kinds[0], dialect).dialect_impl(dialect).bind_processor(dialect)
    assert (
        send(inserts.PYTHON_TYPES["timestamptz"]("2024-01-15 12:00:00.5+00:00")) == "2024-01-15 12:00:00.500000+00:00"
    )


@pytest.mark.parametrize(
    ("options", "stored"),
    [
        ({"table": "sales"}, (40467092666936319, "cfd154ea77c2103b")),
        ({"table": "t2", "delimiter": ",", "types": {"a": "integer"}}, (42224487157558393, "aa7ebb70d88f20c3")),
    ],
)
def test_the_record_is_as_version_0_1_wrote_it(archive, database, options, stored):
    archive.load(database, {"1.csv": ONE}, **options)
    assert database.rows("id, settings", "_stampsync_loads") == [stored]
    assert archive.load(database, {"1.csv": ONE}, footer="END", **options).written == 1


@pytest.mark.parametrize("scheme", ["postgres", "postgresql", "postgresql+psycopg"])
def test_postgresql_needs_no_other_driver(scheme):
    assert (
        sa.make_url(Load(Settings({"url": f"{scheme}://host/db", "table": "t"})).options.url).get_driver_name()
        == "psycopg"
    )


def load_with_mode(archive, name, mode):
    job = archive.job({name: ONE})
    Path(job.files[0].location).chmod(mode)
    step = Load(Settings({"table": "sales"}, archive.home))
    step.forgotten(job)
    list(step.run(job))
    return (archive.home / "warehouse.db").stat().st_mode & 0o777


def test_a_new_database_and_its_journal_are_as_private_as_the_files(archive, monkeypatch):
    insert, modes = inserts.SqliteValues.insert, []
    journal = archive.home / "warehouse.db-journal"
    watching = lambda *given: modes.append(journal.stat().st_mode & 0o777) or insert(*given)  # noqa: E731
    monkeypatch.setattr(inserts.SqliteValues, "insert", watching)
    assert [load_with_mode(archive, f"{mode}.csv", mode) for mode in (0o640, 0o600, 0o644)] == [0o640, 0o600, 0o600]
    assert modes == [0o640, 0o600, 0o600]
    (archive.home / "warehouse.db").chmod(0o640)
    assert load_with_mode(archive, "later.csv", 0o600) == 0o640


def test_someone_elses_database_keeps_its_mode(archive):
    sqlite3.connect(path := archive.home / "warehouse.db").close()
    path.chmod(0o664)
    assert load_with_mode(archive, "1.csv", 0o600) == 0o664
