"""A landing zone in a temporary folder, and the real command to run on it."""

import json
import os
import runpy
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from stampsync.ledger import Ledger
from stampsync.ledger.copying import copy_ledger

pytest_plugins = ["tests.databases", "tests.watchers"]
ON_BOTH_LEDGERS = {"catalog", "engine", "ledger", "repair"}

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@dataclass
class Result:
    code: int
    out: str
    err: str

    def events(self, *names):
        """The JSON events of these names, or all of them."""
        events = [json.loads(line) for line in self.out.splitlines()]
        return [event for event in events if not names or event["event"] in names]

    @property
    def counts(self):
        """The summary's counts that are not zero."""
        return {name: count for name, count in self.events()[-1].items() if type(count) is int and count}


class Site:
    def __init__(self, home, server=None):
        self.server, self.ledger = server, server.url if server else home / ".stampsync"
        self.home, self.landing, self.raw = home, home / "landing", home / "raw"
        self.landing.mkdir()
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("STAMPSYNC_")}
        if server:
            self.env["STAMPSYNC_STATE"] = server.url
        self.processes = []

    def land(self, path, data=b"id,name\n1,one\n"):
        file = self.landing / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data.encode() if isinstance(data, str) else data)
        return file

    def config(self, text):
        (self.home / "stampsync.toml").write_text(text)

    def feed(self, settings="", top=""):
        """Configure one feed, `sales`, from landing to raw."""
        self.config(f'{top}\n[[feed]]\nname = "sales"\nsource = "landing"\ndestination = "raw"\n{settings}\n')

    def start(self, *arguments, under=(), **options):
        command = [*under, sys.executable, "-m", "stampsync", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL, "text": True}
        self.processes.append(subprocess.Popen(command, **{"cwd": self.home, "env": self.env, **pipes, **options}))
        return self.processes[-1]

    def run(self, *arguments, **options):
        process = self.start(*arguments, **options)
        out, err = process.communicate(timeout=300)
        assert "Traceback" not in err, err
        return Result(process.returncode, out, err)

    def once(self, *arguments, date="2024-01-15", **options):
        """Run `once --json` with no settling."""
        return self.run("once", "--json", "--settle", "0", *(["--date", date] if date else []), *arguments, **options)

    def files(self, folder):
        """Every file under a folder, hidden ones too, with its bytes."""
        root = Path(self.home, folder)
        found = sorted(path for path in root.rglob("*") if path.is_file() and not path.is_symlink())
        return {str(path.relative_to(root)): path.read_bytes() for path in found}

    def lose_ledger(self):
        if self.server:
            self.server.run("DROP SCHEMA IF EXISTS stampsync CASCADE")
        elif self.ledger.exists():
            shutil.rmtree(self.ledger)

    def sql(self, statement):
        with Ledger(self.ledger) as ledger:
            return ledger.database.rows(statement)

    def copy_ledger(self, source, target):
        with Ledger(source, read_only=True) as old, Ledger(target) as new:
            copy_ledger(old.database, new.database)

    @staticmethod
    def wait_for(condition, seconds=60):
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            assert time.monotonic() < deadline, "it did not happen in time"
            time.sleep(0.02)
        return value


def pytest_generate_tests(metafunc):
    test = metafunc.definition
    folder = test.path.relative_to(Path(__file__).parent).parts[0]
    if "site" in metafunc.fixturenames and not test.get_closest_marker("sqlite_file"):
        postgres = pytest.param("in_postgres", marks=pytest.mark.servers, id="postgres")
        if test.get_closest_marker("postgres_ledger"):
            metafunc.parametrize("site", [postgres], indirect=True)
        elif folder in ON_BOTH_LEDGERS:
            metafunc.parametrize("site", [pytest.param(None, id="sqlite"), postgres], indirect=True)


@pytest.fixture
def site(request, tmp_path, monkeypatch):
    server = getattr(request, "param", None)
    site = Site(tmp_path.resolve(), server and request.getfixturevalue(server))
    monkeypatch.setenv("STAMPSYNC_STATE", site.env.get("STAMPSYNC_STATE", ""))
    yield site
    for process in site.processes:
        if process.poll() is None:
            process.kill()
            process.communicate()


@pytest.fixture
def shop(site):
    return runpy.run_path(str(Path(__file__).with_name("shop.py")))["Shop"](site)
