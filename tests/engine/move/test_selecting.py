"""Which files are taken, rejected or kept."""

import os
import time

import pytest

DAY = "date=2024-01-15"
KEEPING = 'match = "FactInternetSales_*"\nkeep_source = true'


def test_keep_source_delivers_again_only_after_a_change(site):
    site.feed(KEEPING)
    file, other = site.land("FactInternetSales_1.csv", b"one"), site.land("DimDate.csv")
    before = [path.stat() for path in (file, other)]
    assert site.once().counts == {"delivered": 1}
    assert site.once(date="2024-01-16").counts == {"unchanged": 1}
    assert [path.stat().st_ctime_ns for path in (file, other)] == [found.st_ctime_ns for found in before]
    file.touch()
    assert site.once(date="2024-01-17").counts == {"unchanged": 1}
    touched = file.stat()
    file.write_bytes(b"two")
    os.utime(file, ns=(touched.st_atime_ns, touched.st_mtime_ns))
    assert site.once(date="2024-01-18").counts == {"delivered": 1}
    assert list(site.files("raw").values()) == [b"one", b"two"]
    assert len(site.files("landing")) == 2


def test_a_project_that_is_moved_whole_keeps_its_history(site):
    (site.home / "old").mkdir()
    site.feed(KEEPING)
    site.land("FactInternetSales_1.csv")
    for name in ("landing", "stampsync.toml"):
        (site.home / name).rename(site.home / "old" / name)
    site.once("--config", "old/stampsync.toml")
    (site.home / "old").rename(site.home / "new")
    assert site.once("--config", "new/stampsync.toml", date="2024-01-16").counts == {"unchanged": 1}


def test_what_is_left_alone(site):
    site.feed('exclude = ["*_test.csv", "old/**"]\nmodified_after = 2024-01-01T00:00:00Z\nmodified_before = "1d"')
    left = [
        ".hidden",
        ".git/a.csv",
        "a.tmp",
        "a.PART",
        "a.partial",
        "a.crdownload",
        "~$a.xlsx",
        "A_TEST.csv",
        "old/x/a",
    ]
    times = {**dict.fromkeys(left, 1704067200), "early": 1704067199, "recent": time.time() - 60, "taken": 1704067200}
    for name, mtime in times.items():
        os.utime(site.land(name), (mtime, mtime))
    assert site.once().counts == {"delivered": 1}
    assert set(site.files("landing")) == set(times) - {"taken"}


def test_the_config_and_the_state_are_not_data(site):
    site.land("stampsync.toml", '[[feed]]\nname = "here"\nsource = "."\ndestination = "../raw"')
    site.land("a.csv")
    for expected in ({"delivered": 1}, {}):
        assert site.once("--state", "recorder", cwd=site.landing).counts == expected
    assert list(site.files("landing")) == ["recorder/ledger.sqlite", "stampsync.toml"]


@pytest.mark.parametrize(
    ("policy", "left", "quarantined"),
    [
        ("leave", ["large.csv", "small.csv"], []),
        ("delete", ["large.csv"], []),
        ("quarantine", [], [f"sales/{DAY}/large.csv", f"sales/{DAY}/small.csv"]),
    ],
)
def test_rejects(site, policy, left, quarantined):
    site.feed(f'min_size = "1KB"\nmax_size = "1KiB"\non_reject = "{policy}"')
    for name, size in {"small.csv": 999, "least.csv": 1000, "most.csv": 1024, "large.csv": 1025}.items():
        site.land(name, b"x" * size)
    result = site.once("--strict")
    assert (result.code, result.counts) == (3, {"delivered": 2, "rejected": 2})
    assert (list(site.files("landing")), list(site.files("quarantine"))) == (left, quarantined)
    assert site.once().code == 0


def test_a_file_that_two_feeds_match_fails_and_stays(site):
    feed = '[[feed]]\nname = "{}"\nsource = "{}"\ndestination = "raw"\nmatch = "{}"\n'
    site.config(feed.format("all", "landing", "*.csv") + feed.format("acme", "landing/acme", "both*"))
    site.land("acme/both.csv")
    site.land("acme/one.csv")
    result = site.once("--feed", "all")
    assert (result.code, result.counts) == (1, {"delivered": 1, "failed": 1})
    assert "feed 'all' matches it too" in site.once("landing/acme").events("failed")[0]["reason"]
    assert list(site.files("landing")) == ["acme/both.csv"]


def test_nothing_in_landing_leads_outside(site):
    site.feed('match = "*_{who}_*"\nlayout = "{who}/{name}"')
    outside = site.home / "outside"
    outside.mkdir()
    (outside / "a_b_c").write_bytes(b"secret")
    (site.landing / "a_link_1").symlink_to(outside / "a_b_c")
    (site.landing / "folder").symlink_to(outside)
    (site.landing / f".stampsync-claim-2024-01-15-{'0' * 24}").symlink_to(outside)
    forged = site.landing / f".stampsync-claim-2024-01-15-{'1' * 24}"
    forged.mkdir()
    (forged / "a_forged_1").symlink_to(outside / "a_b_c")
    os.mkfifo(site.landing / "a_fifo_1")
    site.land("a_.._1")
    assert site.once().counts == {"rejected": 3, "failed": 1}
    assert site.files("outside") == {"a_b_c": b"secret"}
    assert not site.raw.exists()


def test_folders_nested_past_the_limit_are_reported(site):
    site.land("d/" * 70 + "a.csv")
    site.land("a.csv")
    result = site.once()
    assert result.counts == {"delivered": 1, "failed": 1}
    assert "64 folders deep" in result.events("failed")[0]["reason"]
