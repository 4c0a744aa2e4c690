"""Airflow with the Celery executor, on loopback. Each worker has its own processes, /tmp and line to PostgreSQL."""

import os
import runpy
import secrets
import signal
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

servers = SimpleNamespace(**runpy.run_path(str(Path(__file__).parent.parent / "storage/servers.py")))
AIRFLOW = [sys.executable, "-P", "-m", "airflow"]
# $1 becomes /tmp. The folders before -- stay visible even if they lie in the real /tmp.
WITH_OWN_TMP = """
    own=$1; shift
    while [ "$1" != -- ]; do
        case $1 in /tmp/*) mkdir -p "$own/${1#/tmp/}"; mount --bind -o ro "$1" "$own/${1#/tmp/}";; esac; shift
    done
    shift; mount --rbind "$own" /tmp; cd /tmp; exec "$@"
"""


class Redis(servers.Server):
    def command(self):
        return [servers.program("redis-server"), "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]


class Cluster:
    """`shared` is all that the workers have in common: the Dags, the config and its keys, read-only."""

    def __init__(self, home, shared, metadata, ledger, redis):
        self.home, self.shared, self.ledger, self.processes = home, shared, ledger.engine.url, []
        self.faults, self.lock = [], threading.Lock()
        self.api = servers.Server(home / "api")
        settings = {
            "api__host": "127.0.0.1",
            "api__port": self.api.port,
            "api__base_url": self.api.endpoint(),
            "api__secret_key": secrets.token_hex(32),
            "api_auth__jwt_secret": secrets.token_hex(64),
            "celery__broker_url": f"redis://127.0.0.1:{redis.port}/0",
            "celery__result_backend": f"redis://127.0.0.1:{redis.port}/1",
            "celery__operation_timeout": 30,
            "celery__sync_parallelism": 1,
            "core__dags_are_paused_at_creation": False,
            "core__dags_folder": shared / "dags",
            "core__execution_api_server_url": f"{self.api.endpoint()}/execution/",
            "core__executor": "CeleryExecutor",
            "core__fernet_key": "",
            "core__hostname_callable": "socket.gethostname",  # The default asks DNS.
            "core__load_examples": False,
            "core__parallelism": 4,
            "database__sql_alchemy_conn": metadata.engine.url,
            "scheduler__enable_health_check": False,
            "scheduler__task_instance_heartbeat_timeout": 25,
            "scheduler__task_instance_heartbeat_timeout_detection_interval": 2,
            "scheduler__task_queued_timeout": 60,  # For a task that the killed worker had taken and not begun.
            "scheduler__task_queued_timeout_check_interval": 5,
            "workers__execution_api_timeout": 30,
        }
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("AIRFLOW", "STAMPSYNC"))}
        self.env |= {f"AIRFLOW__{name.upper()}": str(value) for name, value in settings.items()}
        self.env |= {"AIRFLOW_HOME": str(home / "airflow"), "AWS_EC2_METADATA_DISABLED": "true"}
        self.env |= self.reaching_postgres_at(self.ledger.port)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            kill(process)

    def reaching_postgres_at(self, port):
        state = f"postgresql://test@127.0.0.1:{port}/{self.ledger.database}"
        return {"STAMPSYNC_STATE": state, "POSTGRES_PORT": str(port)}

    def has_crashed(self):
        return any(process.poll() not in (None, -signal.SIGKILL) for process in self.processes)

    def airflow(self, *arguments):
        result = subprocess.run([*AIRFLOW, *arguments], env=self.env, cwd=self.home, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr

    def start(self, name, *arguments, under=(), env=None):
        """The first process of a PID namespace takes all the others with it when it ends, as a lost machine does."""
        alone = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]
        with (self.home / f"{name}.log").open("a") as log:
            process = subprocess.Popen(
                [*alone, *under, *AIRFLOW, *arguments],
                env=self.env | (env or {}),
                cwd=self.home,
                stdout=log,
                stderr=log,
            )
        self.processes.append(process)
        return process


class Worker:
    """A fault is a piece of SQL, and the method to call when the worker next sends that to PostgreSQL.

    After its own faults it takes the cluster's, which go to whichever worker Celery happens to give a task.
    """

    def __init__(self, cluster, name, faults):
        self.cluster, self.name, self.faults, self.starts = cluster, name, faults, 0
        self.is_connected = threading.Event()
        self.is_connected.set()
        self.relay = servers.Relay(cluster.ledger)
        self.relay.upward, self.relay.downward = self.watch, self.hold
        self.start()

    def start(self):
        self.starts += 1
        (own := self.cluster.home / f"{self.name}-{self.starts}").mkdir()
        visible = [sys.prefix, self.cluster.shared, Path(__file__).parents[3]]
        env = {"AIRFLOW_HOME": "/tmp/airflow", "HOME": "/tmp", "TMPDIR": "/tmp", "C_FORCE_ROOT": "1"}
        env |= {"AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": "sqlite:////tmp/unused.db"}
        self.process = self.cluster.start(
            self.name,
            *f"celery worker -c 2 -H {self.name} --skip-serve-logs --without-gossip --without-mingle".split(),
            under=["unshare", "--uts", "sh", "-ec", f"hostname {self.name}{WITH_OWN_TMP}", "sh", own, *visible, "--"],
            env=env | self.cluster.reaching_postgres_at(self.relay.port),
        )

    def watch(self, data, client):
        with self.cluster.lock:
            faults = self.faults or self.cluster.faults
            if faults and self.is_connected.is_set() and faults[0][0] in data:
                faults.pop(0)[1](self)
        return self.hold(data, client)

    def hold(self, data, _client):
        self.is_connected.wait()
        return data

    def replace(self):
        """Kill it before the statement arrives, and start another with an empty /tmp."""
        kill(self.process)
        self.start()
        raise ConnectionError

    def cut_off(self):
        """Neither end is told. What was sent meanwhile arrives late, after the server has freed the locks."""
        self.is_connected.clear()
        threading.Timer(25, self.is_connected.set).start()


def kill(process):
    process.kill()
    process.wait()
