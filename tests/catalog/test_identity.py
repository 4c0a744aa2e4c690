"""A feed's files stay its files, whatever happens to its name, its places or its ledger."""

import os
import shutil

import pytest

from stampsync.local import LocalStore

MERGE = '[[feed.step]]\ntype = "merge"\nto = "curated/{date}.csv"\n'
LOAD = '[[feed.step]]\ntype = "load"\ntable = "sales"\n'
ROSTER = 'match = "{store}_{date}.csv"\nexpect = { store = ["A", "B", "C"] }'


def move_archive(shop):
    (shop.home / "raw").rename(shop.home / "lake")
    shop.change(destination="lake")


def restore_an_older_ledger(shop):
    shop.lose_ledger()
    shop.site.copy_ledger(shop.home / "backup", shop.site.ledger)


def rename_and_lose_ledger(shop):
    shop.change(name="revenue")
    shop.lose_ledger()


CHANGES = {
    "new source": lambda shop: shop.change(source="inbox"),
    "moved archive": move_archive,
    "new archive beside the old": lambda shop: shop.change(destination="lake"),
    "lost ledger": lambda shop: shop.lose_ledger(),
    "older ledger": restore_an_older_ledger,
    "renamed": lambda shop: shop.change(name="revenue"),
    "renamed with a new source": lambda shop: shop.change(name="revenue", source="inbox", formerly="sales"),
    "renamed with no ledger": rename_and_lose_ledger,
    "renamed with a moved archive": lambda shop: (shop.change(name="revenue"), move_archive(shop)),
}


@pytest.mark.parametrize("replace", ["file", "table"])
@pytest.mark.parametrize("change", CHANGES)
def test_what_is_derived_stays_whole(shop, change, replace):
    shop.configure(ROSTER, f'{MERGE}{LOAD}replace = "{replace}"')
    shop.land("A_20240115.csv", 1)
    shop.run("2024-01-15")
    shop.site.copy_ledger(shop.site.ledger, shop.home / "backup")
    shop.land("B_20240115.csv", 2)
    shop.run("2024-01-15")
    CHANGES[change](shop)
    shop.land("C_20240115.csv", 3)
    shop.land("A_20240115.csv", 10)
    assert not {"failed", "missing"}.intersection(shop.names("2024-01-15"))
    shop.holds(10, 2, 3)
    assert shop.site.run("status", "--date", "2024-01-15", "--strict").code == 0


def test_a_renamed_feed_says_so_once_and_readers_know_before_any_run(shop):
    shop.configure(ROSTER + '\n[[notify]]\ntype = "webhook"\nurl = "http://127.0.0.1:9"\non = ["step"]', "")
    shop.land("A_20240115.csv", 1)
    shop.run("2024-01-15")
    shop.change(name="revenue")
    before = shop.site.files(".stampsync")
    assert [row["feed"] for row in shop.site.run("log", "--json", "--feed", "revenue").events()] == ["revenue"]
    assert shop.site.once("--dry-run").counts == {"missing": 2}
    assert shop.site.files(".stampsync") == before
    notes = [shop.site.run("once", "--date", "2024-01-15").out.count("history of feed 'sales'") for _ in range(2)]
    assert notes == [1, 0]


def test_another_kind_of_feed_in_the_same_places_takes_nothing_over(shop):
    shop.configure('match = "sales_{date}.csv"', "")
    shop.land("sales_20240115.csv", 1)
    shop.run()
    shop.configure('match = "stock_{date}.csv"\nexpect = true', "", name="stock")
    assert shop.names("2024-01-15") == ["missing"]


def test_a_rename_that_cannot_be_told_keeps_the_old_output(shop):
    shop.configure(steps=f'{LOAD}replace = "table"')
    shop.land("A_20240115.csv", 1)
    shop.run()
    shop.change(name="revenue", source="inbox")
    shop.land("B_20240115.csv", 2)
    assert 'formerly = "sales"' in shop.run()[-1].reason
    assert shop.table() == [1]
    shop.change(formerly="sales")
    shop.run()
    assert shop.table() == [1, 2]


@pytest.mark.parametrize("whole_project", [False, True])
@pytest.mark.sqlite_file
def test_a_moved_state_folder_keeps_its_paths(site, whole_project):
    home = site.home / "one"
    (home / "landing").mkdir(parents=True)
    (home / "landing/a.csv").write_text("n\n1\n")
    (home / "s.toml").write_text('[[feed]]\nname = "s"\nsource = "landing"\ndestination = "raw"\nkeep_source = true')
    site.once("--config", home / "s.toml")
    home = home.rename(site.home / "two") if whole_project else home
    state = home / ".stampsync" if whole_project else (home / ".stampsync").rename(site.home / "state")
    where = ("--config", home / "s.toml", "--state", state)
    (row,) = site.run("log", "--json", *where).events()
    assert os.path.exists(row["source"])
    assert os.path.exists(row["destination"])
    assert site.once(*where, date="2024-01-16").counts == {"unchanged": 1}


def test_two_one_off_sources_do_not_share_a_name(site):
    for sender in ("acme", "globex"):
        site.land(f"../{sender}/in/orders.csv", sender)
    assert site.once("acme/in", "raw").code == 0
    result = site.once("globex/in", "raw")
    assert (result.code, list(site.files("raw").values()), list(site.files("globex"))) == (
        1,
        [b"acme"],
        ["in/orders.csv"],
    )
    assert "acme/in/orders.csv" in result.events("failed")[0]["reason"]


@pytest.mark.parametrize("command", ["log", "verify"])
def test_the_wrong_state_folder_is_no_success(site, command):
    site.land("a.csv")
    site.once()
    result = site.run(command, "--state", "elsewhere")
    assert (result.code, "there is no ledger" in result.err) == (1, True)


def test_adopted_files_are_logged_and_start_no_command(shop):
    command = '[[feed.step]]\ntype = "command"\ncommand = ["touch", "ran-{name}"]\n'
    shop.configure(steps=command + MERGE)
    shop.land("../raw/date=2024-01-15/A_20240115.csv", 1)
    shop.land("../raw/date=2024-01-15/notes.csv", 7)
    shop.land("B_20240115.csv", 2)
    shop.run()
    assert [path.name for path in shop.home.glob("ran-*")] == ["ran-B_20240115.csv"]
    assert shop.merged() == [1, 2]
    assert sorted(row["event"] for row in shop.site.run("log", "--json").events()) == ["adopted", "delivered"]
    assert shop.site.run("verify", "--json").counts == {"intact": 2, "unrecorded": 1}


@pytest.mark.parametrize("replace", ["file", "nothing"])
def test_adopted_files_are_parked_if_another_tool_has_loaded_the_table(shop, replace):
    shop.configure(steps=f'{LOAD}replace = "{replace}"')
    shop.sql(f"CREATE TABLE sales (n TEXT{', _stampsync_file BIGINT' * (replace == 'file')})")
    shop.sql("INSERT INTO sales (n) VALUES ('1')")
    shop.land("../raw/date=2024-01-15/A_20240115.csv", 1)
    shop.land("B_20240115.csv", 2)
    assert "did not load" in next(event.reason for event in shop.run() if event.event == "failed")
    assert shop.names("2024-01-15", strict=True) == ["parked"]
    assert shop.table() == [1, 2]


@pytest.mark.parametrize(
    "settings",
    [
        'match = "{store}.csv"',
        "",
        'match = "{store}.csv"\nlayout = "{date:%Y/%m/%d}/{store}{ext}"',
        'layout = "{folder}/{date:%d.%m.%Y}/{name}"',
        'layout = "{stamped}"',
    ],
)
def test_undated_files_are_traced_under_any_layout_that_tells_the_date(shop, settings):
    shop.configure(settings)
    for number in (1, 2):
        shop.land("A.csv", number)
        shop.run("2024-01-15")
    shop.land("A.csv", 99)
    shop.run("2024-01-16")
    shop.lose_ledger()
    shop.land("B.csv", 3)
    assert shop.names("2024-01-15") == ["delivered"]
    assert (shop.merged(), shop.table(), shop.latest()) == ([2, 3], [2, 3, 99], [2, 3, 99])


def test_a_senders_dated_folder_may_hold_the_day_before(shop):
    shop.land("2024-01-16/A_20240115.csv", 1)
    shop.run()
    shop.lose_ledger()
    shop.land("B_20240115.csv", 2)
    shop.run()
    shop.holds(1, 2)


def test_a_merge_inside_the_archive_is_not_merged_into_itself(shop):
    shop.configure("", MERGE.replace("curated/{date}", "raw/date={date}/all_{date:%Y%m%d}"))
    for name in "AB":
        shop.land(f"{name}.csv", 1)
        shop.run("2024-01-15")
    assert (shop.home / "raw/date=2024-01-15/all_20240115.csv").read_text() == "n\n1\n1\n"


@pytest.mark.parametrize("trouble", ["dateless names", "another feed's too", "the archive is gone"])
def test_in_doubt_the_old_output_stays(shop, trouble):
    other = '[[feed]]\nname = "other"\nsource = "curated"\ndestination = "raw"\nmatch = "A*"\n'
    shop.configure('layout = "{name}"' * (trouble == "dateless names"), MERGE)
    shop.land("A.csv", 1)
    shop.run("2024-01-15")
    if trouble == "the archive is gone":
        shutil.rmtree(shop.home / "raw")
        shop.change(destination="lake")
    else:
        shop.configure(shop.more, MERGE + other * (trouble == "another feed's too"))
        shop.lose_ledger()
    shop.land("B.csv", 2)
    assert (shop.names("2024-01-15"), shop.merged()) == (["delivered", "failed"], [1])


def test_a_file_that_left_the_archive_is_missing_everywhere(shop):
    shop.configure('match = "{store}_{date}.csv"\nexpect = { store = ["A"] }', "")
    shop.land("A_20240115.csv", 1)
    os.unlink(shop.run("2024-01-15")[0].destination)
    assert "has left the archive" in shop.run("2024-01-15")[0].reason
    assert (shop.site.run("status", "--date", "2024-01-15", "--strict").code, shop.latest()) == (3, [])


@pytest.mark.parametrize(
    ("layout", "listed"),
    [("{folder}/date={date}/{stamped}", {"", "date=2024-01-15"}), ("{date:%Y/%m/%d}/{name}", {"2024/01/15"})],
)
def test_only_the_dates_place_is_listed(shop, monkeypatch, layout, listed):
    shop.configure(f'layout = "{layout}"', MERGE)
    for day in ("20231215", "20240114", "20240115"):
        shop.land(f"A_{day}.csv", 1)
    shop.run()
    seen, real = set(), LocalStore.list

    def spy(store, folder, *more):
        seen.update([folder] if store.local_path.name == "raw" else [])
        return real(store, folder, *more)

    monkeypatch.setattr(LocalStore, "list", spy)
    shop.lose_ledger()
    assert [event.event for event in shop.run("2024-01-15")] == ["step"]
    assert seen == listed


def test_a_lost_ledger_under_a_date_offset_finds_the_senders_folder_of_another_day(shop):
    shop.configure('match = "{date}/{store}/x.csv"\ndate_offset = -1')
    shop.land("2024-01-16/A/x.csv", 1)
    shop.run()
    shop.lose_ledger()
    shop.land("2024-01-16/B/x.csv", 2)
    shop.run()
    shop.holds(1, 2)


def test_check_names_a_roster_file_that_cannot_be_read(site):
    site.feed('match = "{store}.csv"\nroster = "stores.csv"')
    result = site.run("check")
    assert (result.code != 0, "stores.csv" in result.out + result.err) == (True, True)
    site.land("../stores.csv", "store\nA\n")
    assert site.run("check").code == 0


@pytest.mark.parametrize(("resend", "number"), [("replaces", 1), ("replaces", 2), ("adds", 1)])
@pytest.mark.parametrize("edit", [{"layout": "{date}/{name}"}, {"destination": "new"}], ids=str)
def test_a_file_that_is_sent_again_after_an_edit_counts_once(shop, edit, resend, number):
    shop.change(resend=resend)
    shop.land("A_20240115.csv", 1)
    shop.run()
    shop.change(**edit)
    shop.land("A_20240115.csv", number)
    shop.run()
    shop.holds(number)


def test_an_earlier_archive_inside_the_new_one_is_not_adopted_again(shop):
    for number, destination in enumerate(["raw/sales", "raw"]):
        shop.change(destination=destination)
        shop.land(f"S{number}_20240115.csv", number)
        shop.run()
    shop.holds(0, 1)


def test_an_archive_is_not_taken_for_moved_because_a_later_file_has_the_same_name_and_size(shop):
    shop.configure("", layout="{name}")
    shop.land("A.csv", 1)
    shop.run("2024-01-14")
    shop.repair("redate", "A*", date="2024-01-14", as_date="2024-01-15", reason="r")
    shop.change(destination="new")
    shop.land("A_v2.csv", 5)
    shop.run("2024-01-16")
    shop.run()
    assert (shop.latest("--date", "2024-01-15"), shop.is_intact()) == ([1], True)
