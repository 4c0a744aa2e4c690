"""Real database servers, on loopback."""

import contextlib
import glob
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
import sqlalchemy as sa

AS_USER = {"user": "nobody"} if os.geteuid() == 0 else {}  # neither server runs as root
NUMBERS = itertools.count()


class Database:
    def __init__(self, url):
        self.url = url
        self.engine = sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sa.NullPool)
        self.kind = self.engine.dialect.name

    def run(self, statement):
        with self.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            result = connection.execute(sa.text(statement))
            return [tuple(row) for row in result] if result.returns_rows else None

    def rows(self, columns="a, b", table="sales"):
        return sorted(self.run(f"SELECT {columns} FROM {table}"), key=repr)

    def tables(self):
        return sorted(set(sa.inspect(self.engine).get_table_names()) - {"_stampsync_loads"})

    def columns(self):
        inspector = sa.inspect(self.engine)
        return [column["name"] for column in inspector.get_columns("sales")] if inspector.has_table("sales") else []


def program(name):
    places = [os.environ["PATH"], "/usr/sbin", *sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)]
    return shutil.which(name, path=os.pathsep.join(places)) or pytest.fail(f"{name} is not installed")


@contextlib.contextmanager
def server(create, start, url):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as home, open(Path(home, "log"), "w") as log:
        if AS_USER:
            shutil.chown(home, "nobody")
        create, start = (
            [program(name), *rest] for name, *rest in (c.format(home=home, port=port).split() for c in (create, start))
        )
        subprocess.run(create, cwd=home, check=True, stdout=log, **AS_USER)
        process = subprocess.Popen(start, cwd=home, stdout=log, stderr=log, **AS_USER)
        try:
            admin, deadline = Database(url.format(port=port)), time.monotonic() + 60
            while True:
                with contextlib.suppress(sa.exc.OperationalError):
                    admin.run("SELECT 1")
                    break
                assert process.poll() is None, Path(log.name).read_text()
                assert time.monotonic() < deadline, "the server did not start"
                time.sleep(0.1)
            yield admin
        finally:
            process.terminate()
            process.wait()


@pytest.fixture(scope="session")
def postgres():
    with server(
        "initdb -D {home}/data -U test -A trust -E UTF8 --no-locale --no-sync",
        "postgres -D {home}/data -h 127.0.0.1 -p {port} -k {home} -F",
        "postgresql://test@127.0.0.1:{port}/postgres",
    ) as admin:
        yield admin


@pytest.fixture(scope="session")
def mariadb():
    # An empty sql_mode, as on old servers, cuts values short without an error.
    with server(
        "mariadb-install-db --no-defaults --datadir={home}/data --skip-test-db",
        "mariadbd --no-defaults --datadir={home}/data --socket={home}/socket --bind-address=127.0.0.1 --port={port}"
        " --skip-grant-tables --sql-mode= --default-time-zone=-06:00 --max-allowed-packet=4M",
        "mysql+pymysql://test@127.0.0.1:{port}/mysql",
    ) as admin:
        yield admin


@pytest.fixture(params=["sqlite", *(pytest.param(name, marks=pytest.mark.servers) for name in ("postgres", "mariadb"))])
def database(request, tmp_path):
    if request.param == "sqlite":
        return Database(f"sqlite:///{tmp_path}/warehouse.db")
    return new_database(request.getfixturevalue(request.param))


@pytest.fixture
def in_postgres(postgres):
    return new_database(postgres)


@pytest.fixture
def in_mariadb(mariadb):
    return new_database(mariadb)


def new_database(admin):
    name = f"test{next(NUMBERS)}"
    admin.run(f"CREATE DATABASE {name}")
    return Database(f"{admin.url.rpartition('/')[0]}/{name}")
