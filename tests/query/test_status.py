import datetime as dt
import json
import os
import shutil
import socket
import threading
import time

import pytest

from stampsync.config import Choice
from stampsync.local import LocalStore
from stampsync.plugin import new_hideout
from stampsync.query import stuck as stuck_module
from stampsync.query.context import Query
from stampsync.query.status import gather
from stampsync.report.page import save_page
from stampsync.report.status import StatusText, status_as_json


def states(site, date="2024-01-15"):
    cells = site.run("status", "--json", "--date", date).events("expected")
    return {cell["fields"].get("store"): cell["state"] for cell in cells}


def stuck(site):
    found = site.run("status", "--json").events("stuck")
    return {(one["kind"], one["subject"].removeprefix(f"{site.landing}/")): one for one in found}


def make_old(file):
    os.utime(file, (time.time() - 7200,) * 2)


@pytest.mark.parametrize("on_reject", ["leave", "quarantine", "delete"])
def test_each_expected_file_has_its_state(stores, on_reject):
    stores.configure(f'on_reject = "{on_reject}"')
    stores.land("store_a_20240115.csv")
    stores.land("store_C_20240115.csv", "")
    stores.run_at("2024-01-15T05:00")
    stores.land("store_B_20240115.csv")
    stores.land("store_A_20240115.csv", "a correction is not late")
    stores.run_at("2024-01-15T06:01")
    assert states(stores) == {"A": "on_time", "B": "late", "C": "rejected", "D": "missing"}
    text = stores.run("status", "--date", "2024-01-15")
    assert text.code == 0
    assert "  C  R\n  D  M\n  B  L\n  A  .\n" in text.out
    assert "2 of 4 came; D missing; C rejected; B late" in text.out
    assert stores.run("status", "--date", "2024-01-15", "--strict").code == 3
    stores.land("store_C_20240115.csv")
    stores.land("store_D_20240115.csv")
    stores.run_at("2024-01-15T07:00")
    assert states(stores) == {"A": "on_time", "B": "late", "C": "late", "D": "late"}
    assert stores.run("status", "--date", "2024-01-15", "--strict").code == 0


def test_a_file_that_landed_in_time_is_on_time_though_the_run_was_not(stores, today):
    date = today + dt.timedelta(days=2)
    stores.land(f"store_A_{date:%Y%m%d}.csv")
    stores.run_at(f"{date}T09:00")
    assert states(stores, str(date)) == {"A": "on_time", "B": "pending", "C": "pending", "D": "pending"}


def test_days_off_and_time_zones(site):
    site.feed('expect = true\ndue = "06:00"\nexpect_on = "workdays"\nholidays = ["US"]', 'timezone = "America/Chicago"')
    result = site.run("status", "--json", "--date", "2024-01-15", "--to", "2024-01-16")
    assert [cell["state"] for cell in result.events("expected")] == ["day_off", "missing"]
    assert result.events("day")[1]["deadline"] == "2024-01-16T06:00:00-06:00"


def test_it_agrees_with_once_after_the_ledger_is_lost(stores):
    stores.land("store_A_20240115.csv")
    stores.once()
    shutil.rmtree(stores.home / ".stampsync")
    assert states(stores) == {"A": "on_time", "B": "missing", "C": "missing", "D": "missing"}
    assert not (stores.home / ".stampsync").exists()
    assert [event["fields"]["store"] for event in stores.once().events("missing")] == ["B", "C", "D"]


def test_the_days_before_a_feed_began_are_left_out_unless_asked_for(stores, today):
    stores.land(f"store_A_{today - dt.timedelta(days=2):%Y%m%d}.csv")
    stores.once(date=None)
    assert len(stores.run("status", "--json").events("day")) == 3
    assert len(stores.run("status", "--json", "--days", "20").events("day")) == 20
    stores.once()
    assert len(stores.run("status", "--json").events("day")) == 14


def test_what_is_stuck_in_the_source(stores):
    stores.configure('marker = "{name}.done"\nexclude = "*.log"')
    stores.land("store_A_20240115.csv")
    stores.land("store_B_20240115.csv", "")
    stores.land("store_B_20240115.csv.done", "")
    taken_away = stores.land("store_D_20240114.csv")
    stores.once(date=None)
    taken_away.unlink()
    hideout = new_hideout(dt.date(2024, 1, 15))
    for name in ("store_C_20240115.csv", "stor_D_20240115.csv", "fresh.part", "fresh.csv.done", "a.log", ".hidden"):
        stores.land(name)
    stores.land(f"{hideout}/store_D_20240115.csv")
    make_old(stores.land("old.part"))
    make_old(stores.land("old.csv.done"))
    before = stores.files(".")
    found = stuck(stores)
    assert found.keys() == {
        ("waiting", "store_A_20240115.csv"),
        ("rejected", "store_B_20240115.csv"),
        ("waiting", "store_C_20240115.csv"),
        ("unmatched", "stor_D_20240115.csv"),
        ("claimed", f"{hideout}/store_D_20240115.csv"),
        ("partial", "old.part"),
        ("stale", "old.csv.done"),
    }
    assert "has not come" in found["waiting", "store_A_20240115.csv"]["reason"]
    assert found["unmatched", "stor_D_20240115.csv"]["nearest"] == "store_D_20240115.csv"
    assert stores.files(".") == before


def test_kept_sources_and_other_feeds_files_are_not_stuck(site):
    feed = '[[feed]]\nname = "{0}"\nsource = "landing"\ndestination = "raw/{0}"\nmatch = "{0}*.csv"\n'
    site.config(feed.format("a") + "keep_source = true\n" + feed.format("b") + 'marker = "{name}.done"')
    for name in ("a1.csv", "a2.csv"):
        site.land(name)
    site.once()
    for name in ("a2.csv", "b1.csv", "b1.csv.done", "c.csv"):
        site.land(name, "new")
    found = [(one["feed"], one["kind"], one["subject"][-6:]) for one in site.run("status", "--json").events("stuck")]
    assert found == [("a", "unmatched", "/c.csv"), ("a", "waiting", "a2.csv"), ("b", "waiting", "b1.csv")]


def test_parked_and_failed_steps_and_unsent_notices_need_no_secrets(site):
    site.feed(
        '[[feed.step]]\ntype = "merge"\nto = "all_{date}.csv"\n[[feed.step]]\ntype = "command"\ncommand = ["false"]\n'
        '[[notify]]\ntype = "webhook"\nurl = "${HOOK}"'
    )
    site.land("bad.csv", 'a,b\n1,"cut off')
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert site.once(env=site.env | {"HOOK": f"http://127.0.0.1:{deaf.getsockname()[1]}/"}).code == 1
    assert {kind for kind, _ in stuck(site)} == {"parked", "failed", "unsent"}


def test_an_unreachable_feed_is_said_to_be_so_and_nothing_is_called_missing(stores):
    stores.landing.rmdir()
    assert set(states(stores).values()) == {"unknown"}
    result = stores.run("status")
    assert result.code == 0
    assert "unreachable  landing" in result.out
    assert stores.run("status", "--strict").code == 1


def test_a_source_that_hangs_is_given_up_on(stores, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(LocalStore, "list", lambda *_: release.wait() and [])
    try:
        with Query(Choice(config=stores.home / "stampsync.toml")) as query:
            [status] = gather(query, None, None, 0.2)
    finally:
        release.set()
    assert ("unreachable", str(stores.landing)) in [(one.kind, one.subject) for one in status.stuck]


def test_a_huge_source_is_looked_at_in_part_and_says_so(stores, monkeypatch):
    monkeypatch.setattr(stuck_module, "MOST_LISTED", 3)
    for number in range(5):
        stores.land(f"{number}.txt")
    with Query(Choice(config=stores.home / "stampsync.toml")) as query:
        [status] = gather(query, None, None, 60)
    assert [one.kind for one in status.stuck] == ["unmatched"] * 3 + ["note"]


def test_two_thousand_stores_fit_a_screen_with_the_problems_first(site):
    names = [f"ST{number:04}" for number in range(2000)]
    site.feed(f'match = "{{store}}.csv"\nexpect = {{ store = {names} }}')
    for name in set(names) - {"ST1777"}:
        site.land(f"{name}.csv")
    site.land(f"{'long/' * 30}name.txt")
    site.once()
    lines = site.run("status", "--date", "2024-01-15").out.splitlines()
    assert next(line for line in lines if line.startswith("  ST")) == "  ST1777  M"
    assert len(lines) < 45
    assert site.run("status", "--date", "2024-01-15", "-v").out.count("  .\n") == 1999
    lines = site.run("status", "--days", "90").out.splitlines()
    assert max(len(line) for line in lines if not line.lstrip().startswith("stampsync ")) <= 80


def test_it_opens_with_the_worst_feeds_and_folds_healthy_ones(site):
    feed = '[[feed]]\nname = "{0}"\nsource = "landing/{0}"\ndestination = "raw/{0}"\nexpect = true\n'
    site.config("".join(map(feed.format, ("well", "stray", "old", "new", "gone"))) + 'match = "*.csv"')
    for name, days in {"well": (15, 16, 17), "stray": (15, 16, 17), "old": (17,), "new": (15, 16)}.items():
        for day in days:
            site.land(f"{name}/a_202401{day}.csv")
    site.once(date=None)
    make_old(site.land("stray/b.part"))
    command = ("status", "--date", "2024-01-15", "--to", "2024-01-17")
    text = site.run(*command).out
    assert text.splitlines()[0] == "4 of 5 feeds need attention"
    assert [line.split(":")[0].strip() for line in text.splitlines()[1:5]] == ["gone", "new", "old", "stray"]
    assert "\ngone: unreachable; " in text
    assert text.endswith("1 healthy feed; --feed NAME or -v shows more\n  well: 3 on time\n")
    assert "landing/well" not in text
    assert "landing/well" in site.run(*command, "-v").out
    assert site.run(*command, "--feed", "well").out.startswith("Nothing needs attention\n\nwell: 3 on time\n")


def test_long_names_are_shown_whole(site):
    names = [f"Northern Retail Holdings branch {number} of the Lakes District" for number in (1, 2)]
    site.feed(f'match = "{{store}}.csv"\nexpect = {{ store = {names} }}')
    assert f"  {names[0]}\n        M\n  {names[1]}\n        M\n" in site.run("status", "--date", "2024-01-15").out


def test_a_missing_file_names_its_near_miss(stores):
    stores.configure('exclude = "*.bak"')
    for name in ("stor_A_20240115.csv", "store_B_20240115.csv.part", "store_C_20240115.bak", "stor_D_20240114.csv"):
        stores.land(name)
    assert [cell["reason"] for cell in stores.run("status", "--json", "--date", "2024-01-15").events("expected")] == [
        "stor_A_20240115.csv is in the source, and may be misnamed",
        "store_B_20240115.csv.part is an unfinished upload",
        None,
        None,
    ]


def test_an_excused_file_is_no_gap(stores):
    stores.land("store_A_20240115.csv")
    stores.run_at("2024-01-15T05:00")
    stores.run("excuse", "--date", "2024-01-15", "--reason", "closed")
    choice = Choice(config=stores.home / "stampsync.toml")
    with Query(choice) as query:
        [status] = gather(query, query.dates("2024-01-15", None), None, 60)
        save_page(stores.home / "page.html", query, [status], choice)
    assert (status.counts, status.has_gaps, status.troubles) == ({"on_time": 1, "excused": 3}, False, {})
    *_, last, summary = map(json.loads, status_as_json([status]))
    assert (last["state"], last["reason"], summary["excused"], summary["missing"]) == ("excused", "closed", 3, 0)
    assert "  D  E" in StatusText(choice, verbose=False, colour=False).lines([status])
    assert "1 of 4 came; B, C, D excused" in (stores.home / "page.html").read_text(encoding="utf-8")


def test_one_off_runs_are_found_with_no_config(site):
    site.land("a.csv", "12345")
    site.once("landing", "archive")
    [day] = site.run("status", "--json", "--date", "2024-01-15").events("day")
    assert (day["files"], day["size"]) == (1, 5)
    text = site.run("status").out
    assert "landing -> archive" in text
    assert "see --date 2024-01-15" in text


def test_odd_names_show_as_text_everywhere(site, odd_names):
    site.feed('match = "{who}.csv"\nexpect = true')
    for name in odd_names:
        site.land(name)
    site.once()
    for name in odd_names:
        site.land(f"{name}.txt")
    for command in (["status"], ["log"], ["log", "--latest"], ["verify", "-v"], ["inspect", "landing"]):
        out = site.run(*command).out
        assert all(line.isprintable() for line in out.split("\n")), command
        assert all(text in out for text in ("<img src=x>", r"\x1b[2J", r"two\nlines", r"caf\xe9")), command
        assert site.run(*command, "--json").events()


def test_all_commands_work_beside_a_watcher(site):
    site.land("a.csv")
    watcher = site.start("watch", "--settle", "0")
    site.wait_for(lambda: "removed" in site.run("log").out)
    assert sum(day["files"] for day in site.run("status", "--json").events("day")) == 1
    assert site.run("verify", "--json").counts == {"intact": 1}
    assert watcher.poll() is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("status --feed sale", "did you mean 'sales'"),
        ("status --date 01/02/2024", "ambiguous"),
        ("status --date today --days 3", "not both"),
        ("status --timeout 0", "--timeout"),
        ("status --html absent/page.html", "cannot write"),
        ("status --html stampsync.toml", "is not a page"),
        ("log --run 7", "no run '7'"),
        ("log --null", "one form of output"),
        ("log a*b*c*d*e*f*g*h*i*j", "wildcards"),
        ("verify --to today", "--to needs --date"),
        ("inspect . --modified-after soon", "--modified-after"),
        ("inspect . --modified-after 1h --modified-before 2h", "not earlier"),
        ("inspect nope://place", "unknown URL scheme"),
    ],
)
def test_a_mistake_gets_a_message_and_touches_nothing(stores, arguments, message):
    before = stores.files(".")
    result = stores.run(*arguments.split())
    assert (result.code, result.out) == (2, "")
    assert message in result.err
    assert stores.files(".") == before
