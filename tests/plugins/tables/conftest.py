"""An archive to hand straight to a step, and real databases to load it into."""

import contextlib
import datetime as dt
import hashlib
import io
import itertools
import zipfile
from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import replace

from stampsync.plugin import Delivered, Done, Job, Notes, Parked, Settings
from stampsync_tables import Load, Merge

NOW = dt.datetime(2024, 1, 15, 6, 30, tzinfo=ZoneInfo("America/Chicago"))
NUMBERS = itertools.count()


class Outcome:
    def __init__(self, results):
        self.done = [result for result in results if isinstance(result, Done)]
        self.parked = {result.file.key: result.reason for result in results if isinstance(result, Parked)}
        self.written = sum(done.rows_written for done in self.done)


class Archive:
    """Offers every file as new, as the engine does after a crash."""

    def __init__(self, home):
        self.home, self.notes = home, Notes()

    def job(self, files, day=15, feed="sales"):
        date, delivered = dt.date(2024, 1, day), []
        for minute, (name, data) in enumerate(files.items()):
            path = self.home / f"archived-{next(NUMBERS)}"
            path.write_bytes(data.encode() if isinstance(data, str) else data)
            values = {"feed": feed, "date": date, "now": NOW + dt.timedelta(minutes=minute), "name": name}
            values["kind"] = name.partition("_")[0]
            checksum = f"sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}"
            fetch = lambda path=path: contextlib.nullcontext(path)  # noqa: E731
            delivered.append(
                Delivered(name, str(path), path.stat().st_size, checksum, values, True, fetch, time=minute)
            )
        delivered.sort(key=lambda file: file.key)
        return Job(
            feed, date, delivered, {"feed": feed, "date": date, "now": NOW}, self.home / "state", notes=self.notes
        )

    def merge(self, files, day=15, feed="sales", **settings):
        step = Merge(Settings({"to": "out.csv", **settings}, self.home))
        return Outcome(list(step.run(self.job(files, day, feed))))

    def load(self, database, files, day=15, feed="sales", patience=600, **settings):
        step = Load(Settings({"url": database.url, "table": "sales", **settings}, self.home, fields=["kind"]))
        return Outcome(list(step.run(replace(self.job(files, day, feed), patience=patience))))

    @staticmethod
    def zipped(members):
        with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as file:
            for name, text in members.items():
                file.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)
        return data.getvalue()

    def merged(self, *contents, **settings):
        """The merge of files that must all be accepted."""
        assert not self.merge({f"{n}.csv": data for n, data in enumerate(contents)}, **settings).parked
        return (self.home / "out.csv").read_bytes().decode()

    def refusal(self, data, **settings):
        return self.merge({"bad.csv": data}, **settings).parked["bad.csv"]


@pytest.fixture
def archive(tmp_path):
    return Archive(tmp_path)
