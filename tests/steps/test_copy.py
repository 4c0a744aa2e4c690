"""The copy step, with a local folder as the partner."""

import io
import shutil
import zipfile

import pytest

PUSH = '[[feed.step]]\ntype = "copy"\nto = "bank/PAY.CSV"\n'
CANNOT_REPLACE = """
from stampsync.local.destination import LocalDestination
LocalDestination.replace = lambda *_: False
"""
KILL_AT_INTENT = """
import os, signal
from stampsync.engine.after import sending
intend = sending._Journal.intend
sending._Journal.intend = lambda *arguments: (intend(*arguments), os.kill(os.getpid(), signal.SIGKILL))
"""


def take(site):
    """As the partner does."""
    taken = site.files("bank").get("PAY.CSV")
    (site.home / "bank/PAY.CSV").unlink(missing_ok=True)
    return taken


def zipped(members):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as file:
        for name, text in members.items():
            file.writestr(name, text)
    return data.getvalue()


def test_files_queue_in_order_across_dates_and_keep_strict_at_3(site):
    site.feed(f'match = "{{date:%Y%m%d}}_*"\n{PUSH}')
    for name, data in {"20240115_a": "1", "20240115_b": "1", "20240116_a": "3"}.items():
        site.land(name, data)
    taken, codes = [], []
    for _ in range(4):
        assert site.once(date=None).code == 0
        codes.append(site.once("--strict", date=None).code)
        taken.append(take(site))
    assert (taken, codes) == ([b"1", b"1", b"3", None], [3, 3, 0, 0])
    assert not list((site.home / "bank").iterdir())


def test_a_later_file_does_not_pass_when_the_partner_takes_one_in_mid_run(site):
    partner = '[[feed.step]]\ntype = "command"\ncommand = ["rm", "-f", "bank/PAY.CSV"]'
    site.feed(f'match = "{{date:%Y%m%d}}_*"\n{PUSH}{partner}')
    for name in ("20240115_a", "20240115_b", "20240116_a"):
        site.land(name, name)
    events = site.once(date=None).events("step", "waiting")
    assert [event["event"] for event in events if event["step"] == "copy"] == ["step", "waiting", "waiting"]


def test_a_watcher_sends_the_next_file_once_the_last_is_taken(site):
    site.feed(f"settle = 0\n{PUSH}")
    site.land("a", "1"), site.land("b", "2")
    site.start("watch")
    assert [site.wait_for(lambda: (site.home / "bank/PAY.CSV").exists() and take(site)) for _ in "ab"] == [b"1", b"2"]


def test_a_changed_setting_sends_nothing_again_and_only_a_named_rerun_does(site):
    site.feed(PUSH)
    site.land("a", "1")
    site.once()
    assert take(site) == b"1"
    site.feed(f'{PUSH}if_exists = "wait"')
    assert site.once("--strict").code == 0
    site.run("rerun", "--date", "2024-01-15")
    assert take(site) is None
    (site.home / "bank/PAY.CSV").write_text("another's")
    site.run("rerun", "copy", "--date", "2024-01-15")
    assert take(site) == b"another's"
    site.once(date=None)
    assert take(site) == b"1"


@pytest.mark.parametrize("they_have_it", [False, True])
def test_a_file_in_doubt_is_parked_and_a_rerun_sends_it_alone(site, they_have_it):
    site.feed(PUSH)
    site.land("a", "1")
    site.once()
    assert take(site) == b"1"
    site.land("b", "2")
    hook = site.land("../hook/sitecustomize.py", KILL_AT_INTENT).parent
    assert site.once(env=site.env | {"PYTHONPATH": f"{hook}:{site.env.get('PYTHONPATH', '')}"}).code == -9
    assert "may have taken it" in site.once().events("failed")[0]["reason"]
    assert (site.once("--strict").code, take(site)) == (3, None)
    assert site.run("rerun", "copy", "--date", "2024-01-15", *["--done"] * they_have_it).code == 0
    assert take(site) == (None if they_have_it else b"2")
    assert "may have taken" not in site.run("status", "--date", "2024-01-15").out
    assert (site.once("--strict").code, take(site)) == (0, None)


def test_an_adopted_file_is_sent_only_when_asked_for(site):
    site.feed(PUSH)
    site.land("a.csv", "1")
    site.once()
    take(site), shutil.rmtree(site.home / ".stampsync")
    assert (site.once("--strict").code, take(site)) == (0, None)
    site.run("rerun", "copy", "--date", "2024-01-15")
    assert take(site) == b"1"


@pytest.mark.parametrize("in_one_step", [True, False])
def test_replace_keeps_the_exact_name_and_the_newest_date(site, in_one_step):
    if not in_one_step:
        hook = site.land("../hook/sitecustomize.py", CANNOT_REPLACE).parent
        site.env["PYTHONPATH"] = f"{hook}:{site.env.get('PYTHONPATH', '')}"
    site.feed('[[feed.step]]\ntype = "copy"\nto = "second/"\nif_exists = "replace"')
    for date, data in [("2024-01-15", "one\n"), ("2024-01-15", "two\n"), ("2024-01-14", "old\n")]:
        site.land("a.csv", data).chmod(0o640)
        assert site.once("--strict", date=date).code == site.once("--replace", date=date).code == 0
    assert site.files("second") == {"a.csv": b"two\n"}
    assert (site.home / "second/a.csv").stat().st_mode & 0o777 == 0o640


def test_members_and_names_stay_inside_to(site):
    site.feed('[[feed.step]]\ntype = "copy"\nto = "out/{stem}/{member}"\nextract = true')
    site.land("a.zip", zipped({"../../up.csv": "1", "/abs/x.csv": "2", "..\\w.csv": "3"}))
    site.land("b\\..\\c.zip", zipped({"x.csv": "4"}))
    assert "inside `to`" in site.once().events("failed")[0]["reason"]
    assert site.files("out") == {"a/up.csv": b"1", "a/abs/x.csv": b"2", "a/w.csv": b"3"}


def test_nothing_of_a_damaged_file_is_sent(site):
    site.feed()
    site.land("a.zip", zipped({"1.csv": "good", "2.csv": "damage"}).replace(b"damage", b"DAMAGE"))
    site.land("b.csv", "as sent")
    site.once()
    next(site.raw.rglob("b*")).write_text("altered")
    site.feed('[[feed.step]]\ntype = "copy"\nto = "out/"\nextract = true')
    first, second = (event["reason"] for event in site.once().events("failed"))
    assert ("damaged" in first, "has changed" in second, site.files("out")) == (True, True, {})


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ('to = "x/{member}"', "no field {member}"),
        ('to = "sftp://{name}/x"', "no field in it"),
        ('to = "landing/out/"', "would arrive again"),
        ('to = "x/{name}/../y"', "no . or .."),
        ('to = "x/y"\narmor = true', "need `encrypt_to`"),
        ('to = "x/y"\noptions = { a = 1 }', "takes no options"),
    ],
)
def test_mistakes(site, settings, complaint):
    site.feed(f'[[feed.step]]\ntype = "copy"\n{settings}')
    assert ((result := site.once()).code, complaint in result.err) == (2, True)
