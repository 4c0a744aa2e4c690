"""Prometheus metrics, in a text file and on a port."""

import socket
import time
from pathlib import Path
from urllib import request

from prometheus_client.parser import text_string_to_metric_families


def values(text):
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    assert all(sample.labels == {"feed": "sales"} for sample in samples)
    return {sample.name.removeprefix("stampsync_"): sample.value for sample in samples}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_the_text_file_counts_on_from_run_to_run(site):
    site.feed('match = "{store}.csv"\nexpect = { store = ["A", "B", "C"] }')
    began = time.time()
    site.land("C.csv", "")
    for name in "AB":
        site.land(f"{name}.csv", "12345")
        site.once("--metrics-file", "m.prom", date=None)
    found = values((site.home / "m.prom").read_text())
    assert began < found.pop("last_delivery_timestamp_seconds") <= found.pop("last_pass_timestamp_seconds")
    assert found == {
        "unusual_total": 0,
        "files_total": 2,
        "bytes_total": 10,
        "failures_total": 0,
        "rejections_total": 2,
        "missing_files": 1,
    }


def test_a_failed_pass_does_not_count_as_the_last_pass(site):
    site.feed()
    (file := site.home / "m.prom").write_bytes(b"\xff not metrics")
    site.once("--metrics-file", file)
    before = values(file.read_text())
    site.landing.rmdir()
    site.once("--metrics-file", file)
    assert values(file.read_text()) == before | {"failures_total": 1}


def test_the_port_is_on_loopback_and_knows_the_last_delivery_after_a_restart(site, watch):
    site.feed()
    site.land("a.csv")
    began = time.time()
    site.once()
    watcher = watch("--metrics-port", port := free_port(), "--metrics-file", "m.prom")
    direct = request.build_opener(request.ProxyHandler({}))

    def scrape():
        with direct.open(f"http://127.0.0.1:{port}/metrics") as reply:
            return values(reply.read().decode())

    assert site.wait_for(lambda: scrape().get("last_delivery_timestamp_seconds"), 10) > began
    assert f"0100007F:{port:04X} 00000000:0000 0A" in Path("/proc/net/tcp").read_text()
    watcher.catch_up()
    assert scrape()["files_total"] == 1
    watcher.stop()
    assert values((site.home / "m.prom").read_text())["files_total"] == 1


def test_a_place_that_cannot_be_used_is_refused_before_anything_moves(site):
    file = site.land("a.csv")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = site.run("watch", "--settle", "0", "--metrics-port", taken.getsockname()[1])
    assert (result.code, "cannot listen" in result.err) == (2, True)
    result = site.once("--metrics-file", "absent/m.prom")
    assert (result.code, "there is no folder" in result.err, file.exists()) == (2, True, True)
