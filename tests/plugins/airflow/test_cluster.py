"""Feeds from SFTP to S3 and into PostgreSQL, on Celery workers that are killed and cut off."""

import collections
import contextlib
import importlib.util
import json
import runpy
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.databases import new_database

# Importing Airflow here would have it write a config into the home folder.
HAS_AIRFLOW = importlib.util.find_spec("airflow")
pytestmark = [pytest.mark.servers, pytest.mark.skipif(not HAS_AIRFLOW, reason="`tox -e airflow` installs Airflow")]
parts = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("cluster.py"))))

FILES, ROWS = 10, 50
RECORDING_A_BATCH, RECORDING_A_LOAD = b"INSERT INTO files", b"INTO step_results"
FEED = """
[[feed]]
name = "{name}"
source = "{source}"
source_options = {source_options}
destination = "{destination}"
destination_options = {destination_options}
match = "{{store}}_{{date:%Y%m%d}}.csv"
expect = {{ store = {stores} }}
settle = 0

[[feed.step]]
type = "load"
url = "postgresql://test@127.0.0.1:${{POSTGRES_PORT}}/{warehouse}"
table = "{name}"
"""
DAGS = """
import datetime as dt

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Asset

from stampsync_airflow import StampsyncSensor, feed_tasks

dates = dict(start_date=dt.datetime(2024, 1, 1, tzinfo=dt.UTC), end_date=dt.datetime(2024, 1, 31, tzinfo=dt.UTC))
with DAG("land", schedule="@daily", catchup=False, **dates):
    assets = {{name: Asset(name) for name in {feeds}}}
    feed_tasks("{config}", assets=assets, retries=5, retry_delay=dt.timedelta(seconds=3))
with DAG("wait"):
    StampsyncSensor(task_id="wait", config="{config}", feed="feed0", date="2024-01-15", poke_interval=10)
with DAG("report", schedule=Asset("feed0")):
    EmptyOperator(task_id="report")
"""


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


def inline(options):
    return "{ " + ", ".join(f"{key} = {json.dumps(value)}" for key, value in options.items()) + " }"


@pytest.mark.parametrize(("feed_count", "day_count"), [(3, 2), (20, 3)], ids=["short", "full"])
def test_each_file_is_delivered_once_and_each_row_loaded_once(site, stack, postgres, feed_count, day_count):
    home, shared = site.home, site.home / "shared"
    metadata, ledger, warehouse = (new_database(postgres) for _ in range(3))
    redis = stack.enter_context(parts.Redis(home / "redis"))
    s3 = stack.enter_context(parts.servers.Minio(home / "minio"))
    sftp = stack.enter_context(parts.servers.OpenSsh(home / "sftp", shell=False))

    (shared / "dags").mkdir(parents=True)
    keys = sftp.options() | {key: shutil.copy(sftp.options()[key], shared) for key in ("key_file", "known_hosts")}
    options = {"source_options": inline(keys), "destination_options": inline(s3.options())}
    options["warehouse"] = warehouse.engine.url.database
    dates, stores = [f"2024-01-{15 + day}" for day in range(day_count)], [f"s{number}" for number in range(FILES)]
    feeds = {f"feed{number}": (sftp.place(), s3.place()) for number in range(feed_count)}
    config, text = shared / "stampsync.toml", 'timezone = "UTC"\npatience = "10s"\n'
    archive, rows = collections.defaultdict(dict), collections.defaultdict(list)
    for feed, (source, destination) in feeds.items():
        text += FEED.format(name=feed, source=source, destination=destination, stores=json.dumps(stores), **options)
        for date, store in ((date, store) for date in dates for store in stores):
            name = f"{store}_{date.replace('-', '')}.csv"
            rows[feed] += (ids := [f"{feed}/{name}/{row}" for row in range(ROWS)])
            data = ("id,amount\n" + "".join(f"{one},1\n" for one in ids)).encode()
            archive[feed][f"date={date}/{name}"] = data
            sftp.write(source, name, data)
    config.write_text(text)
    (shared / "dags/land.py").write_text(DAGS.format(config=config, feeds=list(feeds)))

    cluster = stack.enter_context(parts.Cluster(home, shared, metadata, ledger, redis))
    cluster.airflow("db", "migrate")
    cluster.start("api", "api-server", "--apps", "execution")
    cluster.airflow("dags", "reserialize")
    killed = parts.Worker(cluster, "killed", [(RECORDING_A_BATCH, parts.Worker.replace)])
    cut_off = parts.Worker(cluster, "cut-off", [(RECORDING_A_BATCH, parts.Worker.cut_off)])
    cluster.faults.append((RECORDING_A_LOAD, parts.Worker.replace))
    for worker in (killed, cut_off):
        stack.callback(worker.relay.close)
    site.wait_for(cluster.api.answers, 180)
    cluster.start("scheduler", "scheduler", "--skip-serve-logs")
    cluster.start("triggerer", "triggerer", "--skip-serve-logs")

    def wait_until(sql, expected, seconds):
        deadline = time.monotonic() + seconds
        while (found := metadata.run(sql)) != expected:
            assert not metadata.run(
                "SELECT task_id, run_id FROM task_instance WHERE working_set AND state = 'failed'"
            ), f"logs are in {home}"
            assert not cluster.has_crashed(), f"logs are in {home}"
            assert time.monotonic() < deadline, f"{sql} gives {found}; logs are in {home}"
            time.sleep(1)

    cluster.airflow("dags", "trigger", "wait")
    wait_until("SELECT state FROM task_instance WHERE dag_id = 'wait'", [("deferred",)], 180)
    cluster.airflow("backfill", "create", "--dag-id", "land", "--from-date", dates[0], "--to-date", dates[-2])
    cluster.airflow("dags", "trigger", "land", "--logical-date", dates[-1])
    wait_until(
        "SELECT DISTINCT dag_id, state FROM dag_run ORDER BY 1",
        [("land", "success"), ("report", "success"), ("wait", "success")],
        300 + 20 * feed_count * day_count,
    )

    assert not killed.faults + cut_off.faults + cluster.faults
    assert sorted(metadata.run("SELECT run_type FROM dag_run WHERE dag_id = 'land'")) == [
        *[("backfill",)] * (day_count - 1),
        ("manual",),
    ]
    [(retries,)] = metadata.run(
        "SELECT sum(try_number - 1) FROM task_instance WHERE dag_id = 'land' AND state = 'success'"
    )
    assert retries >= 3
    site.env = cluster.env
    history = site.run("log", "--json", "--config", config).events()
    print(f"{retries} retries;", collections.Counter((one["event"], one["host"]) for one in history))
    assert sorted((one["event"], one["destination"]) for one in history) == sorted(
        ("delivered", f"{feeds[feed][1]}/{path}") for feed in feeds for path in archive[feed]
    )
    returned = {
        (task, str(date)): paths
        for task, date, paths in metadata.run(
            """SELECT task_id, (logical_date AT TIME ZONE 'UTC')::date, value FROM xcom_v2
               JOIN task_instance ON task_instance.id = task_instance_id JOIN dag_run USING (dag_id, run_id)
               WHERE working_set AND key = 'return_value' AND dag_id = 'land'"""
        )
    }
    for feed, (source, destination) in feeds.items():
        assert sftp.files(source) == {}
        assert s3.files(destination) == archive[feed]
        assert sorted(row for (row,) in warehouse.rows("id", feed)) == sorted(rows[feed])
        for date in dates:
            assert returned[feed, date] == [f"{destination}/{path}" for path in archive[feed] if date in path]
    marked = [
        (extra["feed"], extra["date"], extra["files"]) for (extra,) in metadata.run("SELECT extra FROM asset_event")
    ]
    assert sorted(marked) == sorted((feed, date, FILES) for feed in feeds for date in dates)
