"""A feed with a merge and a table, on days that the test chooses."""

import contextlib
import datetime as dt
import itertools
import os
import shutil
import signal
import sqlite3

import stampsync
from stampsync.config import Choice, load_config
from stampsync.engine.context import Observer, Run
from stampsync.engine.run import run_once
from stampsync.ledger import Ledger
from stampsync.ledger.database import Database
from stampsync.query.context import Query
from stampsync.query.verify import verify_all
from stampsync.rules.dates import Dates

MERGE = '[[feed.step]]\ntype = "merge"\nto = "curated/{date}.csv"\n'
LOAD = '[[feed.step]]\ntype = "load"\ntable = "sales"\n'


class Shop:
    """Each file holds one number, so an output's numbers tell which files it has."""

    def __init__(self, site):
        self.site, self.home = site, site.home
        self.settings = {"name": "sales", "source": "landing", "destination": "raw"}
        self.configure()

    def configure(self, more='match = "{store}_{date}.csv"', steps=MERGE + LOAD, **settings):
        self.more, self.steps = more, steps
        self.change(**settings)

    def change(self, **settings):
        self.settings |= settings
        lines = "\n".join(f'{key} = "{value}"' for key, value in self.settings.items())
        self.site.config(f'timezone = "UTC"\n[[feed]]\n{lines}\n{self.more}\n{self.steps}')
        self.site.landing = self.home / self.settings["source"]
        self.site.landing.mkdir(exist_ok=True)

    def land(self, path, number, mtime=None):
        file = self.site.land(path, f"n\n{number}\n")
        if mtime:
            os.utime(file, (mtime, mtime))
        return file

    def run(self, date=None, *, at=None, **options):
        """Run in this process, at noon on the day `at` if one is given. Give the events, less the summary."""
        config = load_config(Choice(config=self.home / "stampsync.toml", settle=0))
        if at:
            options["clock"] = lambda: dt.datetime.fromisoformat(f"{at}T12:00Z").timestamp()
        with Ledger(config.ledger, read_only=options.get("dry_run", False)) as ledger:
            return list(run_once(Run(config, ledger, dates=Dates.parse(date, None, dt.date.min), **options)))[:-1]

    def names(self, *arguments, **options):
        return [event.event for event in self.run(*arguments, **options) if event.event != "step"]

    def merged(self, name="2024-01-15"):
        path = self.home / f"curated/{name}.csv"
        return sorted(map(int, path.read_text().split()[1:])) if path.exists() else []

    def sql(self, statement):
        with contextlib.closing(sqlite3.connect(self.home / "warehouse.db", isolation_level=None)) as database:
            return database.execute(statement).fetchall()

    def table(self):
        return sorted(int(number) for (number,) in self.sql("SELECT n FROM sales"))

    def latest(self, *arguments):
        result = self.site.run("log", "--latest", *arguments)
        assert result.code == 0, result.err
        return sorted(int((self.home / path).read_text().split()[1]) for path in result.out.splitlines())

    def holds(self, *numbers):
        assert (self.merged(), self.table(), self.latest("--date", "2024-01-15")) == (sorted(numbers),) * 3

    def lose_ledger(self):
        self.site.lose_ledger()

    def repair(self, command, *arguments, **options):
        """Call the API in this process. Give the names of what it reports, less steps."""
        outcomes = getattr(stampsync, command)(*arguments, config=self.home / "stampsync.toml", **options)
        return [one.event for one in outcomes if one.event != "step"]

    def is_intact(self):
        with Query(Choice(config=self.home / "stampsync.toml")) as query:
            query.follow_moved_archives()
            return {finding.event for finding in verify_all(query, None, Observer())} <= {"intact"}

    def killed_at_each_step(self, action, scratch):
        """Yield each step's number after a kill there, and last after no kill. Each try begins from the same state."""
        self.site.copy_ledger(self.site.ledger, self.home / "backup")
        start = shutil.copytree(self.home, scratch / "home")
        for step in itertools.count():
            was_killed = self.killed_at(step, action)
            yield step
            if not was_killed:
                return
            shutil.rmtree(self.home)
            shutil.copytree(start, self.home)
            self.lose_ledger()
            self.site.copy_ledger(self.home / "backup", self.site.ledger)

    @staticmethod
    def killed_at(step, action):
        """Do it in a child, which dies before its nth change to a name or the ledger. Tell whether it did."""
        if (child := os.fork()) == 0:
            calls = itertools.count()

            def hooked(call):
                def hook(*arguments, **options):
                    if next(calls) == step:
                        os.kill(os.getpid(), signal.SIGKILL)
                    return call(*arguments, **options)

                return hook

            try:
                for name in ("rename", "replace", "unlink", "fsync"):
                    setattr(os, name, hooked(getattr(os, name)))
                Database._commit = hooked(Database._commit)
                action()
            finally:
                os._exit(0)
        return os.WIFSIGNALED(os.waitpid(child, 0)[1])
