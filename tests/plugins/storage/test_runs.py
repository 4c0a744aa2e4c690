"""The real command, against real servers."""

import itertools
import json
import os
import random
import subprocess
import sys

import pytest

pytestmark = pytest.mark.servers
LARGE = random.Random(0).randbytes(18 << 20)
SOURCES = ["azurite", "moto", "openssh"]
DESTINATIONS = ["azurite", "minio", "openssh"]
DAY = "date=2024-01-15"
ROSTER = 'match = "{store}.csv"\nexpect = { store = ["a", "b"] }'


def archived(files):
    return {f"{DAY}/{name.replace('.', '_20240115.')}": data for name, data in files.items()}


def assert_failed_cleanly(result, servers):
    assert result.code == 1
    assert result.events("failed")
    assert not result.events("missing", "delivered")
    for secret in (servers.SECRET, servers.AZURE_KEY, "wrong-secret", "d3Jvbmctc2VjcmV0"):
        assert secret not in result.out + result.err


def test_ten_stores_from_a_landing_container_to_a_raw_one(site, azurite):
    landing, raw = azurite.client.create_container("landing"), azurite.client.create_container("raw")
    stores = [f"ST{number:03}" for number in range(1, 11)]
    site.env |= {"AZURE_STORAGE_CONNECTION_STRING": azurite.options()["connection_string"]}
    site.config(f"""
        [[feed]]
        name = "sales"
        source = "az://landing/store_sales"
        destination = "abfss://raw@lake.dfs.core.windows.net/sales"
        destination_options = {{ connection_string = "${{AZURE_STORAGE_CONNECTION_STRING}}" }}
        match = "date={{date}}/store_{{store}}_sales_{{date:%Y%m%d}}.csv"
        expect = {{ store = {json.dumps(stores)} }}
    """)
    names = [f"{DAY}/store_{store}_sales_20240115.csv" for store in stores]
    for arriving, missing in ((names[:5], stores[5:]), (names[5:], [])):
        for name in arriving:
            landing.upload_blob(f"store_sales/{name}", name)
        result = site.once()
        assert (result.code, result.counts["delivered"]) == (0, 5)
        assert [event["fields"]["store"] for event in result.events("missing")] == missing
        assert list(landing.list_blob_names()) == []
    assert {name: raw.download_blob(name).readall() for name in raw.list_blob_names()} == {
        f"sales/{name}": name.encode() for name in names
    }
    assert site.run("verify").code == 0


def test_s3_credentials_and_endpoint_come_from_the_environment(site, place):
    raw = place("minio")
    site.env |= {f"AWS_{name.upper()}": value for name, value in raw.options.items()}
    site.land("a.csv", b"1")
    assert site.once("landing", raw.url).counts == {"delivered": 1}
    assert raw.files() == archived({"a.csv": b"1"})
    (folder,) = json.loads(site.run("inspect", "--json", raw.url).out)["children"]
    assert (folder["name"], folder["type"]) == (DAY, "folder")
    assert json.loads(site.run("inspect", "--json", f"{raw.url}/none").out)["exists"] is False


@pytest.mark.parametrize(("source", "destination"), list(itertools.product(SOURCES, DESTINATIONS)))
def test_every_pairing_delivers_and_knows_duplicates_and_versions(site, place, feed, source, destination):
    landing, raw = place(source), place(destination)
    feed(landing, raw)
    files = {"small.csv": b"1", "large.bin": LARGE}
    for tail, outcome in ((b"", "delivered"), (b"", "duplicate"), (b"2", "delivered")):
        for name, data in files.items():
            landing.write(name, data + tail)
        result = site.once()
        assert (result.code, result.counts, landing.files()) == (0, {outcome: 2}, {})
    second = {name.replace(".", "_v2."): data + b"2" for name, data in archived(files).items()}
    assert raw.files() == archived(files) | second


def test_a_large_version_follows_a_first_one_that_was_deleted(site, place, feed):
    raw = place("minio")
    feed("landing", raw)
    for tail in (b"1", b"2", b"3"):
        site.land("a.bin", LARGE + tail)
        assert site.once().counts == {"delivered": 1}
        if tail == b"2":
            raw.server.client.delete_object(Bucket=raw.url.split("/")[2], Key=f"root/{DAY}/a_20240115.bin")
    assert {name[-6:]: data[-1:] for name, data in raw.files().items()} == {"v2.bin": b"2", "v3.bin": b"3"}


def test_check_tries_a_write(site, place, feed, servers, azurite):
    from azure.storage.blob import generate_container_sas

    raw = place(azurite)
    for rights, code in (("rl", 1), ("rwdl", 0)):
        token = generate_container_sas(
            "lake", raw.url.split("/")[2], servers.AZURE_KEY, permission=rights, expiry="2999-01-01T00:00:00Z"
        )
        raw.options = {"endpoint_url": f"{azurite.endpoint()}/lake", "sas_token": token}
        feed("landing", raw)
        assert (site.run("check").code, raw.files()) == (code, {})


@pytest.mark.parametrize("server", DESTINATIONS)
def test_a_file_larger_than_the_memory_bound_moves_within_it(site, place, feed, server):
    os.truncate(site.land("a.bin"), 300 << 20)
    remote = place(server, trust_server=server == "minio")
    # A child of pytest would inherit its peak, so a small process stands between.
    peak = "import os, subprocess, sys; subprocess.Popen(sys.argv[1:]); print(os.wait3(0)[2].ru_maxrss)"
    for ends in (("landing", remote), (remote, "raw")):
        feed(*ends)
        result = site.once(under=[sys.executable, "-c", peak])
        assert int(result.out.splitlines()[-1]) * 1024 < 200e6
    (moved,) = site.raw.rglob("*.bin")
    assert moved.stat().st_size == 300 << 20
    moved.unlink()


def test_minio_keeps_its_source_until_it_is_trusted(site, place, feed):
    landing = place("minio")
    landing.write("a.csv", b"1")
    feed(landing, "raw")
    for _ in range(2):
        result = site.once()
        assert result.code == 1
        assert "ignores conditional deletes" in result.events("failed")[0]["reason"]
        assert landing.files() == {"a.csv": b"1"}
    landing.options["trust_server"] = True
    feed(landing, "raw")
    assert site.once().code == 0
    assert (landing.files(), site.files("raw")) == ({}, archived({"a.csv": b"1"}))


def test_odd_keys_are_rejected_and_the_rest_moves(site, place, feed):
    landing = place("moto")
    odd = {"a//b.csv": b"1", "full/": b"2", "../up.csv": b"3", "empty/": b""}
    for key, data in (odd | {"good.csv": b"4"}).items():
        landing.write(key, data)
    feed(landing, "raw")
    assert site.once().counts == {"delivered": 1, "rejected": 2}
    assert (landing.files(), site.files("raw")) == (odd, archived({"good.csv": b"4"}))


def test_one_container_under_two_names_loses_nothing(site, place, feed):
    landing = place("azurite")
    files = archived({"a.csv": b"1"})
    landing.write(*next(iter(files.items())))
    alias = f"abfss://{landing.url.split('/')[2]}@lake.dfs.core.windows.net/root"
    feed(landing, type(landing)(landing.server, alias, landing.options))
    assert site.run("once", "--settle", "0").code == 2
    assert landing.files() == files


def test_one_url_on_two_servers_is_two_places(site, place, feed, minio):
    landing, raw = place("moto"), place(minio)
    raw.url = landing.url
    minio.client.create_bucket(Bucket=raw.url.split("/")[2])
    landing.write("a.csv", b"1")
    feed(landing, raw)
    assert site.run("once", landing.url, "elsewhere").code == 2
    assert site.once(landing.url).counts == {"delivered": 1}
    assert (landing.files(), raw.files()) == ({}, archived({"a.csv": b"1"}))
    assert site.run("verify").code == 0


def test_one_server_at_two_addresses_loses_nothing(site, relayed, feed):
    landing, _ = relayed("moto")
    files = archived({"a.csv": b"1"})
    landing.write(*next(iter(files.items())))
    feed(landing, landing)
    assert site.run("once", "--settle", "0").code == 2
    feed(landing, landing.through(landing.server.port))
    assert "its own copy" in site.once().events("failed")[0]["reason"]
    assert landing.files() == files


def test_fresh_files_are_looked_at_again_in_one_listing(site, relayed, feed):
    (landing, relay), sent = relayed("moto"), []
    for number in range(8):
        landing.write(f"{number}.csv")
    feed(landing, "raw")
    relay.upward = lambda piece, _: sent.append(piece) or piece
    assert site.once("--settle", "5s").counts == {"delivered": 8}
    assert b"".join(sent).count(b"list-type=2") == 2
    assert not any(piece.startswith(b"HEAD ") for piece in sent)


def test_files_claimed_ahead_go_back_when_the_destination_is_lost(site, place, relayed, feed):
    landing, (raw, relay) = place("openssh"), relayed("minio")
    files = {f"{number}.csv": b"%d" % number for number in range(20)}
    for name, data in files.items():
        landing.write(name, data)
    feed(landing, raw.impatient())

    def refuse_writes(piece, _):
        if piece.startswith(b"PUT "):
            raise ConnectionError
        return piece

    relay.upward = refuse_writes
    assert (site.once().code, landing.files(), raw.files()) == (1, files, {})


@pytest.mark.parametrize("server", SOURCES)
def test_markers_go_after_their_files(site, place, feed, server):
    landing = place(server)
    for name, data in {"a.csv": b"1", "a.csv.done": b"", "b.csv": b"2"}.items():
        landing.write(name, data)
    feed(landing, "raw", 'marker = "{name}.done"')
    assert site.once().counts == {"delivered": 1, "waiting": 1}
    assert landing.files() == {"b.csv": b"2"}


@pytest.mark.parametrize("server", SOURCES)
def test_watch_polls_a_remote_source(site, place, feed, server):
    landing = place(server)
    feed(landing, "raw")
    watcher = site.start("watch", "--settle", "0.5s", "--rescan", "0.3s", stdout=subprocess.DEVNULL)
    for count, name in enumerate(["a_20240115.csv", "b_20240115.csv"], 1):
        landing.write(name, b"1")
        site.wait_for(lambda count=count: len(list(site.raw.glob("*/*.csv"))) == count)
    watcher.terminate()
    assert (watcher.wait(60), landing.files()) == (0, {})


@pytest.mark.parametrize("server", SOURCES)
def test_two_machines_on_one_source_deliver_each_file_once(site, place, relayed, feed, server):
    (landing, _), raw = relayed(server), place("minio")
    files = {f"{number}.csv": b"%d" % number for number in range(60)}
    for name, data in files.items():
        landing.write(name, data)
    runs = []
    for machine, route in enumerate([landing, landing.through(landing.server.port)]):
        feed(route, raw)
        (home := site.home / f"machine{machine}").mkdir()
        (site.home / "stampsync.toml").rename(home / "stampsync.toml")
        env = site.env | {"TMPDIR": str(home), "XDG_RUNTIME_DIR": str(home), "HOME": str(home)}
        runs.append(site.start("once", "--settle", "0", "--date", "2024-01-15", cwd=home, env=env))
    for run in runs:
        assert "Traceback" not in run.communicate(timeout=120)[1]
    feed(landing, raw)
    assert site.once().code == 0
    assert (landing.files(), raw.files()) == ({}, archived(files))


@pytest.mark.parametrize(
    ("role", "server"), [("source", name) for name in SOURCES] + [("destination", name) for name in DESTINATIONS]
)
class TestFaults:
    @pytest.fixture
    def ends(self, role, server, relayed, place):
        """The faulty end goes through a relay."""
        faulty, relay = relayed(server)
        sound = place("openssh")
        return (faulty.impatient(), sound, relay) if role == "source" else (sound, faulty.impatient(), relay)

    def test_a_cut_in_mid_transfer(self, site, feed, ends, servers):
        landing, raw, relay = ends
        landing.write("a.csv", LARGE)
        feed(landing, raw, ROSTER)
        relay.cut_after(10 << 20)
        assert_failed_cleanly(site.once(), servers)
        assert [data == LARGE for data in landing.files().values() if data] == [True]
        assert [name for name in raw.files() if not name.startswith(".")] == []
        relay.mend()
        assert site.once().counts == {"delivered": 1, "missing": 1}
        assert (landing.files(), raw.files()) == ({}, archived({"a.csv": LARGE}))

    def test_cuts_among_many_small_files(self, site, feed, ends):
        """Each run gets a little further than the last, and dates its files a day later."""
        landing, raw, relay = ends
        files = {f"{number}.csv": b"%d" % number for number in range(150)}
        for name, data in files.items():
            landing.write(name, data)
        feed(landing, raw)
        for day in itertools.count(1):
            relay.cut_after(int(8000 * 1.5**day))
            result = site.once(date=f"2024-01-{day:02}")
            shown = [data for name, data in raw.files().items() if not name.startswith(".")]
            assert {*landing.files().values(), *shown} >= {*files.values()}
            if not result.code:
                break
        assert day > 2
        assert (landing.files(), sorted(raw.files().values())) == ({}, sorted(files.values()))


@pytest.mark.parametrize("server", DESTINATIONS)
@pytest.mark.parametrize("role", ["source", "destination"])
@pytest.mark.parametrize("fault", ["credentials", "server"])
def test_wrong_credentials_or_no_server(site, place, feed, servers, server, role, fault):
    remote = place(server).impatient()
    remote.write("a.csv", b"1")
    site.land("a.csv", b"1")
    if fault == "credentials":
        remote.options |= remote.server.options(secret="wrong-secret")
    broken = remote if fault == "credentials" else remote.through(servers.free_port())
    feed(*((broken, "raw") if role == "source" else ("landing", broken)), ROSTER)
    assert_failed_cleanly(site.once("-v"), servers)
    assert site.run("check").code == 1
    assert remote.files() == site.files("landing") == {"a.csv": b"1"}


@pytest.mark.parametrize("server", ["azurite", "minio"])
@pytest.mark.parametrize("role", ["source", "destination"])
def test_a_missing_bucket(site, place, feed, servers, server, role):
    remote = place(server)
    remote.url = remote.url.replace("://", "://no")
    site.land("a.csv", b"1")
    feed(*((remote, "raw") if role == "source" else ("landing", remote)), ROSTER)
    assert_failed_cleanly(result := site.once(), servers)
    assert "does not exist" in result.events("failed")[0]["reason"]
    assert site.files("landing") == {"a.csv": b"1"}
