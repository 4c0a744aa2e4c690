"""Putting things right, through the API and the commands."""

import os
import pty
import re
import shlex
from pathlib import Path

import pytest

import stampsync
from stampsync.ledger.database import Database
from stampsync.local import LocalStore

DAY = "2024-01-15"
MERGE = '[[feed.step]]\ntype = "merge"\nto = "curated/{date}.csv"\n'
LOAD = '[[feed.step]]\ntype = "load"\ntable = "sales"\n'
COMMAND = '[[feed.step]]\ntype = "command"\ncommand = ["mktemp", "ran-{name}-XXX"]\n'
STORES = 'match = "{store}_{date}.csv"\nexpect = { store = ["A", "B"] }\n'
LONG_AGO = 1_700_000_000


@pytest.fixture
def stocked(shop):
    """A has sent 1 and corrected it to 2, and B has sent 3."""

    def stock(more="", steps=MERGE + LOAD):
        shop.configure(STORES + more, steps)
        for store, number in zip("AAB", (1, 2, 3), strict=True):
            shop.land(f"{store}_20240115.csv", number, LONG_AGO + number)
            shop.run()
        return shop

    return stock


@pytest.mark.parametrize("replace", ["file", "table"])
def test_withdrawing_each_version_and_releasing_one(stocked, replace):
    shop = stocked(steps=f'{MERGE}{LOAD}replace = "{replace}"\n{COMMAND}')
    for pattern, held, told in (("A_*", (1, 3), []), ("A_*", (3,), ["missing"]), ("B", (), ["missing"] * 2)):
        assert shop.repair("withdraw", f"{pattern}*.csv", date=DAY, reason="test data") == ["withdrawn", *told]
        shop.holds(*held)
        assert shop.is_intact()
    assert (shop.site.files("curated"), len(shop.site.files("quarantine"))) == ({}, 3)
    assert len(list(shop.home.glob("ran-*"))) == 3
    assert shop.repair("release", "B_*", reason="it was right") == ["released", "late", "missing"]
    shop.holds(3)
    assert (list(shop.site.files("raw")), shop.is_intact()) == ([f"date={DAY}/B_20240115_v2.csv"], True)


@pytest.mark.parametrize("keep", ["true", "false"])
def test_a_withdrawn_file_does_not_come_back(stocked, keep):
    shop = stocked(f"keep_source = {keep}")
    shop.repair("withdraw", "B_*", date=DAY, reason="wrong")
    shop.land("B_20240115.csv", 3, LONG_AGO + 3)
    assert "delivered" not in shop.names(DAY)
    shop.holds(2)


@pytest.mark.parametrize("on_reject", ["leave", "quarantine"])
def test_a_reject_is_released_under_its_own_date_or_another(shop, on_reject):
    shop.configure(f'min_size = 99\non_reject = "{on_reject}"')
    for name, number in (("a.csv", 1), ("b.csv", 2)):
        shop.land(name, number)
    shop.run(DAY)
    assert shop.repair("release", "./a.csv", reason="rightly short") == ["released"]
    assert shop.repair("release", "b.csv", reason="rightly short", as_date="2024-01-14") == ["released"]
    assert (shop.merged(), shop.merged("2024-01-14"), shop.table(), shop.is_intact()) == ([1], [2], [1, 2], True)
    assert (shop.site.files("landing"), shop.site.files("quarantine")) == ({}, {})
    assert shop.site.run("status", "--date", DAY, "--strict").code == 0


def test_a_redated_file_has_the_name_of_its_new_date(stocked):
    shop = stocked()
    shop.repair("redate", "B_*", date=DAY, as_date="2024-01-16", reason="a slip")
    shop.land("B_20240115.csv", 3, LONG_AGO + 3)
    assert "delivered" not in shop.names()
    shop.lose_ledger()
    shop.land("A_20240116.csv", 4)
    assert "missing" not in shop.names("2024-01-16")
    assert (shop.merged(), shop.merged("2024-01-16"), shop.table()) == ([2], [3, 4], [2, 3, 4])


def test_many_files_share_their_commits_and_each_has_its_own_outcome(shop, monkeypatch):
    for number in range(100):
        shop.land(f"S{number:02}_20240115.csv", number)
    shop.run()
    (shop.site.raw / "date=2024-01-16/S40_20240116.csv").mkdir(parents=True)
    commits, commit, stat = [], Database._commit, LocalStore.stat
    monkeypatch.setattr(Database, "_commit", lambda database: commits.append(commit(database)))

    def lose_one_after_it_was_seen(store, path):
        if (entry := stat(store, path)) and path.endswith("S20_20240115.csv"):
            (store.local_path / path).unlink()
        return entry

    monkeypatch.setattr(LocalStore, "stat", lose_one_after_it_was_seen)
    told = stampsync.redate("*", date=DAY, as_date="2024-01-16", reason="a slip", config=shop.home / "stampsync.toml")
    moved = {Path(one.subject).name[:3]: Path(one.destination).name for one in told if one.event == "redated"}
    expected = {f"S{number:02}": f"S{number:02}_20240116.csv" for number in range(100) if number != 20}
    assert moved == expected | {"S40": "S40_20240116_v2.csv"}
    assert Path(next(one.source for one in told if one.event == "failed")).name == "S20_20240115.csv"
    assert len(commits) < 50


@pytest.mark.parametrize("replace", ["file", "table"])
def test_many_withdrawn_files_leave_a_table_together(shop, monkeypatch, replace):
    monkeypatch.setattr("stampsync_tables.records._AT_ONCE", 3)
    shop.configure(steps=f'{MERGE}{LOAD}replace = "{replace}"')
    for number in range(15):
        shop.land(f"S{number:02}_20240115.csv", number)
    shop.run()
    for pattern, left in (("S0*", range(10, 15)), ("S1*", ())):
        shop.repair("withdraw", pattern, date=DAY, reason="test data")
        shop.holds(*left)


def test_files_for_one_name_are_released_in_turn(shop):
    shop.configure(steps="")
    for number in range(10):
        shop.land("A_20240115.csv", number)
        shop.run()
        shop.repair("withdraw", "A_*", date=DAY, reason="wrong")
    assert shop.repair("release", "A_*", reason="right") == ["released"] * 10
    assert shop.latest("--date", DAY) == [9]


def test_an_excuse_opens_the_gate_and_can_be_undone(shop):
    shop.configure(STORES, '[[feed.step]]\ntype = "command"\ncommand = ["touch", "ran"]\nwhen = "complete"')
    shop.land("A_20240115.csv", 1)
    assert shop.site.once("--strict").code == 3
    assert shop.site.run("wait", "--date", DAY, "--timeout", "0").out == f"sales: B missing for {DAY}\n"
    waiting = shop.site.start("wait", "--date", DAY)
    assert shop.repair("excuse", "b", date=DAY, reason="closed") == ["excused"]
    assert ((shop.home / "ran").exists(), shop.site.once("--strict").code, waiting.wait(60)) == (True, 0, 0)
    states = [line.get("state") for line in stampsync.status(DAY, config=shop.home / "stampsync.toml")]
    assert "excused" in states
    assert shop.repair("excuse", "B", date=DAY, reason="open after all", undo=True) == ["expected", "missing"]


def test_rerun_loads_again_without_doubling_and_repeats_a_command_only_by_name(stocked):
    shop = stocked(steps=MERGE + LOAD + COMMAND)
    shop.sql("DELETE FROM sales WHERE n = '3'")
    shop.repair("rerun", date=DAY)
    shop.holds(2, 3)
    assert len(list(shop.home.glob("ran-*"))) == 3
    shop.repair("rerun", "command", date=DAY)
    assert len(list(shop.home.glob("ran-*"))) == 5


@pytest.mark.parametrize("done", [False, True])
def test_adopt_takes_in_another_tools_archive(shop, done):
    for day in (14, 15):
        shop.land(f"../raw/date=2024-01-{day}/A_202401{day}.csv", day)
    if done:
        shop.sql("CREATE TABLE sales (n TEXT, _stampsync_file BIGINT)")
        shop.sql("INSERT INTO sales (n) VALUES ('14'), ('15')")
    assert shop.repair("adopt", dry_run=True) == shop.repair("adopt", done=done) == ["adopted"] * 2
    assert (shop.merged(), shop.table(), shop.is_intact()) == ([] if done else [15], [14, 15], True)
    shop.land("B_20240115.csv", 2)
    assert (shop.names(DAY, strict=True), shop.table()) == (["delivered"], [2, 14, 15])


def test_prune_deletes_only_old_recorded_files_and_spares_what_was_made_of_them(stocked):
    shop = stocked('retain = "90d"\nmin_size = 2\non_reject = "quarantine"')
    shop.site.land("C_20240115.csv", "x")
    shop.land("A_20991231.csv", 9)
    shop.run()
    shop.land(f"../raw/date={DAY}/notes.txt", 0)
    assert shop.repair("prune") == ["pruned"] * 4
    assert list(shop.site.files("raw")) == [f"date={DAY}/notes.txt", "date=2099-12-31/A_20991231.csv"]
    assert (shop.site.files("quarantine"), shop.site.run("verify").code, shop.latest()) == ({}, 0, [9])
    shop.repair("rerun", date=DAY)
    assert (shop.names(DAY, strict=True), shop.merged(), shop.table()) == ([], [2, 3], [2, 3, 9])
    shop.land("A_20240115.csv", 5)
    assert (shop.names(DAY), shop.merged()) == (["delivered", "failed"], [2, 3])


def test_prune_leaves_a_file_that_has_changed(stocked):
    shop = stocked('retain = "90d"', steps="")
    shop.land(f"../raw/date={DAY}/B_20240115.csv", 7)
    assert "failed" in shop.repair("prune")
    assert list(shop.site.files("raw").values()) == [b"n\n7\n"]


def test_files_move_only_with_a_yes_and_the_log_says_who_and_why(stocked):
    site = stocked(steps=f'{LOAD}replace = "nothing"').site
    command, before = ("withdraw", "B_*", "--date", DAY, "--reason", "test data"), site.files("raw")
    refused = site.run(*command)
    assert (refused.code, "--yes" in refused.err, "'load' cannot undo" in refused.err) == (2, True, True)
    assert "would withdraw raw/" in site.run(*command, "--dry-run").out
    for answer, code in ((b"n\n", 1), (b"y\n", 0)):
        assert site.files("raw") == before
        keyboard, terminal = pty.openpty()
        os.write(keyboard, answer)
        assert site.run(*command, stdin=terminal).code == code
        os.close(keyboard), os.close(terminal)
    site.run("excuse", "B", "--date", DAY, "--reason", "closed")
    told = [(line["event"], line["reason"], bool(line["user"])) for line in site.run("log", "--json").events()[-2:]]
    assert told == [("withdrawn", "test data", True), ("excused", "closed", True)]
    assert site.run(*command, "--yes").code == 1


def test_the_command_that_once_prints_mends_the_problem(shop):
    shop.configure('min_size = 99\nmatch = "{store}_*"\nexpect = { store = ["it\'s", "B"] }', "")
    shop.land("it's_$(touch pwned).csv", 1)
    lines = shop.site.run("once", "--settle", "0", "--date", DAY).out.splitlines()
    release, _, excuse = (shlex.split(line)[3:] for line in lines if line.startswith("  to mend:"))
    assert [shop.site.run(*command, "--yes").code for command in (release, excuse)] == [0, 0]
    assert shop.site.once("--strict").code == 0


REPAIRS = {
    "withdraw": (lambda shop: shop.repair("withdraw", "A_*", date=DAY, reason="r"), [1, 3]),
    "release": (lambda shop: shop.repair("release", "C_*", reason="r"), [2, 3, 4]),
    "redate": (lambda shop: shop.repair("redate", "B_*", date=DAY, as_date="2024-01-16", reason="r"), [2]),
    "rerun": (lambda shop: shop.repair("rerun", date=DAY), [2, 3]),
    "excuse": (lambda shop: shop.repair("excuse", date=DAY, reason="r"), [2, 3]),
    "prune": (lambda shop: shop.repair("prune"), [2, 3]),
    "adopt": (lambda shop: (shop.lose_ledger(), shop.repair("adopt")), [2, 3]),
}


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("command", REPAIRS)
def test_a_kill_at_any_step_leaves_it_done_or_undone(stocked, tmp_path_factory, command):
    shop, (action, after) = stocked('retain = "90d"'), REPAIRS[command]
    if command == "release":
        shop.land("C_20240115.csv", 4)
        shop.run()
        shop.repair("withdraw", "C_*", date=DAY, reason="r")
    every_byte = sorted([*shop.site.files("raw").values(), *shop.site.files("quarantine").values()])
    for step in shop.killed_at_each_step(lambda: action(shop), tmp_path_factory.mktemp("start")):  # noqa: B007
        assert not {"failed", "parked"}.intersection(shop.names(DAY, strict=True))
        assert shop.merged() in ([2, 3], after)
        assert shop.table() == sorted(shop.merged() + shop.merged("2024-01-16"))
        assert shop.is_intact()
        held = sorted([*shop.site.files("raw").values(), *shop.site.files("quarantine").values()])
        assert held in (every_byte, [] if command == "prune" else every_byte)
    assert (step > 0, shop.merged()) == (True, after)


def test_it_works_beside_a_watcher(stocked):
    shop = stocked()
    shop.site.start("watch", "--settle", "0")
    shop.land("A_20240115.csv", 4)
    shop.site.wait_for(lambda: shop.merged() == [3, 4])
    shop.repair("withdraw", "A_*", date=DAY, reason="wrong")
    shop.holds(2, 3)
    shop.land("A_20240115.csv", 5)
    shop.site.wait_for(lambda: shop.table() == [3, 5])
    assert f"date={DAY}/A_20240115_v4.csv" in shop.site.files("raw")


def test_the_manuals_commands_work_on_the_demo(site):
    assert site.run("demo", "demo").code == 0
    config = site.home / "demo/stampsync.toml"
    more = 'retain = "400d"\n[[feed.step]]\ntype = "load"\ntable = "sales"\n'
    config.write_text(config.read_text().replace("\n# The bank", f"{more}\n# The bank"))
    page = (Path(__file__).parents[2] / "docs/repairs.md").read_text()
    commands = re.findall(r"(?m)^stampsync (.*)$", page)
    assert len(commands) > 8
    for command in commands:
        words = shlex.split(command)
        result = site.run(*words, *["--yes"] * (words[0] != "wait"), cwd=site.home / "demo")
        assert result.code == 0, (command, result.out, result.err)
    assert site.run("verify", cwd=site.home / "demo").code == 0
