"""`copy` and `merge` to each kind of store, killed at every step."""

import datetime as dt
import io
import itertools
import json

import pytest

pytestmark = pytest.mark.servers
TARGETS = ["local", "openssh", "minio", "azurite"]
KILLER = """
import itertools, os, signal, sys
STEPS = {"stage", "_publish_all", "_replace", "_record", "advanced", "intend", "mark_sent", "_save", "remove"}
count, seen = itertools.count(1), set()

def watch(frame, event, _):
    name, file = frame.f_code.co_name, frame.f_code.co_filename
    if event == "return" and name in STEPS and "stampsync" in file and (name != "advanced" or name not in seen):
        seen.add(name)
        if next(count) == int(os.environ["KILL_AT"]):
            os.kill(os.getpid(), signal.SIGKILL)

from stampsync.engine.after.steps import Steps
run_step = Steps._run_step
Steps._run_step = lambda *arguments: (sys.setprofile(watch), run_step(*arguments))[1]
"""


class Target:
    def __init__(self, site, place, server):
        self._site, self.place = site, None if server == "local" else place(server)

    def step(self, kind, name, settings=""):
        options = (
            ", ".join(f"{key} = {json.dumps(value)}" for key, value in self.place.options.items()) if self.place else ""
        )
        url = self.place.url if self.place else f"file://{self._site.home}/out"
        return f'[[feed.step]]\ntype = "{kind}"\nto = "{url}/{name}"\noptions = {{ {options} }}\n{settings}\n'

    def files(self):
        return self.place.files() if self.place else self._site.files("out")


def table(number, size=0):
    return b"id,text\n" + b"%d,%s\n" % (number, b"x" * 1000) * (1 + size // 1000)


def kills(site):
    """Yield a number, a date, and a function that makes a run and tells whether it was killed."""
    hook = site.land("../hook/sitecustomize.py", KILLER).parent
    for number in itertools.count(1):
        date = str(dt.date(2024, 1, 1) + dt.timedelta(number))
        env = site.env | {"KILL_AT": str(number), "PYTHONPATH": f"{hook}:{site.env.get('PYTHONPATH', '')}"}
        yield number, date, lambda date=date, env=env: site.once(date=date, env=env).code == -9


@pytest.mark.parametrize("server", TARGETS)
@pytest.mark.parametrize("kind", ["copy", "merge"])
def test_a_replacement_that_is_killed_shows_the_old_file_or_the_new(site, place, server, kind):
    target, old = Target(site, place, server), table(0)
    site.feed(target.step(kind, "all.csv", 'if_exists = "replace"' * (kind == "copy")))
    site.land("a.csv", old)
    assert site.once(date="2024-01-01").code == 0
    for number, date, is_killed in kills(site):
        site.land("a.csv", new := table(number, 9 << 20))
        was_killed = is_killed()
        assert target.files()["all.csv"] in (old, new)
        assert site.once("--strict", date=date).code == 0
        assert target.files() == {"all.csv": new}
        old = new
        if not was_killed:
            break
    assert number > 6


@pytest.mark.parametrize("server", TARGETS)
@pytest.mark.parametrize("partner_is_quick", [False, True])
def test_a_push_that_is_killed_goes_once_or_is_parked(site, place, open_store, server, partner_is_quick):
    target, outcomes = Target(site, place, server), set()
    site.feed(target.step("copy", "PAY.CSV"))

    def take():
        if (data := target.files().get("PAY.CSV")) and target.place:
            with (store := open_store(target.place)).as_source() as source:
                claim = source.claim(store.stat("PAY.CSV"), None)
                store.bucket.delete(store.key("PAY.CSV"), claim.entry.identity) if server == "minio" else source.remove(
                    claim
                )
        (site.home / "out/PAY.CSV").unlink(missing_ok=True)
        return [data] if data else []

    for number, date, is_killed in kills(site):
        site.land("a.csv", payment := table(number))
        was_killed = is_killed()
        taken = take() if partner_is_quick else []
        is_parked = any("may have taken" in one["reason"] for one in site.once(date=date).events("failed"))
        taken += take()
        assert taken == [payment] or (is_parked and not taken)
        assert partner_is_quick or not (is_parked and taken)
        assert target.files() == {}
        outcomes.add(is_parked)
        if not was_killed:
            break
    assert outcomes == {False, True}


@pytest.mark.parametrize("server", [*TARGETS, "proftpd", "before_a_bucket"])
def test_a_merge_at_a_url_follows_its_files_and_leaves_what_is_not_its_own(site, place, server):
    import pyarrow.parquet

    target = Target(site, place, server)
    if server == "minio":  # It ignores the condition on a delete.
        target.place.options["trust_server"] = True
    site.feed(target.step("merge", "{date}/all.parquet"))
    assert site.run("check").code == 0
    for number in (1, 2):
        site.land(f"{number}.csv", table(number))
        assert site.once("--strict").code == 0
    assert pyarrow.parquet.read_table(io.BytesIO(target.files()["2024-01-15/all.parquet"]))["id"].to_pylist() == [
        "1",
        "2",
    ]
    assert site.run("withdraw", "*.csv", "--date", "2024-01-15", "--reason", "wrong", "--yes").code == 0
    assert target.files() == {}
    path = "2024-01-15/all.parquet"
    target.place.write(path, b"mine") if target.place else site.land(f"../out/{path}", b"mine")
    site.land("3.csv", table(3))
    assert "not as stampsync wrote it" in site.once().events("failed")[0]["reason"]
    assert target.files() == {path: b"mine"}
