"""The operator and the sensor, run by Airflow's own task runner on a SQLite database."""

import asyncio
import fcntl
import importlib.util
import json
import os
import re
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

import stampsync

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("airflow"), reason="`tox -e airflow` installs Airflow")
AIRFLOW = [sys.executable, "-P", "-m", "airflow"]
DAG_FILE = """
import datetime as dt

from airflow.sdk import DAG, Asset

from stampsync_airflow import StampsyncOperator, StampsyncSensor, feed_tasks

config = {config!r}
sales = dict(config=config, feed="sales")
with DAG({name!r}, default_args=dict(retries=1, retry_delay=dt.timedelta(0))) as dag:
    {tasks}
"""


@pytest.fixture(scope="module")
def airflow_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("airflow")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AIRFLOW")]:
            patch.delenv(name)
        patch.setenv("AIRFLOW_HOME", str(home))
        patch.setenv("AIRFLOW__CORE__LOAD_EXAMPLES", "false")
        patch.setenv("AIRFLOW__CORE__HOSTNAME_CALLABLE", "socket.gethostname")
        subprocess.run([*AIRFLOW, "db", "migrate"], check=True, capture_output=True)
        yield home


class Dag:
    def __init__(self, home, site):
        self.home, self.site, self.name = home, site, site.home.name

    def write(self, tasks):
        (folder := self.home / "dags").mkdir(exist_ok=True)
        config = str(self.site.home / "stampsync.toml")
        (folder / "dag.py").write_text(DAG_FILE.format(config=config, name=self.name, tasks=tasks))

    def run(self, tasks, logical_date="2024-01-15T12:00:00+00:00"):
        """Give each task's state and number of tries."""
        self.write(tasks)
        command = [*AIRFLOW, "dags", "test", self.name, logical_date]
        self.log = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
        print(self.log)
        tries = self.rows("task_id, state, try_number", "task_instance", "working_set AND dag_id")
        return {task: (state, number) for task, state, number in tries}

    def rows(self, columns, table, dag="dag_id"):
        with closing(sqlite3.connect(self.home / "airflow.db")) as database:
            return database.execute(f"SELECT {columns} FROM {table} WHERE {dag} = ?", [self.name]).fetchall()

    def returned(self):
        values = self.rows("value", "xcom_v2 JOIN task_instance ON task_instance.id = task_instance_id")
        return [os.path.basename(path) for (paths,) in values for path in json.loads(paths)]

    def marks(self):
        extras = [json.loads(extra) for (extra,) in self.rows("extra", "asset_event", "source_dag_id")]
        return [(extra["date"], extra["files"]) for extra in extras]


@pytest.fixture
def dag(airflow_home, site):
    site.feed("settle = 0", top='timezone = "UTC"')
    return Dag(airflow_home, site)


def test_an_asset_is_marked_once_for_each_change_whoever_delivered_it(dag, site):
    tasks = 'StampsyncOperator(task_id="land", asset=Asset("sales"), **sales)'
    assert dag.run(tasks) == {"land": ("success", 1)}
    assert (dag.returned(), dag.marks()) == ([], [])

    site.land("a.csv")
    assert site.once().counts == {"delivered": 1}  # As a try that was killed before Airflow heard of it.
    dag.run(tasks)
    assert (dag.returned(), dag.marks()) == (["a_20240115.csv"], [("2024-01-15", 1)])

    site.land("b.csv")
    dag.run(tasks, "2024-01-16T12:00:00+00:00")
    site.land("a.csv")
    assert dag.run(tasks) == {"land": ("success", 1)}
    assert dag.marks() == [("2024-01-15", 1), ("2024-01-16", 1)]

    site.land("a.csv", "id,name\n1,corrected\n")
    dag.run(tasks)
    assert sorted(dag.returned()) == ["a_20240115_v2.csv", "b_20240116.csv"]
    assert dag.marks()[2:] == [("2024-01-15", 1)]
    assert not site.files("landing")

    stampsync.withdraw("*", date="2024-01-15", reason="wrong", feed="sales", config=site.home / "stampsync.toml")
    dag.run(tasks)
    assert sorted(dag.returned()) == ["a_20240115.csv", "b_20240116.csv"]
    assert dag.marks()[3:] == [("2024-01-15", 1)]  # The files are as at the first mark, and not as at the last.


def test_exit_codes_decide_between_retry_and_failure(dag, site):
    site.config(
        "".join(
            f'[[feed]]\nname = "{name}"\nsource = "{source}"\ndestination = "raw/{source}"\nexpect = true\n'
            for name, source in (("no folder", "absent"), ("empty", "landing"))
        )
    )
    tasks = (
        'feed_tasks(config, assets={"empty": Asset("empty")});'
        'StampsyncOperator(task_id="lenient", config=config, feed="empty", strict=False);'
        'StampsyncOperator(task_id="misspelt", config=config, feed="emty");'
        'StampsyncOperator(task_id="moving_date", config=config, feed="empty", date="today")'
    )
    assert dag.run(tasks) == {
        "no_folder": ("failed", 2),
        "empty": ("failed", 2),
        "lenient": ("success", 1),
        "misspelt": ("failed", 1),
        "moving_date": ("failed", 1),
    }
    assert all(f"stampsync once exited with {code}" in dag.log for code in (1, 2, 3))
    assert not dag.marks()


def test_the_date_is_that_of_the_configs_zone(dag, site):
    site.feed("settle = 0", top='timezone = "america/chicago"')
    for day in (12, 13, 14, 15):
        site.land(f"a_202401{day}.csv")
    tasks = (
        'StampsyncOperator(task_id="logical", **sales);'
        'StampsyncOperator(task_id="given", date="{{ ds }}", days_back=3, **sales)'
    )
    dag.run(tasks, "2024-01-15T03:00:00+00:00")
    assert sorted(dag.returned()) == ["a_20240112.csv", "a_20240114.csv"]
    assert list(site.files("landing")) == ["a_20240113.csv", "a_20240115.csv"]


def test_a_run_with_no_logical_date_takes_the_day_on_which_it_was_asked_for(dag, site):
    site.land("b.csv")
    dag.write('StampsyncOperator(task_id="land", **sales)')
    test = "dag.test(logical_date=None, run_after=dt.datetime(2024, 1, 15, 23, 59, tzinfo=dt.UTC))"
    subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path.append('.'); from dag import *; {test}"],
        cwd=dag.home / "dags",
        check=True,
    )
    assert (None,) in dag.rows("logical_date", "dag_run")
    assert "date=2024-01-15/b_20240115.csv" in site.files("raw")


def test_a_task_that_times_out_stops_its_command(dag, site):
    site.land("a.csv")
    held = os.open(site.landing, os.O_RDONLY)
    fcntl.flock(held, fcntl.LOCK_EX)
    tasks = 'StampsyncOperator(task_id="land", retries=0, execution_timeout=dt.timedelta(seconds=4), **sales)'
    assert dag.run(tasks) == {"land": ("failed", 1)}
    os.close(held)
    time.sleep(2)  # A command that was left running would now take the file.
    assert list(site.files("landing")) == ["a.csv"]


def test_the_sensor_succeeds_only_for_a_complete_date(dag, site):
    site.land("a.csv")
    site.once()
    cases = {
        "complete": "**sales",
        "absent": "days_back=1, **sales",
        "soft": "days_back=1, soft_fail=True, **sales",
        "misspelt": "config=config, feed='sals'",
    }
    tasks = ";".join(
        f"StampsyncSensor(task_id='{name}_{defers}', deferrable={defers}, timeout=1, poke_interval=1, {options})"
        for name, options in cases.items()
        for defers in (True, False)
    )
    states = {"complete": "success", "absent": "failed", "soft": "skipped", "misspelt": "failed"}
    assert dag.run(tasks) == {f"{name}_{defers}": (states[name], 1) for name in cases for defers in (True, False)}
    assert "nothing has come for 2024-01-14" in dag.log


def test_the_trigger_waits_through_a_ledger_that_cannot_be_read(dag, site):
    from stampsync_airflow.sensor import StampsyncTrigger

    site.land("a.csv")
    site.once()
    ledger = site.home / ".stampsync/ledger.sqlite"
    whole = ledger.read_bytes()
    ledger.write_bytes(b"not a database" * 100)
    trigger = StampsyncTrigger(str(site.home / "stampsync.toml"), None, "sales", "2024-01-15", 0.1, time.time() + 60)

    async def wait():
        event = asyncio.ensure_future(anext(trigger.run()))
        assert [(await trigger.look())[0] for _ in range(3)] == [1, 1, 1]
        assert not event.done()
        ledger.write_bytes(whole)
        return (await event).payload

    assert asyncio.run(wait()) == {"code": 0, "output": "complete"}


def test_mistakes_in_a_dag_file_are_refused(dag, site):
    from airflow.sdk import Asset

    from stampsync_airflow import feed_tasks

    config = site.home / "stampsync.toml"
    for state in ("postgresql://me:hunter2@127.0.0.1/db", "postgresql://127.0.0.1/db?password=hunter2"):
        with pytest.raises(ValueError, match="leave the password out") as refusal:
            feed_tasks(config, state=state)
        assert "hunter2" not in str(refusal.value)
    assert list(feed_tasks(config, state="postgresql://me@127.0.0.1:5432/db")) == ["sales"]
    with pytest.raises(ValueError, match="no feed 'sals'"):
        feed_tasks(config, assets={"sals": Asset("sales")})
    site.config('timezone = "UTC"')
    with pytest.raises(Exception, match=r"needs a \[\[feed\]\]"):
        feed_tasks(config)


def test_the_manuals_example_makes_its_tasks_without_the_configs_secrets(dag, site):
    site.feed('source_options = { password = "${UNSET_HERE}" }')
    page = (Path(__file__).parents[3] / "docs/airflow.md").read_text()
    code = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    (file := site.home / "example.py").write_text(code.replace("/etc/", f"{site.home}/"))
    exec(compile(file.read_text(), file, "exec"), defined := {})
    assert [(task.dag_id, task.task_id, task.asset.name) for task in defined["tasks"].values()] == [
        ("land", "sales", "sales")
    ]
