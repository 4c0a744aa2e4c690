"""Run by a user who is not root."""

import os
from pathlib import Path

import pytest


def test_a_read_only_landing_folder_gives_one_copy(guest_site):
    site = guest_site
    site.land("a.csv", b"x")
    site.landing.chmod(0o555)
    for date in ("2024-01-15", "2024-01-16", "2024-01-17"):
        result = site.once(date=date)
        assert result.code == 1
        assert "the source could not be removed" in result.events("failed")[0]["reason"]
    site.landing.chmod(0o777)
    assert site.once(date="2024-01-18").code == 0
    assert (site.files("raw"), site.files("landing")) == ({"date=2024-01-15/a_20240115.csv": b"x"}, {})


def test_a_source_is_not_removed_on_the_ledgers_word(guest_site):
    site = guest_site
    site.land("a.csv", b"x")
    site.landing.chmod(0o555)
    site.once()
    (site.raw / "date=2024-01-15/a_20240115.csv").unlink()
    site.landing.chmod(0o777)
    assert site.once().counts == {"delivered": 1}
    assert list(site.files("raw").values()) == [b"x"]


def test_an_unreadable_file_or_folder_fails_alone(guest_site):
    site = guest_site
    site.land("good.csv")
    locked = [site.land("locked.csv"), site.land("shut/a.csv").parent]
    for path in locked:
        path.chmod(0)
    result = site.once()
    for path in locked:
        path.chmod(0o700)
    assert (result.code, result.counts) == (1, {"delivered": 1, "failed": 2})
    assert all("Permission denied" in event["reason"] for event in result.events("failed"))
    assert list(site.files("landing")) == ["locked.csv", "shut/a.csv"]


def test_a_destination_that_cannot_be_written_leaves_the_sources(guest_site):
    site = guest_site
    site.land("a.csv")
    site.raw.mkdir(0o555)
    result = site.once()
    assert result.code == 1
    assert "Permission denied" in result.events("failed")[0]["reason"]
    assert os.listdir(site.landing) == ["a.csv"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make another user's file")
def test_another_users_file_settles_for_longer_and_is_copied(guest_site):
    site = guest_site
    site.land("a.csv")
    process = site.start("once")
    assert any("s for 1 fresh file" in line and int(line.split()[2]) > 5 for line in process.stdout)
    process.terminate()
    assert "stopped before the end" in process.communicate()[1]
    assert site.once().counts == {"delivered": 1}
    assert (site.raw / "date=2024-01-15/a_20240115.csv").stat().st_uid != 0


@pytest.mark.skipif(os.geteuid() != 0, reason="the logger must be another user")
@pytest.mark.parametrize("resend", ["replaces", "adds"])
def test_another_users_quiet_logger_loses_no_line(guest_site, resend):
    site = guest_site
    site.feed(f'resend = "{resend}"')
    with (site.landing / "app.log").open("w", buffering=1) as logger:
        print(0, file=logger)
        assert (site.once().counts, site.once().counts) == ({"delivered": 1}, {})
        assert not site.run("status", "--json").events("stuck")
        print(*range(1, 1000), sep="\n", file=logger)
    assert site.once(date="2024-01-16").counts == {"delivered": 1}
    (latest,) = site.run("log", "--latest", "--date", "2024-01-15").out.split()
    assert len(Path(latest).read_text().split()) == 1000
    site.feed('linger = "1ms"')
    assert (site.once().counts, os.listdir(site.landing)) == ({}, [])


@pytest.mark.parametrize(
    ("folder", "setting"),
    [
        ("lost+found", ""),
        *(("shut", f'exclude = "{text}"') for text in ("shut", "shut/*", "shut/**")),
        ("shut", 'match = "in/*"'),
    ],
)
def test_a_folder_that_is_not_ours_may_be_unreadable(guest_site, folder, setting):
    guest_site.feed(setting)
    (guest_site.landing / folder).mkdir(0)
    assert guest_site.once().code == 0
    (guest_site.landing / folder).chmod(0o700)


def test_a_date_folder_that_cannot_be_written_is_named(guest_site):
    (folder := guest_site.raw / "date=2024-01-15").mkdir(0o555, parents=True)
    guest_site.raw.chmod(0o777)
    guest_site.land("a.csv")
    assert guest_site.once().events("failed")[0]["reason"] == f"cannot write to the folder {folder}: Permission denied"
