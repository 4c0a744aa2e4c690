"""A watcher to test: the real command, or the service in this process under a clock that the test sets."""

import datetime as dt
import json
import os
import signal
import threading
import time

import pytest

from stampsync.config import Choice, load_config
from stampsync.engine.context import Observer, Run
from stampsync.ledger import Ledger
from stampsync.watch import loops
from stampsync.watch.service import Service


class Command:
    """`stampsync watch --json`. No rescan comes unless it is asked for, so only events can explain what moves."""

    def __init__(self, site, *arguments, **options):
        self.site = site
        self._out, self._err = (site.home / f"watch{len(site.processes)}.{end}" for end in ("out", "err"))
        with self._out.open("w") as out, self._err.open("w") as err:
            defaults = ("--json", "--settle", "0", "--rescan", "1h")
            self.process = site.start("watch", *defaults, *arguments, stdout=out, stderr=err, **options)
        site.wait_for(lambda: "watching" in self.log or self.process.poll() is not None)
        assert self.process.poll() is None, self.log

    @property
    def log(self):
        return self._err.read_text()

    def events(self, name):
        events = map(json.loads, self._out.read_text().split("\n")[:-1])
        return [event for event in events if event["event"] == name]

    def wait(self, name, count=1):
        self.site.wait_for(lambda: len(self.events(name)) >= count, 30)
        return self.events(name)

    def catch_up(self):
        """Return once it has dealt with all that happened before now."""
        file = self.site.land(f"probe_{time.monotonic_ns()}.csv")
        self.site.wait_for(lambda: any(event["source"] == str(file) for event in self.events("delivered")), 30)

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        assert self.process.wait(30) == 0, self.log
        assert "Traceback" not in self.log, self.log
        return self.events("summary")[0]


@pytest.fixture
def watch(site):
    return lambda *arguments, **options: Command(site, *arguments, **options)


class InProcess(Observer):
    def __init__(self, site, now, rescan=3600):
        self.site, self.heard, self.notes, self.passes = site, [], [], 0
        self.set_clock(now)
        config = load_config(Choice(config=site.home / "stampsync.toml"))
        self._ledger = Ledger(config.state)
        run = Run(config, self._ledger, command="watch", observer=self, clock=lambda: self._now)
        self.service = Service(run, self._hear, rescan=rescan)
        site.wait_for(lambda: self.passes or self.heard, 30)

    def set_clock(self, now):
        self._now = dt.datetime.fromisoformat(now).timestamp()

    def note(self, text):
        self.notes.append(text)

    def passed(self, feed):
        self.passes += 1

    def events(self, name):
        return [event for event in self.heard if event.event == name]

    def wait(self, name, count=1):
        self.site.wait_for(lambda: len(self.events(name)) >= count, 30)
        return self.events(name)

    def rescan(self):
        """Return once a full pass has begun and ended."""
        loop = next(thread for thread in threading.enumerate() if isinstance(thread, loops.FeedLoop))
        for _ in range(2):
            before = self.passes
            loop.schedule.look()
            self.site.wait_for(lambda before=before: self.passes > before, 30)

    def close(self):
        self.service.close()
        self._ledger.database.close()

    def _hear(self, events):
        for event in events:
            self.heard.append(event)


@pytest.fixture
def serve(site, monkeypatch):
    monkeypatch.setattr(loops, "_TICK", 0.02)
    started = []

    def start(now="2024-01-15T12:00Z", **options):
        started.append(InProcess(site, now, **options))
        return started[-1]

    yield start
    for watcher in started:
        watcher.close()


@pytest.fixture
def no_leases(monkeypatch):
    """For `serve`: every file is as another user's is to a watcher without CAP_LEASE."""
    monkeypatch.setattr("stampsync.local.syscalls.may_lease", lambda *_: False)
    monkeypatch.setattr("stampsync.watch.changes.may_lease", lambda *_: False)


@pytest.fixture
def backdate():
    def backdate(file, hours):
        os.utime(file, (then := time.time() - hours * 3600, then))

    return backdate
