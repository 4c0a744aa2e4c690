"""A watcher does only the new work, and makes what a run that remembers nothing would make."""

import collections
import contextlib
import datetime as dt
import io
import random
import shutil
import sqlite3
import zipfile

import pytest

import stampsync
from stampsync.catalog.scan import Scope
from stampsync.config import Choice, load_config
from stampsync.engine.after import known
from stampsync.engine.after.steps import Steps
from stampsync.engine.context import Run
from stampsync.engine.move.memory import Memory
from stampsync.engine.run import Turn
from stampsync.engine.waits import Progress
from stampsync.ledger import Ledger
from stampsync.local import LocalStore
from stampsync.watch.archive import ArchiveWatch
from stampsync_tables import formats
from stampsync_tables.files import Files
from stampsync_tables.parts import Parts
from stampsync_tables.records import Records

DATE = "2024-01-15"
STEPS = """
[[feed.step]]
type = "merge"
to = "out.csv"
add = { store = "{store}" }
[[feed.step]]
type = "merge"
to = "out.parquet"
[[feed.step]]
type = "load"
table = "sales"
[[feed.step]]
type = "load"
table = "snapshot"
replace = "table"
"""


class Driven:
    """A watcher's passes and steps, taken one at a time on the test's thread."""

    def __init__(self, home, state, settings="", *, remembers=True):
        self.home, self.remembers, self.stack = home, remembers, contextlib.ExitStack()
        self.where = {"config": home / "stampsync.toml", "state": state}
        (home / "landing").mkdir(parents=True, exist_ok=True)
        self.restart(settings)

    def restart(self, settings):
        self.stack.close()
        feed = 'name = "a"\nsource = "landing"\ndestination = "disk/raw"\nmatch = "{store}_{date}*"\nsettle = 0'
        self.where["config"].write_text(f"[[feed]]\n{feed}\n{settings}\n{STEPS}")
        config = load_config(Choice(**self.where))
        self.run, (self.feed,) = (
            Run(config, self.stack.enter_context(Ledger(config.ledger)), command="watch"),
            config.feeds,
        )
        self.memory, self.known = (
            Memory(self.run, self.feed),
            known.KnownDays(lambda: ArchiveWatch(self.feed.destination)),
        )
        self.stack.callback(self.known.close)

    def land(self, path, data):
        (file := self.home / "landing" / path).parent.mkdir(exist_ok=True)
        file.write_bytes(data if isinstance(data, bytes) else data.encode())

    def turn(self, scope=None):
        events = list(Turn(self.run, self.feed, self.memory, Progress(60), scope))
        events += Steps(self.run, self.feed, Progress(60), catch_up=False, known=self.known if self.remembers else None)
        return [(one.event, one.step, (one.reason or "").replace(str(self.home), "")) for one in events]

    def archived(self):
        return sorted(path for path in (self.home / "disk/raw").rglob("*") if path.is_file())

    def sql(self, statement):
        database = sqlite3.connect(self.home / "warehouse.db", isolation_level=None)
        with contextlib.closing(database), contextlib.suppress(sqlite3.OperationalError):  # There is no such table.
            return sorted(database.execute(statement), key=repr)

    def made(self):
        outputs = [(path.name, path.read_bytes(), path.stat().st_mode) for path in sorted(self.home.glob("out.*"))]
        results = self.run.ledger.database.rows("SELECT count(*), count(parked) FROM step_results")
        return outputs, results, self.sql("SELECT * FROM sales"), self.sql("SELECT * FROM snapshot")


@pytest.fixture
def driven(site, monkeypatch):
    """The site's own, and one that remembers nothing and reads every file for each merge."""
    find_runs = Parts._find_runs
    monkeypatch.setattr(Parts, "_find_runs", lambda self: "/twin/" in self._output.location or find_runs(self))
    pair = Driven(site.home, site.ledger), Driven(site.home / "twin", site.home / "twin/state", remembers=False)
    yield pair
    for one in pair:
        one.stack.close()


def table(draw):
    header = draw.choices(["id,item", "item,id", "ID,Item", "id,item,more", "other,id"], [12, 2, 1, 1, 1])[0]
    values = ["7", "", '"a, b"', '"two\nlines"', "é" * 40, "12"]
    lines = [header]
    for _ in range(draw.choice([0, 1, 3, 20])):
        lines.append(
            ",".join(
                str(draw.randrange(99)) if name.lower() == "id" else draw.choice(values) for name in header.split(",")
            )
        )
    return draw.choice(["\n", "\r\n"]).join([*lines, *["1,2,3,4,5"] * (draw.random() < 0.08), ""])


def arrive(one, draw):
    name = f"{draw.choice(['', '', 'east/', 'west/'])}S{draw.randrange(12)}_20240115"
    if draw.random() < 0.1:
        with zipfile.ZipFile(data := io.BytesIO(), "w") as file:
            for member in "ab":
                file.writestr(zipfile.ZipInfo(f"{member}.csv"), table(draw))
        one.land(f"{name}.zip", data.getvalue())
    else:
        one.land(f"{name}{'_v2' * (draw.random() < 0.1)}.csv", table(draw))


def disturb(one, draw):
    file, home = draw.choice(one.archived() or [None]), one.home
    output, backup = home / draw.choice(["out.csv", "out.parquet"]), home / "backup.db"
    settings = draw.choice(["", 'resend = "adds"', 'same_file = ["store"]', "table = { union = true }"])
    happenings = [
        lambda: one.restart(settings),
        lambda: output.unlink(missing_ok=True),
        lambda: output.write_text("mine\n") if draw.random() < 0.2 else None,
        lambda: one.sql(f"DROP TABLE {draw.choice(['sales', 'snapshot'])}"),
        lambda: one.sql("DELETE FROM snapshot WHERE id < '5'"),
        lambda: shutil.copy(*[backup, home / "warehouse.db"][:: 1 if backup.exists() else -1]),
        lambda: list(stampsync.rerun(date=DATE, **one.where)),
        lambda: (arrive(one, draw), list(stampsync.once(**one.where))),
        lambda: file.unlink(),
        lambda: file.write_text(table(draw)),
        lambda: file.chmod(draw.choice([0o600, 0o640])),
        lambda: file.with_name(f"F{draw.randrange(99)}_20240115.csv").write_text(table(draw)),
        lambda: list(stampsync.withdraw(file.name, date=DATE, reason="wrong", **one.where)),
    ]
    with contextlib.suppress(stampsync.plugin.StampsyncError):  # A repair may find nothing to do.
        draw.choice(happenings if file else happenings[:1])()


@pytest.mark.parametrize("seed", range(3))
def test_it_makes_what_a_whole_rebuild_would(driven, monkeypatch, seed):
    monkeypatch.setattr(formats, "ROW_GROUP_SIZE", 1500)
    for one in driven:
        one.restart("table = { union = true }" * (seed % 2))
    for turn in range(25):
        results = []
        for one in driven:
            draw = random.Random(f"{seed} {turn}")
            if turn and draw.random() < 0.4:
                disturb(one, draw)
            for _ in range(draw.choice([1, 1, 3])):
                arrive(one, draw)
            results.append((one.turn(), *one.made()))
        assert results[0] == results[1], turn


@pytest.fixture
def busy(driven):
    """A date that has 30 files, with each step up to date."""
    for one in driven:
        for number in range(30):
            one.land(f"S{number:02}_20240115.csv", f"id,item\n{number},x\n")
        one.turn()
    return driven


@pytest.fixture
def work(site, busy, monkeypatch):
    counts = collections.Counter()

    def count(owner, name, amount):
        real = getattr(owner, name)

        def counted(*arguments):
            result = real(*arguments)
            counts[name] += amount(arguments, result)
            return result

        monkeypatch.setattr(owner, name, counted)

    count(Files, "sheets_of", lambda *_: 1)
    count(Records, "find", lambda arguments, _: len(arguments[1]))
    count(LocalStore, "list", lambda *_: 1)
    count(LocalStore, "stat", lambda *_: 1)
    count(busy[0].run.ledger.database, "rows", lambda arguments, rows: len(rows) * ("habits" not in arguments[0]))

    def of_arrival(path):
        counts.clear()
        busy[0].land(path, "id,item\n1,new\n")
        assert [event for event, _, _ in busy[0].turn(Scope([path]))] == ["delivered", *["step"] * 4]
        return dict(counts)

    return of_arrival


def test_an_arrival_costs_the_same_on_a_larger_date(busy, work):
    first = work("S05x_20240115.csv")
    for number in range(30):
        busy[0].land(f"T{number}_20240115.csv", f"id,item\n{number},x\n")
    busy[0].turn()
    assert work("S06x_20240115.csv") == first
    # Each merge reads one header too.
    assert (first["sheets_of"], first.get("list")) == (6, None)
    assert work("new/S07_20240115.csv")["list"] == 2


def test_all_is_compared_again_after_a_while(busy, work, monkeypatch):
    monkeypatch.setattr(known, "TRUSTED_FOR", 0)
    counts = work("S05x_20240115.csv")
    assert (counts["list"], counts["find"] > 30) == (2, True)


def test_a_single_run_merges_only_the_new_file(busy, work):
    busy[0].remembers = False
    assert work("S05x_20240115.csv")["sheets_of"] == 2 + 2 + 1 + 31


def replace_folder(one):
    """The watched folders are left as they are."""
    shutil.copytree(one.home / "disk", one.home / "copy")
    (one.home / "disk").rename(one.home / "old")
    (one.home / "copy").rename(one.home / "disk")
    one.archived()[3].unlink()


def restore_ledger(one):
    one.land("S99_20240115.csv", "id,item\n99,x\n")
    one.turn()
    one.run.ledger.database.rows("DELETE FROM files WHERE source = 'S99_20240115.csv'")


def land_the_name_that_another_seemed_a_version_of(one):
    for name in ("S50_20240115_v2.csv", "S50_20240115.csv"):
        one.land(name, f"id,item\n{len(one.archived())},x\n")
        one.turn()
    restore_warehouse(one)


def restore_output(one):
    before = (one.home / "out.csv").read_bytes()
    one.land("S00x_20240115.csv", "id,item\n99,x\n")
    one.turn()
    (one.home / "out.csv").write_bytes(before)


def restore_warehouse(one):
    shutil.copy(one.home / "warehouse.db", one.home / "backup.db")
    one.land("S99_20240115.csv", "id,item\n99,x\n")
    one.turn()
    shutil.copy(one.home / "backup.db", one.home / "warehouse.db")


def restore_warehouse_after_a_restart_and_a_bad_file(one):
    shutil.copy(one.home / "warehouse.db", one.home / "backup.db")
    one.land("S98_20240115.csv", "id,item\n98,x\n")
    one.turn()
    one.restart("")
    one.land("S99_20240115.csv", "other,id\nx,1\n")
    one.turn()
    shutil.copy(one.home / "backup.db", one.home / "warehouse.db")


def park_the_whole_snapshot(one):
    for number in range(30):
        one.land(f"S{number:02}_20240115.csv", "id,item\n1,2\n1,2,3,4\n")
    one.turn()


def cut_the_snapshot_and_park_a_file(one):
    one.sql("DELETE FROM snapshot WHERE id = '3'")
    one.land("S99_20240115.csv", "other,id\nx,1\n")
    one.turn()


def overflow_the_watch(one):
    with open("/proc/sys/fs/inotify/max_queued_events") as limit:
        for number in range(int(limit.read()) // 2):
            (one.home / f"disk/raw/.{number % 2}").write_bytes(b"x")
    one.archived()[-1].unlink()


CHANGES = {
    "edited": lambda one: one.archived()[3].write_text("id,item\n03,y\n"),
    "deleted": lambda one: one.archived()[3].unlink(),
    "private": lambda one: one.archived()[3].chmod(0o600),
    "foreign": lambda one: one.archived()[3].with_name("F_20240115.csv").write_text("id,item\n1,f\n"),
    "foreign-folder": lambda one: shutil.copytree(one.archived()[3].parent, one.home / f"disk/raw/new/date={DATE}"),
    "withdrawn": lambda one: list(stampsync.withdraw("S03*", date=DATE, reason="wrong", **one.where)),
    "results-forgotten": lambda one: one.run.ledger.database.rows("DELETE FROM step_results"),
    "output-edited": lambda one: (one.home / "out.csv").write_text(
        (one.home / "out.csv").read_text().replace("x", "y")
    ),
    "output-deleted": lambda one: (one.home / "out.parquet").unlink(),
    "table-emptied": lambda one: one.sql("DELETE FROM sales"),
    "snapshot-cut": lambda one: one.sql("DELETE FROM snapshot WHERE id = '3'"),
    "settings": lambda one: one.restart('table = { comment = "2" }'),
    "other-order": lambda one: one.land("A_20240115.csv", "item,id\nx,1\n"),
    "outvoted": lambda one: [one.land(f"A{number}_20240115.csv", "other,id\nx,1\n") for number in range(40)],
    "folder-above-replaced": replace_folder,
    "ledger-restored": restore_ledger,
    "output-restored": restore_output,
    "version": lambda one: one.land("S03_20240115.csv", "id,item\n3,corrected\n"),
    "name-of-a-seeming-version": land_the_name_that_another_seemed_a_version_of,
    "warehouse-restored": restore_warehouse,
    "warehouse-restored-later": restore_warehouse_after_a_restart_and_a_bad_file,
    "snapshot-all-parked": park_the_whole_snapshot,
    "snapshot-cut-and-left": cut_the_snapshot_and_park_a_file,
    "overflow": overflow_the_watch,
}


@pytest.mark.sqlite_file
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_behind_its_back_is_noticed(busy, change):
    results = []
    for one in busy:
        CHANGES[change](one)
        one.land("S05x_20240115.csv", "id,item\n1,new\n")
        results.append((one.turn(), *one.made()))
    assert results[0] == results[1]


def test_parquet_pages_do_not_depend_on_where_rows_came_from(driven):
    for one in driven:
        for turn in range(2):
            for number in range(turn, 8, 2):
                rows = "".join(f"{row},{number} {row:0500}\n" for row in range(700))
                one.land(f"S{number}_20240115.csv", f"id,item\n{rows}")
            one.turn()
        one.land("S9_20240115.csv", "id,item\n1,x\n")
        one.turn()
    assert driven[0].made() == driven[1].made()


def test_a_withdrawal_is_noticed_from_the_ledger_alone(busy):
    catalog, date = busy[0].run.catalog(busy[0].feed), dt.date.fromisoformat(DATE)
    assert len(catalog.by_identity.of(date)) == 30
    CHANGES["withdrawn"](busy[0])
    assert len(catalog.by_identity.of(date)) == 29


@pytest.mark.parametrize("remembers", [True, False])
def test_a_file_that_is_withdrawn_as_a_turn_begins_leaves_all_that_was_made(busy, monkeypatch, remembers):
    one, real = busy[0], Steps._day

    def withdraw_first(*arguments):
        monkeypatch.setattr(Steps, "_day", real)
        one.run.ledger.follow_ups.add("a", "steps", [DATE], 0)
        with monkeypatch.context() as patch:  # Its own steps wait for this turn.
            patch.setattr(Steps, "__iter__", lambda _: iter(()))
            CHANGES["withdrawn"](one)
        return real(*arguments)

    one.remembers = remembers
    monkeypatch.setattr(Steps, "_day", withdraw_first)
    one.land("S05x_20240115.csv", "id,item\n1,new\n")
    one.turn()
    one.turn()
    assert "S03" not in (one.home / "out.csv").read_text()
    assert one.sql("SELECT * FROM sales WHERE id = '3'") == one.sql("SELECT * FROM snapshot WHERE id = '3'") == []


@pytest.fixture
def routed(driven):
    """It has a snapshot and a table for each of two stores, and has been restarted since it loaded them."""
    one, step = driven[0], '[[feed.step]]\ntype = "load"\n'
    steps = f'{step}table = "last_{{store}}"\nreplace = "table"\n{step}table = "all_{{store}}"'
    one.restart(steps)
    for store in "AB":
        one.land(f"{store}_20240115.csv", "id,item\n1,x\n")
    one.turn()
    one.restart(steps)

    def arrive_for(store):
        one.land(f"{store}_20240115.{len(one.archived())}.csv", "id,item\n2,x\n")
        return one.turn()

    return one, arrive_for


def test_a_snapshot_that_was_dropped_comes_back_with_a_file_for_another_table(routed):
    one, arrive_for = routed
    arrive_for("B")
    one.sql("DROP TABLE last_a")
    arrive_for("B")
    assert one.sql("SELECT * FROM last_a") == [("1", "x")]


def test_snapshots_of_one_step_each_grow_once_they_have_been_loaded(routed):
    one, arrive_for = routed
    for store in "AB":
        arrive_for(store)
    one.sql("UPDATE last_a SET item = 'not loaded again'")
    arrive_for("A")
    assert [item for (item,) in one.sql("SELECT item FROM last_a")] == [*["not loaded again"] * 2, "x"]


def test_a_table_that_was_made_unfit_does_not_fail_a_file_for_another(routed):
    one, arrive_for = routed
    arrive_for("B")
    one.sql("ALTER TABLE all_a DROP COLUMN _stampsync_file")
    assert {event for event, _, _ in arrive_for("B")} == {"delivered", "step"}


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_an_output_that_is_written_over_while_it_is_copied_from_is_not_believed(busy, monkeypatch, name):
    one, real = busy[0], Parts.plan
    before = (one.home / name).read_bytes()
    for each in busy:
        each.land("S00x_20240115.csv", "id,item\n99,x\n")
        each.turn()
        each.land("S99_20240115.csv", "id,item\n1,new\n")

    def restore_first(parts, sheets):
        if parts.present and parts._output.location == str(one.home / name):
            monkeypatch.setattr(Parts, "plan", real)
            (one.home / name).write_bytes(before)
        return real(parts, sheets)

    monkeypatch.setattr(Parts, "plan", restore_first)
    for each in busy * 2:
        each.turn()
    assert one.made() == busy[1].made()


def test_the_last_delivered_file_is_the_snapshot_even_within_one_second(driven):
    one = driven[0]
    one.restart('[[feed.step]]\ntype = "load"\ntable = "last"\nreplace = "table"\nsnapshot = "file"')
    for store, time in (("B", 4e9 + 0.1), ("A", 4e9 + 0.2)):
        one.run.clock = lambda time=time: time
        one.land(f"{store}_20240115.csv", f"id,item\n1,{store}\n")
        one.turn()
    assert one.sql("SELECT item FROM last") == [("A",)]
