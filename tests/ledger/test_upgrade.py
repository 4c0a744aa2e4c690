"""What release 0.1 stored opens whole. `format_1/` is its work, cut off in mid-delivery: never edit it."""

import contextlib
import json
import os
import sqlite3
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from stampsync.ledger import Ledger

STORED = Path(__file__).with_name("format_1")


def sql(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as database:
        return database.execute(statement).fetchall()


@pytest.fixture
def old(site):
    """A and B are merged and loaded, D is parked, C has its name and is still claimed, and no notice has been sent."""
    for path, (text, modified_ns) in json.loads((STORED / "files.json").read_text()).items():
        os.utime(site.land(f"../{path}", text), ns=(modified_ns, modified_ns))
    for dump, path in (("ledger.sql", ".stampsync/ledger.sqlite"), ("warehouse.sql", "warehouse.db")):
        with contextlib.closing(sqlite3.connect(site.home / path)) as database:
            database.executescript((STORED / dump).read_text().replace("/srv/shop", str(site.home)))
    site.heard = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            site.heard += json.loads(self.rfile.read(int(self.headers["Content-Length"])))["events"]
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        site.env["HOOK_URL"] = f"http://127.0.0.1:{server.server_port}/"
        yield site
        server.shutdown()


def assert_finished_once(site):
    assert site.once().code == 0
    site.land("A.csv", "n\n1\n")
    os.utime(site.landing / "A.csv", (1_700_000_000, 1_700_000_000))
    assert site.once(date="2024-01-15").counts == {"duplicate": 1, "missing": 1, "step": 1}  # D is tried again.
    assert (len(site.files("raw")), site.files("landing")) == (4, {})
    assert sql(site.home / "warehouse.db", "SELECT n FROM sales ORDER BY n") == [("1",), ("2",), ("3",)]
    assert [line[0] for line in (site.home / "curated/2024-01-15.csv").read_text().splitlines()] == list("n123")
    assert [path.name for path in site.home.glob("ran-*")] == ["ran-C.csv"]
    told = sorted((event["event"], event.get("step") or event["fields"]["store"]) for event in site.heard)
    assert told == [
        *(("delivered", store) for store in "ABCD"),
        *[("failed", "load"), ("failed", "merge"), ("late", "C"), ("missing", "C"), ("missing", "E")],
    ]


@pytest.mark.sqlite_file
def test_nothing_is_delivered_loaded_or_announced_twice(old):
    assert_finished_once(old)


@pytest.mark.postgres_ledger
def test_an_old_ledger_can_be_copied_to_a_server(old):
    assert old.run("ledger", "copy", old.ledger, "--state", ".stampsync").code == 0
    assert_finished_once(old)


@pytest.mark.sqlite_file
def test_readers_leave_an_old_ledger_as_it_is(old):
    before = old.files(".stampsync")
    assert len(old.run("log", "--json").events("delivered")) == 3
    assert old.run("verify", "--json").counts == {"intact": 3}
    assert old.run("status", "--date", "2024-01-15", "--strict").code == 3
    assert old.once("--dry-run").code == 0
    assert old.files(".stampsync") == before


@pytest.mark.parametrize("statement", ["DROP TABLE old_routes", "UPDATE files", "COMMIT"])
@pytest.mark.sqlite_file
def test_a_kill_in_mid_migration_is_harmless(old, statement):
    old.land("../hook/sitecustomize.py", f"""
import os, sqlite3
def connect(*arguments, real=sqlite3.connect, **options):
    connection = real(*arguments, **options)
    connection.set_trace_callback(lambda sql: {statement!r} in sql and os.kill(os.getpid(), 9))
    return connection
sqlite3.connect = connect
""")  # fmt: skip
    assert old.once(env=old.env | {"PYTHONPATH": str(old.home / "hook")}).code == -9
    assert sql(old.home / ".stampsync/ledger.sqlite", "PRAGMA user_version") == [(1,)]
    assert_finished_once(old)


@pytest.mark.sqlite_file
def test_a_migrated_ledger_has_the_tables_and_indexes_of_a_new_one(old):
    def structure(state):
        with Ledger(state) as ledger:
            return ledger.database.rows(
                """SELECT t.name, columns.name, columns.type FROM sqlite_master t, pragma_table_info(t.name) columns
                   UNION SELECT t.name, name_of.name, '' FROM sqlite_master t, pragma_index_info(t.name) name_of"""
            )

    assert structure(old.home / ".stampsync") == structure(old.home / "new")
