"""From landing to archive, through the real command."""

import json
import os
import stat
import threading
import time

import pytest
from blake3 import blake3

DAY = "date=2024-01-15"
COPYING = 'mode = "0640"'
"""A mode of its own makes a copy, where one filesystem would otherwise allow a rename."""


def test_one_file_with_no_config(site):
    site.land("cities.csv", b"x")
    result = site.run("once", "--date", "2024-01-15", "--settle", "0")
    assert result.code == 0
    assert "1 delivered" in result.out
    assert site.files("raw") == {f"{DAY}/cities_20240115.csv": b"x"}
    assert os.listdir(site.landing) == []
    assert os.listdir(site.raw) == [DAY]


def test_the_delivered_event_and_the_summary(site):
    site.land("acme/cities.csv", b"x")
    delivered, summary = site.once().events()
    assert delivered == {
        "event": "delivered",
        "run": summary["run"],
        "feed": "landing",
        "date": "2024-01-15",
        "source": f"{site.landing}/acme/cities.csv",
        "destination": f"{site.raw}/acme/{DAY}/cities_20240115.csv",
        "size": 1,
        "checksum": f"blake3:{blake3(b'x').hexdigest()}",
    }
    zeros = dict.fromkeys(["duplicate", "unchanged", "waiting", "rejected", "failed", "missing", "pending"], 0)
    assert summary == {"event": "summary", "run": summary["run"], "delivered": 1, **zeros}
    assert os.listdir(site.landing) == ["acme"]


@pytest.mark.parametrize("settings", ["", COPYING])
def test_many_files_and_a_long_one_across_workers(site, settings):
    site.feed(settings)
    landed = {f"d{index % 40}/f{index}.csv": str(index).encode() for index in range(2600)}
    landed["d0/long.csv"] = os.urandom(1 << 20) * 20 + b"end"
    for path, data in landed.items():
        site.land(path, data)
    assert site.once("--workers", "3").counts == {"delivered": len(landed)}
    named = {path.replace("/", f"/{DAY}/").replace(".csv", "_20240115.csv"): data for path, data in landed.items()}
    assert site.files("raw") == named
    assert not list(site.home.glob("[lr]*/**/.*"))


@pytest.mark.parametrize("keep_ledger", [True, False])
def test_bytes_a_a_b_a(site, keep_ledger):
    seen = []
    for number, data in enumerate([b"A", b"A", b"B", b"A"]):
        site.land("a.csv", data)
        event = site.once("--state", "state" if keep_ledger else f"state{number}").events()[0]
        seen.append((event["event"], os.path.basename(event["destination"])))
    assert seen == [
        ("delivered", "a_20240115.csv"),
        ("duplicate", "a_20240115.csv"),
        ("delivered", "a_20240115_v2.csv"),
        ("delivered", "a_20240115_v3.csv"),
    ]
    assert list(site.files("raw").values()) == [b"A", b"B", b"A"]
    assert not site.files("landing")


def test_the_highest_version_stays_the_latest_when_old_ones_are_pruned(site):
    for data in (b"1", b"2", b"3"):
        site.land("a.csv", data)
        site.once()
    for name in ("a_20240115.csv", "a_20240115_v2.csv"):
        (site.raw / DAY / name).unlink()
    site.land("a.csv", b"4")
    assert site.once().events()[0]["destination"].endswith("_v4.csv")


def test_the_same_bytes_from_another_store_or_date_are_delivered(site):
    for path, date in (("one/a.csv", "2024-01-15"), ("two/a.csv", "2024-01-15"), ("one/a.csv", "2024-01-16")):
        site.land(path, b"same")
        assert site.once(date=date).counts == {"delivered": 1}
    assert len(site.files("raw")) == 3


@pytest.mark.parametrize(
    ("damage", "name"), [(os.unlink, "a_20240115.csv"), (lambda path: path.write_bytes(b"B"), "a_20240115_v2.csv")]
)
def test_the_archive_is_believed_and_not_the_ledger(site, damage, name):
    site.land("a.csv", b"A")
    site.once()
    damage(site.raw / DAY / "a_20240115.csv")
    site.land("a.csv", b"A")
    assert site.once().counts == {"delivered": 1}
    assert site.files("raw")[f"{DAY}/{name}"] == b"A"


def test_two_arrivals_for_one_name_in_one_run_are_versions(site):
    site.land("a.csv", b"1")
    site.land("a_20240115.csv", b"2")
    assert site.once().counts == {"delivered": 2}
    assert site.files("raw") == {f"{DAY}/a_20240115.csv": b"1", f"{DAY}/a_20240115_v2.csv": b"2"}


def test_a_layout_that_joins_two_folders_fails_the_second(site):
    site.feed('layout = "{date}/{name}"')
    site.land("one/a.csv", b"1")
    site.land("two/a.csv", b"2")
    for _ in range(2):
        result = site.once()
        assert result.code == 1
        assert "belongs to one/a.csv" in result.events("failed")[0]["reason"]
        assert site.files("landing") == {"two/a.csv": b"2"}
        assert site.files("raw") == {"2024-01-15/a.csv": b"1"}


AWKWARD = [
    os.fsdecode(b"caf\xe9"),
    "two\nlines",
    "-rf",
    "a[1]",
    "{x}",
    "100%s",
    "\x1b[31mred",
    "'; DROP TABLE files;--",
]


def test_awkward_names_move_and_stay_text(site):
    site.feed('match = "{who}.csv"\nexpect = { who = ["-rf"] }')
    for round_, expected in enumerate(["delivered", "duplicate"]):
        for stem in AWKWARD:
            site.land(f"{stem}.csv", b"x")
        if round_:
            out = site.run("once", "-v", "--date", "2024-01-15", "--settle", "0").out
            assert out.count(f"{expected} ") == len(AWKWARD)
            assert all(line.isprintable() for line in out.split("\n"))
        else:
            events = site.once().events(expected)
            json.dumps(events, ensure_ascii=False).encode()
            assert [bytes.fromhex(event["source_hex"])[-8:] for event in events if "source_hex" in event] == [
                b"caf\xe9.csv"
            ]
        assert set(site.files("raw")) == {f"{DAY}/{stem}_20240115.csv" for stem in AWKWARD}
        assert not site.files("landing")


def test_a_name_that_cannot_take_a_stamp_stays(site):
    fits, too_long = "a" * 241 + ".csv", "b" * 250 + ".csv"
    site.land(fits)
    site.land(too_long)
    result = site.once()
    assert (result.code, result.counts) == (1, {"delivered": 1, "failed": 1})
    assert "too long" in result.events("failed")[0]["reason"]
    assert list(site.files("landing")) == [too_long]


@pytest.mark.parametrize(("settings", "modes"), [("", [0o664, 0o600, 0o755]), (COPYING, [0o640] * 3)])
def test_modes_and_times(site, settings, modes):
    site.feed(settings)
    for name, mode in (("a", 0o664), ("b", 0o600), ("c", 0o4755)):
        site.land(name).chmod(mode)
        os.utime(site.landing / name, ns=(0, 1_600_000_000_123_456_789))
    site.once()
    found = [(site.raw / DAY / f"{name}_20240115").stat() for name in "abc"]
    assert [stat.S_IMODE(one.st_mode) for one in found] == modes
    assert {one.st_mtime_ns for one in found} == {1_600_000_000_123_456_789}


def test_a_lone_file_is_renamed_and_a_linked_one_is_copied(site):
    lone, linked = site.land("lone.csv").stat(), site.land("linked.csv", b"history")
    os.link(linked, site.home / "senders")
    site.once()
    (site.home / "senders").write_bytes(b"rewritten")
    assert (site.raw / DAY / "linked_20240115.csv").read_bytes() == b"history"
    assert (site.raw / DAY / "lone_20240115.csv").stat().st_ino == lone.st_ino


@pytest.mark.parametrize("algorithm", ["sha256", "md5", "xxh128"])
def test_other_checksums(site, algorithm):
    digests = {"sha256": "ba7816bf8f01cfea", "md5": "900150983cd24fb0", "xxh128": "06b05ab6733a6185"}
    site.feed(f'checksum = "{algorithm}"')
    site.land("a", b"abc")
    assert site.once().events()[0]["checksum"].startswith(f"{algorithm}:{digests[algorithm]}")


def test_old_and_future_mtimes_settle_like_any_other(site):
    for name, mtime in (("old.csv", 1_580_000_000), ("ahead.csv", time.time() + 3600)):
        os.utime(site.land(name), (mtime, mtime))
    assert site.once("--settle", "1h", "--dry-run").counts == {"waiting": 2}
    assert site.once("--settle", "1s").counts == {"delivered": 2}


@pytest.mark.parametrize("finish", [os.rename, lambda old, new: (os.link(old, new), os.unlink(old))])
def test_a_partial_name_is_never_touched(site, finish):
    partial = site.land("a.csv.filepart", b"x")
    before = partial.stat()
    assert site.once().counts == {}
    assert partial.stat().st_ctime_ns == before.st_ctime_ns
    finish(partial, site.landing / "a.csv")
    assert site.once().counts == {"delivered": 1}
    assert not site.files("landing")


def test_a_sender_that_appends_and_reopens_gives_one_whole_file(site):
    file, done = site.land("a.csv", b"."), threading.Event()

    def append():
        while not done.wait(0.2):
            with file.open("ab") as upload:
                upload.write(b".")

    sender = threading.Thread(target=append)
    sender.start()
    try:
        result = site.run("once", "--settle", "2s")
    finally:
        done.set()
        sender.join()
    assert "for 1 fresh file to settle" in result.out
    assert result.out.endswith("1 waiting\n")
    whole = file.read_bytes()
    site.once()
    assert list(site.files("raw").values()) == [whole]


@pytest.mark.parametrize("data", [b"", b"half"])
def test_a_file_that_is_open_for_writing_waits_untouched(site, data):
    site.feed('on_reject = "delete"')
    with site.land("a.csv", data).open("ab") as upload:
        before = os.fstat(upload.fileno())
        result = site.once()
        assert result.events("waiting")[0]["reason"] == "it is open for writing"
        assert (result.code, (site.landing / "a.csv").stat().st_ctime_ns) == (0, before.st_ctime_ns)


def test_dates_and_ranges(site):
    for name in ("a_20240114.csv", "b_20240115.csv", "c_20240116.csv", "d_20240120.csv", "undated.csv"):
        site.land(name)
    site.once("--to", "2024-01-17", date="2024-01-16")
    assert list(site.files("raw")) == ["date=2024-01-16/c_20240116.csv"]
    out = site.run("once", "--date", "2024/01/15", "--settle", "0").out
    assert "1 undated file taken as 2024-01-15; 2 files of other dates left" in out
    assert [event["date"] for event in site.once(date=None).events("delivered")] == ["2024-01-14", "2024-01-20"]


def test_a_dry_run_foretells_the_run_and_writes_nothing(site):
    site.feed('match = "{who}.csv"\nexpect = { who = ["new", "gone"] }\non_reject = "quarantine"')

    def snapshot():
        return {path: path.stat().st_ctime_ns for path in site.home.rglob("*") if path.name != ".stampsync"}

    for name in ("same.csv", "changed.csv"):
        site.land(name, b"1")
    before = snapshot()
    site.once("--dry-run")
    assert snapshot() == before
    assert not (site.home / ".stampsync").exists()
    site.once()
    for name, data in {"same.csv": b"1", "changed.csv": b"2", "new.csv": b"3", "empty.csv": b""}.items():
        site.land(name, data)
    before = snapshot()
    foretold = site.once("--dry-run").events()
    assert snapshot() == before

    def gist(events):
        return sorted((event["event"], event.get("destination", ""), str(event.get("fields"))) for event in events)

    assert gist(foretold) == gist(site.once().events())
