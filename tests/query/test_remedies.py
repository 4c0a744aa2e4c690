import datetime as dt
import gzip
import os
import subprocess

import pytest

from stampsync.config import Choice, load_config
from stampsync.plugin import Event
from stampsync.query.log import NameFilter
from stampsync.report.remedies import Remedies

DATE = dt.date(2024, 1, 15)


def commands(site, *arguments):
    lines = site.run("status", *arguments, "--date", "2024-01-15").out.splitlines()
    return [line.strip() for line in lines if line.lstrip().startswith("stampsync ")]


def pasted(command, shell="bash"):
    """Give the arguments that a shell makes of a command."""
    script = f"stampsync() {{ printf '%s\\0' \"$@\"; }}\n{command}"
    return os.fsdecode(subprocess.run([shell, "-c", script], capture_output=True, check=True).stdout).split("\0")[:-1]


def remedies(site, **given):
    return Remedies(load_config(Choice(config=site.home / "stampsync.toml")).feeds[0], Choice(**given))


def test_any_name_survives_a_paste_and_chooses_only_its_file(site, odd_names):
    site.feed()
    mend = remedies(site)
    for name in [*odd_names, "-rf", "-a/b", "it's $(echo x) `echo y` !!", "a'\n; echo b\\", "*.csv", "two  é\u202e"]:
        [command] = mend.for_event(Event("rejected", "run", "sales", DATE, f"{site.landing}/{name}"))
        assert command.isprintable()
        verb, pattern, *rest = pasted(command)
        assert (verb, rest) == ("release", ["--reason", "accepted as it is", "--feed", "sales"])
        assert not pattern.startswith("-")
        assert NameFilter(pattern).matches(str(site.landing), name)
        assert not NameFilter(pattern).matches(str(site.landing), f"other{name}")
        assert pasted(command, "sh")[2:] == rest


def test_a_value_is_never_read_as_an_option_and_the_users_options_are_carried(site):
    site.feed('match = "{store}.csv"\nexpect = { store = ["--undo", "B"] }')
    site.land("B.csv")
    given = ["--config", "stampsync.toml", "--state", "my state"]
    site.once(*given)
    [command] = commands(site, *given)
    options = ["--date", "2024-01-15", "--reason", "will not come", "--feed", "sales", *given]
    assert pasted(command) == ["excuse", *options, "--", "--undo"]


def test_a_password_is_not_repeated(site):
    site.feed()
    [command] = remedies(site, state="postgresql://etl:secret@db/ledger").for_event(Event("failed", "run", "sales"))
    assert command == "stampsync check --feed sales --state 'postgresql://etl:***@db/ledger'"


@pytest.mark.parametrize("on_reject", ["leave", "quarantine", "delete"])
def test_a_rejected_file_is_released_unless_it_is_gone(stores, on_reject):
    stores.configure(f'on_reject = "{on_reject}"')
    stores.land("store_A_20240115.csv")
    stores.land("store_C_20240115.csv", "")
    [event] = [one for one in stores.run_at("2024-01-15T07:00") if one.event == "rejected"]
    excuse, *releases = commands(stores)
    assert list(set(releases)) == remedies(stores).for_event(event)
    if on_reject == "delete":
        assert (pasted(excuse)[:5], releases) == (["excuse", "B", "D", "C", "--date"], [])
    else:
        assert pasted(excuse)[:4] == ["excuse", "B", "D", "--date"]
        assert pasted(releases[0])[0] == "release"
    if on_reject == "quarantine":
        assert [one["event"] for one in stores.run("log", pasted(releases[0])[1], "--json").events()] == ["quarantined"]


def test_missing_files_are_excused_by_their_values_or_all_at_once(site):
    site.feed('match = "{store}_{kind}.csv"\nexpect = { store = ["A", "B"], kind = ["x", "y"] }')
    assert commands(site) == ["stampsync excuse --date 2024-01-15 --reason 'will not come' --feed sales"]
    site.land("A_x.csv")
    site.land("B_y.csv")
    site.once()
    assert [pasted(command)[1:3] for command in commands(site)] == [["A", "y"], ["B", "x"]]
    missing = Event("missing", "run", "sales", DATE, fields={"store": "A", "kind": "y"})
    assert remedies(site).for_event(missing) == commands(site)[:1]


def test_a_parked_file_is_withdrawn_or_tried_again(site):
    site.feed('[[feed.step]]\ntype = "merge"\nto = "all_{date}.csv"')
    site.land("bad.csv", 'a,b\n1,"cut off')
    [event] = site.once().events("failed")
    withdraw, rerun = commands(site)
    assert rerun == "stampsync rerun merge --date 2024-01-15 --feed sales"
    assert [one["source"] for one in site.run("log", pasted(withdraw)[1], "--json").events()] == [
        f"{site.landing}/bad.csv"
    ]
    parked = Event("parked", "run", "sales", DATE, event["source"], step="merge")
    assert remedies(site).for_event(parked) == [withdraw, rerun]


def test_no_command_for_a_parked_copy_sends_the_dates_other_files_again(site):
    site.feed('check_format = false\n[[feed.step]]\ntype = "copy"\nto = "out/"\nextract = true')
    site.land("paid.csv")
    site.land("bad.gz", gzip.compress(b"cut")[:-2])
    site.once()
    (site.home / "out/paid.csv").unlink()
    _, again = commands(site)
    site.run(*pasted(again))
    assert not site.files("out")


def test_the_command_for_a_step_that_is_behind_mends_it_and_takes_no_undated_file(site):
    site.feed()
    site.land("a.csv")
    site.once()
    site.feed('[[feed.step]]\ntype = "command"\ncommand = ["true"]')
    todays = site.land("b.csv")
    [command] = commands(site)
    assert site.run(*pasted(command), "--settle", "0").code == 0
    assert commands(site) == []
    assert todays.exists()


def test_a_one_off_move_is_named_by_its_places(site):
    site.land("a.csv")
    site.once("landing", "archive")
    site.landing.rmdir()
    assert list(map(pasted, commands(site))) == [["check", str(site.landing), str(site.home / "archive")]]


def test_nothing_is_offered_where_nothing_would_help(site):
    site.feed()
    (site.landing / "link.csv").symlink_to("elsewhere")
    assert site.once().events("rejected")
    assert commands(site) == []
    assert remedies(site).for_event(Event("waiting", "run", "sales", DATE, "a.csv")) == []
