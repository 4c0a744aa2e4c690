"""An SFTP server that removes a file once it is read."""

import datetime as dt
import errno
import gzip
import hashlib
import itertools
import os
import random
import stat
import sys
from types import SimpleNamespace

import pytest

from stampsync.plugin import StampsyncError, new_hideout

pytestmark = pytest.mark.servers
HIDEOUT = new_hideout(dt.date(2024, 1, 15))
FILES = {"a.csv": b"1", "b.csv": b"22", "c.bin": random.Random(0).randbytes(5 << 20)}
kinds = pytest.mark.parametrize(
    "quirks",
    [["RemovesOnClose"], ["RemovesOnClose", "OnlyDownloads"], ["RemovesOnOpen", "OnlyDownloads"]],
    ids="+".join,
)
KILLED_AT_A_CHANGE = """
import itertools, os, runpy, signal, sys

def count(event, arguments, changes=itertools.count(), limit=int(sys.argv[1])):
    is_change = event in ("os.rename", "os.remove") or (event == "open" and arguments[1] == "w")
    if is_change and "/stores/" in str(arguments[0]) and next(changes) == limit:
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(count)
del sys.argv[1:5]
runpy.run_module("stampsync", run_name="__main__")
"""


@pytest.fixture
def mailbox(imitated, feed):
    def make(quirks=("RemovesOnOpen", "OnlyDownloads"), files=FILES, settings=""):
        landing = imitated(*quirks)
        for name, data in files.items():
            landing.write(name, data)
        feed(landing, "raw", settings)
        return landing

    return make


def saved(site):
    return sorted(data for name, data in site.files(".stampsync/stores").items() if name.endswith(".data"))


def archived(site):
    return sorted(site.files("raw").values())


def block_the_archive(site):
    """A file has the name of the date's folder, so each delivery fails at its last step."""
    site.raw.mkdir(exist_ok=True)
    (blocker := site.raw / "date=2024-01-15").touch()
    return blocker


@kinds
def test_files_are_delivered_and_nothing_is_left(site, mailbox, quirks):
    landing = mailbox(quirks)
    result = site.once()
    assert (result.code, result.counts, archived(site)) == (0, {"delivered": 3}, sorted(FILES.values()))
    assert (landing.files(), saved(site), sorted(landing.server.reads)) == ({}, [], sorted(FILES))
    assert site.once().counts == {}
    assert "removes a file when it is read" in site.run("check").out


@kinds
def test_a_failing_destination_loses_nothing(site, mailbox, quirks):
    mailbox(quirks)
    blocker = block_the_archive(site)
    for _ in range(2):
        assert (site.once().code, saved(site)) == (1, sorted(FILES.values()))
    modes = {stat.S_IMODE(path.stat().st_mode) for path in (site.home / ".stampsync/stores").rglob("*")}
    assert modes == {0o700, 0o600}
    assert "3 saved files" in site.run("check").out
    blocker.unlink()
    assert (site.once(date="2024-01-20").counts, saved(site)) == ({"delivered": 3}, [])
    assert {name.partition("/")[0] for name in site.files("raw")} == {"date=2024-01-15"}


@kinds
def test_a_saved_file_goes_before_a_newer_one_that_looks_the_same(site, mailbox, quirks):
    landing, blocker = mailbox(quirks, {}), block_the_archive(site)
    for data, code in ((b"old", 1), (b"new", 0)):
        landing.write("a.csv", data)
        os.utime(landing.server.folder(landing.url) / "a.csv", (1_700_000_000,) * 2)
        assert site.once().code == code
        if code:
            blocker.unlink()
    assert list(site.files("raw").values()) == [b"old", b"new"]


@kinds
def test_a_rejected_file_is_kept_and_a_resend_is_taken(site, mailbox, quirks):
    sums = hashlib.sha256(b"right").hexdigest().encode()
    landing = mailbox(quirks, {"a.csv": b"wrong", "a.csv.sha256": sums}, 'checksum_file = "{name}.sha256"')
    for _ in range(2):
        assert (site.once().counts, landing.files()) == ({"rejected": 1}, {})
    assert b"wrong" in saved(site)
    landing.write("a.csv", b"right")
    os.utime(landing.server.folder(landing.url) / "a.csv", (1_700_000_000,) * 2)  # It may be the same second still.
    assert (site.once().counts, archived(site), saved(site)) == ({"delivered": 1}, [b"right"], [b"wrong"])
    assert site.once().counts == {}
    assert "1 saved file that a newer one replaced" in site.run("check").out


def test_a_dry_run_that_must_read_loses_nothing(site, mailbox):
    files = {"a.csv": b"1", "a.csv.md5": hashlib.md5(b"1").hexdigest().encode()}
    mailbox(files=files, settings='checksum_file = "{name}.md5"')
    assert site.once("--dry-run").counts == site.once().counts == {"delivered": 1}
    assert (archived(site), saved(site)) == ([b"1"], [])


def test_on_a_server_that_keeps_files_nothing_is_saved(site, mailbox):
    files = {"a.csv": b"1", "a.csv.md5": hashlib.md5(b"1").hexdigest().encode()}
    mailbox([], files, 'checksum_file = "{name}.md5"')
    assert site.once("--dry-run").counts == {"delivered": 1}
    assert not (site.home / ".stampsync").exists()
    assert (site.once().counts, site.files(".stampsync/stores")) == ({"delivered": 1}, {})


def test_a_kept_source_is_kept_on_this_machine(site, mailbox):
    landing = mailbox(settings="keep_source = true")
    assert [site.once().counts for _ in range(2)] == [{"delivered": 3}, {"unchanged": 3}]
    landing.write("a.csv", b"corrected")
    assert site.once().counts == {"delivered": 1, "unchanged": 2}


@pytest.mark.parametrize("quirks", [["RemovesOnClose"], ["RemovesOnClose", "OnlyDownloads"]], ids="+".join)
def test_a_kill_at_any_point_after_the_open_loses_nothing(site, mailbox, servers, feed, quirks):
    """Each run is killed one request later after its file is opened, and begins with no knowledge of the server."""
    landing = mailbox(quirks, {})
    relay, sent = servers.Relay(landing.server), []
    feed(landing.through(relay.port), "raw")
    for limit in itertools.count():
        for known in site.home.glob(".stampsync/stores/*/removes-*"):
            known.unlink()
        landing.write(f"{limit}.csv", data := b"%d" % limit)
        sent.append(data)
        requests, run = itertools.count(), site.start("once", "--settle", "0", "--date", "2024-01-15")

        def kill(piece, _, requests=requests, limit=limit, run=run):
            if f"{limit}.csv" in landing.server.reads and next(requests) >= limit:
                run.kill()
                raise ConnectionError
            return piece

        relay.upward = kill
        run.communicate(timeout=120)
        relay.mend()
        assert (site.once().code, archived(site), landing.files(), saved(site)) == (0, sorted(sent), {}, [])
        if run.returncode >= 0:
            break
    assert limit > 4
    relay.close()


@pytest.mark.parametrize("kills", [1, 2])
def test_kills_at_each_change_to_the_saved_files_leave_none_behind(site, mailbox, kills):
    """Each file has a run, or two in a row, killed one change later than the last file's."""
    landing, sent = mailbox((), {}), []
    for limit in itertools.count():
        landing.write(f"{limit}.csv", data := b"%d" % limit)
        sent.append(data)
        under = [sys.executable, "-c", KILLED_AT_A_CHANGE, str(limit)]
        codes = [site.once(under=under).code for _ in range(kills)]
        left = (site.once().code, archived(site), landing.files(), site.files(".stampsync/stores"))
        assert left == (0, sorted(sent), {}, {})
        if codes[0] == 0:
            break
    assert limit > 6


@pytest.mark.parametrize("by", ["a kill", "the server"])
def test_a_download_that_is_cut_off_and_used_up_fails_until_it_is_sent_again(site, mailbox, by):
    def cut(offset):
        if offset:
            if by == "a kill":
                run.kill()
            raise OSError(errno.EIO, "the disk has failed")

    landing = mailbox(files={"c.bin": FILES["c.bin"]})
    run = site.start("once", "--settle", "0", "--date", "2024-01-15")
    landing.server.before_read = cut
    run.communicate(timeout=120)
    for _ in range(2):
        (failed,) = site.once().events("failed")
        assert ("c.bin" in failed["source"], "ask its sender" in failed["reason"], archived(site)) == (True, True, [])
    landing.write("c.bin", b"again")
    assert site.once().counts["delivered"] == 1
    assert (site.once().code, archived(site), saved(site)) == (0, [b"again"], [])


def test_a_file_that_is_longer_than_its_listing_is_saved_whole(site, mailbox):
    class ListsTooLittle:
        async def scandir(self, path):
            async for name in super().scandir(path):
                name.attrs.size = 5
                yield name

        async def lstat(self, path):
            attrs = await self.convert_attrs(super().lstat(path))
            attrs.size = 5
            return attrs

    mailbox([ListsTooLittle, "RemovesOnOpen"], {"a.gz": (data := gzip.compress(FILES["c.bin"], 1))})
    assert [site.once().counts for _ in range(2)] == [{"waiting": 1}, {"delivered": 1}]
    assert archived(site) == [data]


@pytest.mark.parametrize("name", ["b.csv", "c.bin"])
def test_a_server_that_begins_to_remove_is_noticed(imitated, imitations, open_store, tmp_path, name):
    class RemovesSome(imitations.RemovesOnOpen):
        def open(self, path, *rest):
            return (super(imitations.RemovesOnOpen, self) if path.endswith(b"a.csv") else super()).open(path, *rest)

    store = open_store(landing := imitated(RemovesSome), tmp_path)
    for path in ("a.csv", name):
        landing.write(path, FILES[path])
        assert not store.removes_what_is_read
        assert b"".join(store.read(path)) == FILES[path]
    assert open_store(landing, tmp_path).removes_what_is_read


def test_a_file_that_is_removed_a_little_later_is_saved_when_its_delivery_fails(imitated, open_store, tmp_path):
    store = open_store(landing := imitated(), tmp_path)
    for name in "abc":
        landing.write(name, name.encode())
    with store.as_source() as source:
        claims = [claimed() for claimed in source.claim_all([(entry, HIDEOUT) for entry in store.list("")])]
        for file in landing.server.folder(landing.url).glob("*/*"):
            file.unlink()
        for claim in claims:
            source.release(claim)
    assert [b"".join(open_store(landing, tmp_path).read(claim.hidden_at)) for claim in claims] == [b"a", b"b", b"c"]


def test_a_file_that_goes_between_its_check_and_its_claim_is_not_passed_over(imitated, open_store, tmp_path):
    store = open_store(landing := imitated(), tmp_path)
    landing.write("a.csv", b"1")
    entry = store.stat("a.csv")
    assert list(store.read("a.csv")) == [b"1"]
    (landing.server.folder(landing.url) / "a.csv").unlink()
    with store.as_source() as source, pytest.raises(StampsyncError, match="ask its sender"):
        source.claim(entry, HIDEOUT)
    assert store.removes_what_is_read


def test_several_files_of_one_name_are_all_delivered(site, mailbox, imitations):
    class ShowsTheNext(imitations.RemovesOnOpen):
        def open(self, path, *rest):
            file = super().open(path, *rest)
            if waiting:
                landing.write("a.csv", waiting.pop())
            return file

    waiting = [b"22"]
    landing = mailbox([ShowsTheNext, "OnlyDownloads"], {"a.csv": b"1"})
    assert [site.once().counts for _ in range(2)] == [{"delivered": 1}] * 2
    assert archived(site) == [b"1", b"22"]


def test_without_room_to_save_it_a_file_is_not_read(imitated, open_store, tmp_path, monkeypatch):
    store = open_store(landing := imitated("RemovesOnOpen"), tmp_path)
    landing.write("a.csv", b"1")
    assert b"".join(store.read("a.csv")) == b"".join(store.read("a.csv")) == b"1"
    landing.write("b.csv", b"2")
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=0))
    with pytest.raises(StampsyncError, match="no room"):
        list(store.read("b.csv"))
    assert landing.files() == {"b.csv": b"2"}


def test_the_bytes_are_flushed_before_the_file_is_closed(imitated, open_store, tmp_path, monkeypatch):
    store, seen = open_store(landing := imitated("RemovesOnClose"), tmp_path), []
    landing.write("a.csv", b"precious")
    monkeypatch.setattr("os.fsync", lambda fd: seen.append((os.fstat(fd).st_size, len(landing.files()))))
    with store.as_source() as source:
        list(source.read_claimed(source.claim(store.stat("a.csv"), HIDEOUT)))
    assert (len(b"precious"), 2) in seen  # The hideout, and the file in it.
