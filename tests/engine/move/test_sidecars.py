"""Markers and checksum files, under `watch` and `once`."""

import hashlib
import itertools
import subprocess
import time

import pytest

import stampsync
from stampsync.engine.move.sidecars import Sidecars
from stampsync.local import LocalStore

DATA = b"id,name\n1,one\n"
HEX = hashlib.sha256(DATA).hexdigest()
MARKER, SUMS = 'marker = "{name}.done"\n', 'checksum_file = "{name}.sha256"\n'


@pytest.fixture
def once(site):
    """Run in this process, and give each event's name and reason."""

    def run(date="2024-01-15", **options):
        events = list(stampsync.once(config=site.home / "stampsync.toml", date=date, settle=0, **options))
        time.sleep(0.01)  # Change times are only as fine as the kernel's tick.
        return [": ".join(filter(None, (event.event, event.reason))) for event in events[:-1]]

    return run


@pytest.mark.parametrize("order", list(itertools.permutations(["", ".done", ".sha256"])), ids="|".join)
def test_data_marker_and_checksum_file_in_any_order(site, serve, order):
    site.feed(f"settle = 0\n{MARKER}{SUMS}")
    watcher = serve()
    for ending in order:
        watcher.rescan()
        assert len(site.files("landing")) == order.index(ending)
        site.land(f"a.b.csv.gz{ending}", {"": DATA, ".done": "", ".sha256": f"{HEX}  a.b.csv.gz\n"}[ending])
    site.wait_for(lambda: not any(site.landing.iterdir()), 10)
    assert len(watcher.events("delivered")) == 1
    assert site.files("raw") == {"date=2024-01-15/a.b_20240115.csv.gz": DATA}


def test_an_upload_that_is_cut_short_is_rejected_once_it_has_settled(site, serve):
    site.feed(f'settle = "0.3s"\n{SUMS}')
    watcher = serve()
    site.land("a.csv.sha256", HEX)
    written = site.land("a.csv", DATA[:5]).stat().st_ctime
    assert HEX in watcher.wait("rejected")[0].reason
    assert time.time() - written >= 0.3
    watcher.rescan()
    assert (len(watcher.heard), site.files("raw")) == (1, {})
    site.land("a.csv", DATA)
    site.wait_for(lambda: not any(site.landing.iterdir()), 10)
    assert list(site.files("raw").values()) == [DATA]


def test_a_checksum_file_is_not_read_while_a_writer_that_leases_cannot_see_has_it(site, serve, no_leases):
    site.feed(f'settle = "0.1s"\n{SUMS}on_reject = "quarantine"')
    watcher = serve()
    with open(site.landing / "a.csv.sha256", "wb", buffering=0) as file:
        file.write(HEX[:9].encode())
        site.land("a.csv", DATA)
        assert "open for writing" in site.wait_for(lambda: watcher.heard)[0].reason
        file.write(HEX[9:].encode())
    watcher.wait("delivered")


def test_yesterdays_marker_does_not_release_todays_file(site, serve, backdate):
    site.feed(f"settle = 0\n{MARKER}")
    backdate(marker := site.land("a.csv.done", ""), hours=24)
    watcher = serve()
    site.land("a.csv")
    assert "stale" in watcher.wait("waiting")[0].reason
    assert not site.files("raw")
    marker.touch()
    watcher.wait("delivered")


@pytest.mark.parametrize("marker", ["_SUCCESS", ".ready"])
def test_a_folders_marker_under_watch(site, serve, marker):
    site.feed(f'settle = 0\nmarker = "{marker}"')
    (site.landing / "here").mkdir()
    watcher = serve()
    site.land("here/a.csv")
    watcher.wait("waiting")
    site.land(f"here/{marker}", "")
    watcher.wait("delivered")
    (outside := site.home / "outside/deep").mkdir(parents=True)
    (outside / "b.csv").write_text("b")
    (outside / marker).touch()
    outside.parent.rename(site.landing / "moved")
    watcher.wait("delivered", 2)
    site.wait_for(lambda: not any(site.landing.rglob(marker)), 10)


def test_a_quick_sender_strands_no_file(site, serve):
    site.feed('settle = 0\nmarker = "_SUCCESS"')
    watcher = serve()
    for folder in range(30):
        for number in range(10):
            site.land(f"{folder}/{number}.csv")
            time.sleep(0.001)
        site.land(f"{folder}/_SUCCESS", "")
    watcher.wait("delivered", 300)
    watcher.rescan()
    assert not site.files("landing")


def test_a_folders_marker_releases_no_folder_beside_it(site, once):
    site.feed('marker = "_SUCCESS"')
    for path in ("one/a.csv", "one/b.csv", "two/c.csv", "one/_SUCCESS"):
        site.land(path)
    assert sorted(once()) == ["delivered", "delivered", "waiting: its marker _SUCCESS has not come"]
    assert list(site.files("landing")) == ["two/c.csv"]


def test_a_folders_marker_stays_for_a_file_that_is_left_but_releases_no_newer_one(site, once):
    site.feed('marker = "_SUCCESS"')
    for path in ("a_20240115.csv", "b_20240116.csv", "_SUCCESS"):
        site.land(path)
    assert once() == ["delivered"]
    site.land("c_20240116.csv")
    assert sorted(once("2024-01-16")) == ["delivered", "waiting: its marker _SUCCESS is stale: it was already used"]
    assert list(site.files("landing")) == ["c_20240116.csv"]


@pytest.mark.parametrize(("setting", "marker"), [("_SUCCESS", "_SUCCESS"), ("{stem}.fin", "a.fin")])
def test_a_shared_marker_stays_for_a_file_that_came_just_after_the_listing(site, once, monkeypatch, setting, marker):
    site.feed(f'marker = "{setting}"')
    site.land("a.csv")
    list_folder = LocalStore.list

    def list_and_then_land(store, folder):
        monkeypatch.setattr(LocalStore, "list", list_folder)
        yield from list_folder(store, folder)
        site.land("a.json")
        site.land(marker)

    monkeypatch.setattr(LocalStore, "list", list_and_then_land)
    assert (once(), once()) == (["delivered"], ["delivered"])
    assert not site.files("landing")


def test_files_that_share_a_stem_share_a_marker_in_any_letter_case(site, once):
    site.feed('marker = "{stem}.fin"')
    for path in ("a.b.csv", "a.b.json", "A.B.FIN", "lonely.fin"):
        site.land(path)
    assert once(dry_run=True) == ["delivered", "delivered"]
    assert len(site.files("landing")) == 4
    assert once() == ["delivered", "delivered"]
    assert list(site.files("landing")) == ["lonely.fin"]


def test_a_folders_checksum_file_from_the_real_tool(site, once):
    site.feed('checksum_file = "SHA256SUMS"')
    names = ["a.csv", "A.csv", "new\nline.csv", "back\\slash.csv", "caf\udce9.csv", "cut.csv"]
    for name in names:
        site.land(name, ascii(name))
    site.land("SHA256SUMS", subprocess.check_output(["sha256sum", *names], cwd=site.landing))
    site.land("cut.csv", "c")
    site.land("unlisted.csv")
    outcomes = sorted(once())
    assert outcomes[:5] == ["delivered"] * 5
    assert outcomes[5] == "rejected: its checksum file holds no sha256 sum for its name"
    assert outcomes[6].startswith("rejected: its checksum is")
    assert list(site.files("landing")) == ["SHA256SUMS", "cut.csv", "unlisted.csv"]


@pytest.mark.parametrize("tool", ["md5", "sha1", "sha256", "sha512"])
@pytest.mark.parametrize("form", ["--text", "--binary", "--tag"])
def test_each_algorithm_and_form(site, once, tool, form):
    site.feed(f'checksum_file = "{{name}}.{tool}"')
    site.land(f"a.csv.{tool}", subprocess.check_output([f"{tool}sum", form, site.land("a.csv")]))
    assert once() == ["delivered"]
    assert not site.files("landing")


def test_a_file_that_fails_its_checksum_can_be_quarantined(site, once):
    site.feed(f'{SUMS}on_reject = "quarantine"')
    site.land("a.csv", "short")
    site.land("a.csv.sha256", HEX)
    (outcome,) = once()
    assert HEX in outcome
    assert (site.files("landing"), list(site.files("quarantine").values())) == ({}, [b"short"])


def test_a_kept_marker_releases_only_one_version(site, once):
    site.feed(f"{MARKER}keep_source = true")
    file, marker = site.land("a.csv", "one"), site.land("a.csv.done", "")
    assert (once(), once()) == (["delivered"], ["unchanged"])
    file.chmod(0o600)
    assert once() == ["unchanged"]
    site.land("a.csv", "two")
    assert once() == ["waiting: its marker a.csv.done is stale: it was already used"]
    marker.touch()
    assert once() == ["delivered"]
    assert list(site.files("landing")) == ["a.csv", "a.csv.done"]


@pytest.mark.parametrize("resent", [False, True])
def test_a_kill_between_a_files_removal_and_its_markers(site, once, resent):
    site.feed(MARKER)
    site.land("a.csv", "one")
    site.land("a.csv.done", "")
    (site.home / "sitecustomize.py").write_text(
        f"import os\nfrom {Sidecars.__module__} import Sidecars\n"
        f"Sidecars.{Sidecars.remove_spent.__name__} = lambda *_: os.kill(os.getpid(), 9)"
    )
    site.env["PYTHONPATH"] = str(site.home)
    assert (site.once().code, list(site.files("landing"))) == (-9, ["a.csv.done"])
    if resent:
        site.land("a.csv", "half of the next")
    assert once() == ["waiting: its marker a.csv.done is stale: it was already used"] * resent
    assert list(site.files("landing")) == ["a.csv"] * resent
    assert list(site.files("raw").values()) == [b"one"]
