import os
import shutil


def findings(result):
    return {(event["event"], event["destination"].rpartition("/")[2]) for event in result.events()[:-1]}


def test_one_flipped_bit_is_found(site):
    site.land("big.bin", bytes(3 << 20))
    for number in range(200):
        site.land(f"{number}.csv")
    site.once()
    assert site.run("verify").out == "201 intact\n"
    copy = site.raw / "date=2024-01-15/big_20240115.bin"
    times = copy.stat()
    with copy.open("r+b") as file:
        file.seek(2 << 20)
        file.write(b"\x01")
    os.utime(copy, ns=(times.st_atime_ns, times.st_mtime_ns))
    result = site.run("verify", "--json")
    assert (result.code, result.counts) == (1, {"intact": 200, "changed": 1})
    assert findings(result) == {("changed", copy.name)}


def test_absent_unrecorded_and_unreadable_files(site):
    for text in ("one", "two", "two"):
        for name in ("a.csv", "b.csv.gz", "c"):
            site.land(name, text)
        site.once()
    folder = site.raw / "date=2024-01-15"
    (folder / "a_20240115_v3.csv").write_text("by hand")
    result = site.run("verify", "--json")
    assert (result.code, result.counts) == (0, {"intact": 6, "unrecorded": 1})
    (folder / "a_20240115.csv").unlink()
    (folder / "c_20240115").unlink()
    os.mkfifo(folder / "c_20240115")
    (folder / "c_20240115_v2").write_text("t")
    result = site.run("verify", "--json")
    assert result.code == 1
    assert findings(result) == {
        ("absent", "a_20240115.csv"),
        ("unrecorded", "a_20240115_v3.csv"),
        ("failed", "c_20240115"),
        ("changed", "c_20240115_v2"),
    }


def test_dates_limit_what_is_read_and_listed(site):
    for date in ("2024-01-15", "2024-01-16"):
        site.land("a.csv")
        site.once("landing", "archive", date=date)
    (site.home / "archive/date=2024-01-16/a_20240116.csv").rename(site.home / "archive/date=2024-01-16/moved")
    assert site.run("verify", "--json", "--date", "2024-01-15").counts == {"intact": 1}
    assert site.run("verify", "--json", "--date", "2024-01-16").counts == {"absent": 1, "unrecorded": 1}


def test_shared_and_nested_destinations_are_not_each_others_strays(site):
    feed = '[[feed]]\nname = "{0}"\nsource = "landing/{0}"\ndestination = "{1}"\n'
    site.config(
        feed.format("a", "raw") + feed.format("b", "raw") + feed.format("c", "raw/c") + 'on_reject = "quarantine"'
    )
    for name in "abc":
        site.land(f"{name}/{name}.csv")
    site.land("c/empty.csv", "")
    site.once()
    assert site.run("verify", "--json").counts == {"intact": 4}
    assert site.run("verify", "--json", "--feed", "a").counts == {"intact": 1}


def test_a_file_that_was_deleted_and_delivered_again_is_judged_by_its_new_content(site):
    for text in ("one", "two"):
        shutil.rmtree(site.raw, ignore_errors=True)
        site.land("a.csv", text)
        [delivery] = site.once().events("delivered")
    result = site.run("verify", "--json", "-v")
    assert [event["checksum"] for event in result.events("intact")] == [delivery["checksum"]]
    assert not result.events("changed", "unrecorded")


def test_an_archive_that_is_not_there_is_unreachable_and_a_lost_ledger_is_not_damage(site):
    site.land("a.csv")
    site.once()
    site.raw.rename(site.home / "away")
    result = site.run("verify", "--json")
    assert (result.code, result.counts) == (1, {"failed": 1})
    assert "unreachable" in result.events("failed")[0]["reason"]
    (site.home / "away").rename(site.raw)
    shutil.rmtree(site.home / ".stampsync")
    site.once()
    result = site.run("verify", "--json")
    assert (result.code, result.counts) == (0, {"unrecorded": 1})


def test_many_files_need_few_descriptors(site):
    for number in range(600):
        site.land(f"{number}.csv", bytes(40_000))
    site.once()
    assert site.run("verify", under=["prlimit", "--nofile=256"]).out == "600 intact\n"
