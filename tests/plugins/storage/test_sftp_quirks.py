"""SFTP servers that are not OpenSSH: files move with no setting, and `check` says what is different."""

import datetime as dt
import errno
import os
import random

import pytest

from stampsync.plugin import NotReady, new_hideout

pytestmark = pytest.mark.servers
FILES = {"a.csv": b"1", "b.csv": b"22", "c.bin": random.Random(0).randbytes((5 << 20) + 5)}
HIDEOUT = new_hideout(dt.date(2024, 1, 15))


@pytest.fixture
def root_on(place, imitated):
    return lambda server: place(server) if isinstance(server, str) else imitated(*server)


def send(landing):
    for name, data in FILES.items():
        landing.write(name, data)


def lines(result, role):
    return [(one["ok"], one.get("detail", "")) for one in result.events() if one["subject"].startswith(role)]


@pytest.mark.parametrize(
    "server",
    [
        "proftpd_one_channel",
        "proftpd_forbidding",
        ["RenameChangesTime"],
        ["OneWayFiles"],
        ["NoReadsOfAnUpload"],
        ["NoFolders"],
        ["NoFoldersSaysAbsent", "HidesDotNames"],
    ],
    ids=str,
)
def test_files_move_in_one_run(site, root_on, feed, server):
    landing, raw = root_on(server), root_on(server)
    send(landing)
    feed(landing, raw, 'layout = "{name}"')
    assert site.run("check").code == 0
    result = site.once()
    assert (result.code, result.counts, landing.files(), raw.files()) == (0, {"delivered": 3}, {}, FILES)


@pytest.mark.parametrize(
    "server", ["proftpd_hiding", "proftpd_forbidding", ["NoFolders"], ["NoFolders", "HidesDotNames"]], ids=str
)
def test_a_claim_that_a_kill_left_is_found_with_no_state_and_keeps_its_date(site, root_on, feed, open_store, server):
    (landing := root_on(server)).write("sub/a.csv", b"old")
    with (store := open_store(landing)).as_source() as source:
        source.claim(store.stat("sub/a.csv"), HIDEOUT)
    landing.write("sub/a.csv", b"newer")
    feed(landing, "raw")
    assert (site.once(date="2024-01-16").counts, landing.files()) == ({"delivered": 2}, {})
    assert {name.split("date=")[1][:10]: data for name, data in site.files("raw").items()} == {
        "2024-01-15": b"old",
        "2024-01-16": b"newer",
    }


def test_a_file_that_changes_as_it_is_renamed_goes_back(imitated, open_store):
    class Grows:
        def posix_rename(self, old, new):
            with open(old, "ab") as file:
                file.write(b"more")
            super().posix_rename(old, new)

    (landing := imitated(Grows)).write("a.csv", b"1")
    with (store := open_store(landing)).as_source() as source, pytest.raises(NotReady):
        source.claim(store.stat("a.csv"), HIDEOUT)
    assert landing.files() == {"a.csv": b"1more"}


def test_a_file_of_the_same_size_that_came_after_the_listing_is_not_claimed(place, open_store):
    (landing := place("before_a_bucket")).write("a.csv", b"old")
    listed = (store := open_store(landing)).stat("a.csv")
    os.utime(landing.server.folder(landing.url) / "a.csv", (1, 1))
    with store.as_source() as source, pytest.raises(NotReady):
        source.claim(listed, HIDEOUT)


@pytest.mark.parametrize("error", ["SFTPPermissionDenied", "SFTPNoSuchFile"])
@pytest.mark.parametrize("requests", [["remove"], ["rename", "posix_rename"]], ids=str)
def test_a_source_that_cannot_be_cleared_fails_and_check_says_so(site, imitated, imitations, feed, requests, error):
    import asyncssh

    landing = imitated(imitations.refusing(*requests, error=getattr(asyncssh, error)))
    landing.write("a.csv", b"1")
    feed(landing, "raw")
    assert lines(site.run("check", "--json"), "source")[-1][0] is False
    assert [site.once().code for _ in range(2)] == [1, 1]
    assert (list(site.files("raw").values()), b"1" in landing.files().values()) == ([b"1"], True)
    feed(landing, "raw", "keep_source = true")
    assert site.run("check").code == 0


def test_check_on_an_account_that_can_only_download(site, place, feed, servers, tmp_path_factory):
    with servers.OpenSsh(tmp_path_factory.mktemp("sshd"), refusing="mkdir,remove,rename,posix-rename") as server:
        feed(landing := place(server), "raw")
        ((ok, detail),) = lines(site.run("check", "--json"), "source")
        assert (ok, "never cleared" in detail, landing.files()) == (False, True, {})


def test_check_names_each_promise_and_what_is_on_trust(site, place, imitated, imitations, feed):
    landing, raw = place("openssh"), imitated("OneWayFiles", imitations.refusing("fsync"))
    feed(landing, raw)
    ((ok, detail),) = lines(site.run("check", "--json"), "destination")
    assert (ok, "trust_server" in detail) == (False, True)
    raw.options["trust_server"] = True
    feed(landing, raw)
    result = site.run("check")
    assert (result.code, landing.files(), raw.files()) == (0, {}, {})
    for words in ("only what was delivered", "once it is closed", "on trust: the server cannot flush", "(promise 3)"):
        assert words in result.out
    send(landing)
    assert site.once().counts == {"delivered": 3}


def test_a_folder_that_cannot_be_made_is_named(site, imitated, feed):
    site.land("a.csv", b"1")
    feed("landing", raw := imitated("NoFolders"))
    assert "to make the folder" in site.once().events("failed")[0]["reason"]
    assert (site.files("landing"), raw.files()) == ({"a.csv": b"1"}, {})


def test_what_a_kill_left_beside_the_files_goes_before_anything_is_published(imitated, open_store, deliver):
    (raw := imitated("NoFolders")).write(".stampsync-0123abcd-left.part")
    deliver(open_store(raw), "a.csv", b"1")
    assert raw.files() == {"a.csv": b"1"}


def test_a_destination_that_removes_nothing_goes_on(site, imitated, imitations, feed):
    feed("landing", raw := imitated(imitations.refusing("remove")))
    for name in "abc":
        site.land(f"{name}.csv")
        assert site.once().counts == {"delivered": 1}
    assert len([name for name in raw.files() if name.endswith(".part")]) == 2


@pytest.mark.parametrize("code", [errno.EACCES, errno.ENOENT])
def test_a_folder_that_cannot_be_listed_fails_alone(site, imitated, imitations, feed, code):
    landing = imitated(imitations.unlistable("locked", code))
    for path in ("a.csv", "locked/b.csv", "open/c.csv"):
        landing.write(path)
    feed(landing, "raw")
    result = site.once()
    assert (result.code, result.counts) == (1, {"delivered": 2, "failed": 1})
    assert result.events("failed")[0]["source"].endswith("/locked")
