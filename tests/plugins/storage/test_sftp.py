"""SFTP: host keys, ssh's own configuration, links, and servers that lack something."""

import datetime as dt
import os
import random
import subprocess
import time

import pytest

from stampsync.plugin import Entry, NotReady, Payload, StampsyncError, Unreachable, new_hideout

pytestmark = pytest.mark.servers
HIDEOUT = new_hideout(dt.date(2024, 1, 15))
HUGE = random.Random(0).randbytes(33 << 20)


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".ssh").mkdir()
    return tmp_path / ".ssh"


def test_a_changed_host_key_is_refused(place, open_store, openssh, home):
    (home / "other").write_text(f"*127.0.0.1* {(openssh.home / 'stranger_key.pub').read_text()}")
    with pytest.raises(Unreachable, match="host key is not in known_hosts, or has changed"):
        open_store(place(openssh), known_hosts=str(home / "other")).stat("")


@pytest.mark.parametrize("line", ["", "StrictHostKeyChecking no", "UserKnownHostsFile none"])
def test_no_ssh_config_turns_host_checking_off(place, open_store, openssh, home, line):
    (home / "config").write_text(line)
    with pytest.raises(Unreachable, match="host key"):
        open_store(place(openssh).url, key_file=openssh.options()["key_file"]).stat("")


def test_host_user_port_and_key_come_from_ssh_config(place, open_store, openssh, home):
    root = place(openssh)
    root.write("a.csv")
    (home / "known_hosts").write_text((openssh.home / "known_hosts").read_text())
    (home / "config").write_text(
        f"Host drop\n HostName 127.0.0.1\n Port {openssh.port}\n IdentityFile {openssh.home}/user_key\n"
    )
    assert open_store(f"sftp://drop{openssh.folder(root.url)}").stat("a.csv").kind == "file"


def test_the_key_comes_from_an_agent(place, open_store, openssh, servers, home, monkeypatch, site):
    monkeypatch.setenv("SSH_AUTH_SOCK", str(socket := home / "agent"))
    site.processes.append(subprocess.Popen([servers.program("ssh-agent"), "-D", "-a", socket], stdout=subprocess.PIPE))
    site.wait_for(socket.exists)
    subprocess.run([servers.program("ssh-add"), "-q", openssh.home / "user_key"], check=True)
    assert open_store(place(openssh).url, known_hosts=openssh.options()["known_hosts"]).stat("").kind == "folder"


def test_a_missing_key_file_is_named(place, open_store, home):
    with pytest.raises(Unreachable, match="no-such-key"):
        open_store(place("openssh"), key_file=str(home / "no-such-key")).stat("")


def test_mode_and_time_are_kept(place, open_store, openssh, deliver):
    root = place(openssh)
    deliver(open_store(root), "a.csv", b"1")
    kept = (openssh.folder(root.url) / "a.csv").stat()
    assert (kept.st_mode & 0o7777, kept.st_mtime) == (0o664, 1_700_000_000)


def test_links_and_fifos_are_not_files(place, open_store, openssh):
    root = place(openssh)
    (openssh.folder(root.url) / "link").symlink_to(openssh.home / "known_hosts")
    os.mkfifo(openssh.folder(root.url) / "fifo")
    store = open_store(root)
    assert {entry.path: entry.kind for entry in store.list("")} == {"link": "link", "fifo": "other"}
    with pytest.raises(StampsyncError, match="not a regular file"):
        list(store.read("fifo"))


def test_a_folder_swapped_for_a_link_is_not_followed(place, open_store, openssh, tmp_path):
    root = place(openssh)
    root.write("sub/a.csv")
    store = open_store(root)
    entry = store.stat("sub/a.csv")
    (openssh.folder(root.url) / "sub").rename(tmp_path / "outside")
    (openssh.folder(root.url) / "sub").symlink_to(tmp_path / "outside")
    with store.as_source() as source, pytest.raises(NotReady, match="link"):
        source.claim(entry, HIDEOUT)
    assert os.listdir(tmp_path / "outside") == ["a.csv"]


def test_a_claimed_file_that_its_writer_extends_is_not_removed(place, open_store, openssh):
    root = place(openssh)
    store = open_store(root)
    with (openssh.folder(root.url) / "a.csv").open("wb", buffering=0) as writer, store.as_source() as source:
        writer.write(b"first")
        claim = source.claim(store.stat("a.csv"), HIDEOUT)
        writer.write(b" second")
        with pytest.raises(NotReady):
            source.remove(claim)
        source.release(claim)
    assert root.files() == {"a.csv": b"first second"}


def test_a_server_that_allows_one_session_is_shared(place, open_store, deliver, servers, tmp_path):
    with servers.OpenSsh(tmp_path, sessions=1) as server:
        store = open_store(root := place(server))
        for name in "abc":
            deliver(store, name, b"1")
        assert root.files() == dict.fromkeys("abc", b"1")


def test_a_server_that_forbids_the_claim_keeps_the_source_unless_trusted(place, open_store, servers, tmp_path):
    with servers.OpenSsh(tmp_path, refusing="rename,posix-rename") as server:
        root = place(server)
        root.write("a.csv", b"1")
        entry = open_store(root).stat("a.csv")
        with open_store(root).as_source() as source, pytest.raises(StampsyncError, match="be renamed"):
            source.remove(source.claim(entry, HIDEOUT))
        assert root.files() == {"a.csv": b"1"}
        with open_store(root, trust_server=True).as_source() as source:
            source.remove(source.claim(entry, HIDEOUT))
        assert root.files() == {}


def test_a_server_that_cannot_flush_gets_nothing_unless_trusted(place, open_store, deliver, servers, tmp_path):
    with servers.OpenSsh(tmp_path, refusing="fsync") as server:
        root = place(server)
        with pytest.raises(StampsyncError, match="cannot flush"):
            deliver(open_store(root), "a.csv", b"1")
        assert root.files() == {}
        deliver(open_store(root, trust_server=True), "a.csv", b"1")
        assert root.files() == {"a.csv": b"1"}


@pytest.mark.parametrize("size", [1, 5 << 20], ids=["small", "large"])
def test_a_refused_write_is_named_and_leaves_nothing(place, open_store, deliver, servers, tmp_path, size):
    with servers.OpenSsh(tmp_path, refusing="write") as server:
        with pytest.raises(StampsyncError, match="when asked to write"):
            deliver(open_store(root := place(server)), "a.csv", bytes(size))
        assert root.files() == {}


@pytest.mark.parametrize(
    ("shell", "allowed", "read_back"), [(True, True, False), (True, False, True), (False, True, True)]
)
def test_a_huge_copy_is_read_back_unless_the_server_checks_it(
    relayed, open_store, deliver, servers, tmp_path, shell, allowed, read_back
):
    with servers.OpenSsh(tmp_path, shell=shell) as server:
        (root, relay), sizes = relayed(server, run_commands=allowed), []
        root.url += "/it's $(touch odd) `a`"
        relay.downward = lambda data, _: sizes.append(len(data)) or data
        deliver(open_store(root), "a.bin", HUGE)
        assert root.files() == {"a.bin": HUGE}
        assert sum(sizes) // len(HUGE) == read_back


def test_damage_that_the_servers_checksum_finds_is_never_shown(place, open_store, openssh):
    root = place(openssh)

    def rotting():
        yield from Payload([HUGE], len(HUGE), "blake3").blocks(1 << 20)
        (staged,) = openssh.folder(root.url).glob(".*/*")
        with staged.open("r+b") as file:
            file.write(b"rot")

    with open_store(root).as_destination("0123abcd", 1) as destination, pytest.raises(StampsyncError, match="differs"):
        destination.stage("a.bin", Payload(rotting(), len(HUGE), "blake3"))
    assert root.files() == {}


def test_a_checksum_command_that_fails_late_means_reading_back(relayed, open_store, deliver, monkeypatch):
    (root, relay), sizes, answers = relayed("openssh"), [], iter([True, False])
    monkeypatch.setattr("stampsync_sftp.shell.ServerChecksum.agrees", lambda *_: next(answers))
    relay.downward = lambda data, _: sizes.append(len(data)) or data
    deliver(open_store(root), "a.bin", HUGE)
    assert (root.files(), sum(sizes) // len(HUGE)) == ({"a.bin": HUGE}, 1)


@pytest.mark.parametrize("listed", [0, 10, 4 << 20, 5 << 20])
def test_a_file_longer_than_the_server_says_is_not_cut_short(place, open_store, monkeypatch, listed):
    root = place("openssh")
    root.write("a.bin", HUGE[: 6 << 20])
    monkeypatch.setattr("stampsync_sftp.downloads.entry_of", lambda path, _: Entry(path, "file", listed))
    store = open_store(root)
    with store.as_source() as source, pytest.raises(NotReady, match="was listed with"):
        Payload(source.read_claimed(next(source.claim_all([(store.stat("a.bin"), None)]))()), listed, "md5").drain()


def test_a_slow_line_is_not_a_silent_one(relayed, open_store):
    root, relay = relayed("openssh", timeout="2s")
    for number in range(40):
        root.write(f"{number}.bin", HUGE[:100_000])
    store = open_store(root)
    wanted = [(entry, None) for entry in store.list("")]
    relay.downward = lambda data, _: time.sleep(len(data) / 1e6) or data
    with store.as_source() as source:
        assert {b"".join(source.read_claimed(one())) for one in source.claim_all(wanted)} == {HUGE[:100_000]}


@pytest.mark.parametrize("size", [1, 5 << 17], ids=["small", "large"])
@pytest.mark.parametrize("quirks", [[], ["OneWayFiles"]], ids=["two-way", "one-way"])
@pytest.mark.parametrize(("fault", "message"), [("rename", "rename overwrites"), ("write", "read back, differs")])
def test_a_faulty_server_gets_nothing(imitated, open_store, deliver, fault, message, quirks, size):
    from asyncssh import SFTPServer

    faults = {
        "rename": SFTPServer.posix_rename,
        "write": lambda self, file, offset, data: SFTPServer.write(self, file, offset, data.upper()),
    }
    root = imitated(*quirks, type("Faulty", (), {fault: faults[fault]}))
    with pytest.raises(StampsyncError, match=message):
        deliver(open_store(root), "a.csv", b"precious" * size)
    assert root.files() == {}
