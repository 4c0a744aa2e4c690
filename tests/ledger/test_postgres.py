"""Runs on several machines, which share a ledger on PostgreSQL and nothing else."""

import contextlib
import os
import selectors
import signal
import socket
import threading

import pytest

from stampsync.config import Choice, load_config
from stampsync.ledger import Ledger

pytestmark = pytest.mark.postgres_ledger
TABLES = ("runs", "routes", "files", "missing", "outbox", "notes")


class Network:
    """Carries connections to the server, until it is told to pass nothing on."""

    def __init__(self, url):
        self._server = ("127.0.0.1", int(url.rpartition(":")[2].partition("/")[0]))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{self._server[1]}/", f":{self._listener.getsockname()[1]}/")
        self.is_cut, self.cut_at, self.requests = False, None, 0
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=[self._listener.accept()[0]], daemon=True).start()

    def _carry(self, client):
        with client, socket.create_connection(self._server) as server, selectors.DefaultSelector() as waiting:
            for one, other in ((client, server), (server, client)):
                one.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                waiting.register(one, selectors.EVENT_READ, other)
            with contextlib.suppress(OSError):
                while waiting.get_map():
                    for key, _ in waiting.select():
                        data = key.fileobj.recv(1 << 20)
                        self.requests += key.fileobj is server
                        self.is_cut |= bool(self.cut_at and self.cut_at in data)
                        if not data and not self.is_cut:
                            return
                        if not data:
                            waiting.unregister(key.fileobj)
                        elif not self.is_cut:
                            key.data.sendall(data)


@pytest.fixture
def network(site):
    with contextlib.closing(Network(site.ledger)) as network:
        yield network


def test_a_machine_keeps_nothing_and_a_second_run_repeats_nothing(shop):
    shop.land("A_20240115.csv", 1)
    assert shop.site.once().counts["delivered"] == 1
    assert not (shop.home / ".stampsync").exists()
    assert not shop.site.once().events("step", "delivered")
    shop.holds(1)


def test_a_run_that_is_cut_off_removes_nothing_and_the_next_one_takes_over(site, network):
    site.feed('mode = "0640"', top='patience = "3s"')
    site.land("a.csv", b"one")
    network.cut_at = b"INSERT INTO files"
    result = site.once("--state", network.url)
    assert network.is_cut
    assert result.code == 1
    assert "the ledger postgresql://" in result.out + result.err
    assert list(site.files("landing").values()) == [b"one"]
    assert site.once().code == 0
    assert (list(site.files("raw").values()), site.files("landing")) == ([b"one"], {})
    assert site.sql("SELECT outcome FROM files") == [("delivered",)]


def test_runs_on_two_machines_take_turns_on_a_feed(site):
    """Each sees the source at a place of its own, so only the server can keep them apart."""
    site.feed(top='patience = "2s"')
    site.land("a.csv")
    site.once()
    site.land("b.csv", b"two")
    (site.home / "elsewhere").mkdir()
    source = load_config(Choice(site.home / "elsewhere", site.raw)).feeds[0].source
    with Ledger(site.ledger) as other, other.database.lock_source("sales", source, threading.Event(), print):
        result = site.once()
    assert result.code == 1
    assert f"process {os.getpid()} on " in result.out + result.err
    assert site.files("landing") == {"b.csv": b"two"}


def test_a_second_watcher_stands_by_and_takes_over(site):
    site.feed('settle = "0s"')
    site.land("a.csv", b"one")
    first = site.start("watch")
    site.wait_for(lambda: not site.files("landing"))
    second = site.start("watch")
    assert any("standing by" in line for line in second.stderr)
    first.kill()
    first.communicate()
    site.land("b.csv", b"two")
    site.wait_for(lambda: not site.files("landing"))
    second.send_signal(signal.SIGTERM)
    second.communicate()
    assert (second.returncode, sorted(site.files("raw").values())) == (0, [b"one", b"two"])


def test_a_watcher_connects_again(site):
    site.feed('settle = "0s"')
    site.land("a.csv", b"one")
    watcher = site.start("watch")
    site.wait_for(lambda: not site.files("landing"))
    others = "FROM pg_stat_activity WHERE datname = current_database() AND application_name LIKE 'stampsync%'"
    assert site.server.run(f"SELECT pg_terminate_backend(pid) {others}")
    site.land("b.csv", b"two")
    site.wait_for(lambda: not site.files("landing"))
    assert watcher.poll() is None
    assert site.sql("SELECT outcome FROM files") == [("delivered",)] * 2


def test_a_watcher_starts_a_new_ledger_when_its_schema_is_dropped(site):
    site.feed('settle = "0s"')
    site.land("a.csv", b"one")
    watcher = site.start("watch")
    site.wait_for(lambda: site.files("raw") and site.sql("SELECT 1 FROM files WHERE removed_time IS NOT NULL"))
    site.lose_ledger()
    site.land("b.csv", b"two")
    site.wait_for(lambda: not site.files("landing"))
    assert (watcher.poll(), sorted(site.files("raw").values())) == (None, [b"one", b"two"])


@pytest.mark.parametrize("spelling", ["test:hunter2@{}", "test@{}?password=hunter2", "test:hun@ter2@{}"])
@pytest.mark.parametrize("is_down", [False, True])
def test_the_password_is_neither_shown_nor_stored(site, network, spelling, is_down):
    url = "postgresql://" + spelling.format(network.url.partition("@")[2])
    if is_down:
        with contextlib.closing(Network(site.ledger)) as gone:
            url = "postgresql://" + spelling.format(gone.url.partition("@")[2])
    site.feed("expect = true")
    site.land("a.csv", b"one")
    site.land("empty.csv", b"")
    commands = [["once", "--settle", "0"], ["status"], ["status", "--html", "page.html"], ["log", "-v"], ["check"]]
    results = [site.run(*command, "--state", url) for command in (*commands, ["ledger", "copy", "backup"])]
    assert "ter2" not in str(results) + str(site.files(".")) + str([site.sql(f"SELECT * FROM {t}") for t in TABLES])
    assert ("a.csv" in site.files("landing")) == (is_down or "hun@" in url)
    assert not is_down or results[0].code in (1, 2)


def test_projects_share_a_database_by_schema(site):
    site.feed("keep_source = true")
    site.land("a.csv")
    assert site.once("--state", f"{site.ledger}?schema=one").counts["delivered"] == 1
    assert "there is no ledger" in site.run("log", "--state", f"{site.ledger}?schema=two").err
    assert "a.csv" in site.run("log", "--state", f"{site.ledger}?options=-csearch_path%3Done").out


def test_a_copy_there_and_back_beside_a_watcher_is_the_same_ledger(shop):
    site = shop.site
    for number, name in enumerate([b"A", b"caf\xe9", "é\U0010fe41%?'".encode()]):
        shop.land(f"{os.fsdecode(name)}_20240115.csv", number)
    site.once()
    watcher = site.start("watch")
    next(watcher.stdout)
    again = f"{site.ledger}?schema=again"
    assert site.run("ledger", "copy", "backup").code == 0
    assert site.run("ledger", "copy", again, "--state", "backup").code == 0
    logs = [site.run("log", "--json", "--state", state).out for state in (site.ledger, "backup", again)]
    assert logs == [logs[0]] * 3
    assert len(logs[0].splitlines()) == 3
    assert "holds history already" in site.run("ledger", "copy", again).err
    watcher.kill()
    watcher.communicate()
    shop.land("B_20240115.csv", 7)
    assert site.once("--state", again).counts["delivered"] == 1
    assert shop.table() == shop.merged() == [0, 1, 2, 7]


def test_round_trips_are_for_each_batch_and_not_for_each_file(site, network):
    site.feed()
    for number in range(3000):
        site.land(f"{number}.csv", f"{number}")
    assert site.once("--state", network.url).counts["delivered"] == 3000
    assert 0 < network.requests < 600
