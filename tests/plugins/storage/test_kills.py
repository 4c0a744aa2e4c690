"""The real command, killed at each stage of its talk with a server."""

import itertools
import random

import pytest

pytestmark = pytest.mark.servers
LARGE = random.Random(0).randbytes(9 << 20)
SFTP = ["openssh", "proftpd", "proftpd_one_channel", "proftpd_hiding", "proftpd_forbidding", "no_folders"]
ENDS = [
    *(("source", name) for name in ["azurite", "moto", "before_a_bucket", *SFTP]),
    *(("destination", name) for name in ["azurite", "minio", "before_a_bucket", *SFTP]),
]


@pytest.mark.parametrize(("role", "server"), ENDS)
def test_a_kill_at_each_stage_is_finished_by_the_next_run(site, place, relayed, feed, role, server):
    """Each run is killed a little later than the last, until one gets through."""
    (faulty, relay), sound = relayed(server), place("openssh")
    landing, raw = (faulty.impatient(), sound) if role == "source" else (sound, faulty.impatient())
    files = {"a.csv": b"1", "b.csv": b"2", "c.bin": LARGE if faulty.url[:4] != "sftp" else LARGE[: 5 << 20]}
    for name, data in files.items():
        landing.write(name, data)
    feed(landing, raw, 'layout = "{name}"')
    for limit in (int(1.5**step) + step for step in itertools.count(1)):
        replies, run = itertools.count(), site.start("once", "--settle", "0", "--date", "2024-01-15")

        def kill(data, _, replies=replies, limit=limit, run=run):
            if len(data) < 4096 and next(replies) >= limit:
                run.kill()
            return data

        relay.downward = kill
        run.communicate(timeout=120)
        shown = {name: data for name, data in raw.files().items() if ".stampsync" not in name and name[0] != "."}
        assert shown.items() <= files.items()
        assert {*landing.files().values(), *shown.values()} >= {*files.values()}
        if run.returncode >= 0:
            break
    assert limit > 2
    assert (run.returncode, landing.files(), raw.files()) == (0, {}, files)
    assert site.files(".stampsync/stores") == {}
