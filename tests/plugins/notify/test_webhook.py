"""The webhook, and through it the outbox."""

import pytest

from stampsync.engine.after.notices import digest_of
from stampsync.plugin import Event

STORES = 'match = "{store}.csv"\nexpect = { store = ["A", "B", "C"] }'


@pytest.fixture
def hook(site, web):
    def configure(settings="", feed=""):
        site.feed(f'{feed}\n[[notify]]\ntype = "webhook"\nurl = "{web.url}"\n{settings}')

    return configure


def test_one_digest_for_each_change_of_state(site, web, hook):
    site.env["TOKEN"] = "t0ken-value"
    hook('headers = { Authorization = "Bearer ${TOKEN}" }', STORES)
    site.land("A.csv")
    site.land("B.csv", "")
    site.once("--dry-run")
    assert not web.requests
    first = site.once()
    site.once()
    site.land("C.csv")
    site.once()
    assert web.digests == [["rejected", "missing", "missing"], ["late"]]
    assert web.bodies[0] == {
        "feed": "sales",
        "title": "stampsync sales: 2 missing, 1 rejected",
        "events": first.events("rejected", "missing"),
    }
    _, headers = web.requests[0]
    assert (headers["Authorization"], headers["Content-Type"]) == ("Bearer t0ken-value", "application/json")


def test_deliveries_can_be_asked_for_whatever_their_names(site, web, hook):
    hook('on = ["delivered"]')
    site.land('caf\udce9 "x"\n.csv')
    site.land("empty.csv", "")
    result = site.once()
    assert web.bodies[0]["events"] == result.events("delivered")


@pytest.mark.parametrize(
    ("fault", "why"),
    [
        ("down", "Connection refused"),
        (500, "status 500"),
        (302, "not followed"),
        (307, "not followed"),
        ("slow", "0.5 s"),
    ],
)
def test_a_notice_waits_for_a_server_that_is_in_trouble(site, web, hook, fault, why):
    hook('timeout = "0.5s"')
    site.land("a.csv")
    site.land("empty.csv", "")
    web.status, web.trickles = fault, fault == "slow"
    if fault == "down":
        web.stop()
    result = site.once()
    assert (result.code, result.counts) == (1, {"delivered": 1, "rejected": 1, "failed": 1})
    assert why in result.events("failed")[0]["reason"]
    assert "s3cr3t" not in result.out + result.err
    assert b"s3cr3t" not in b"".join(site.files(".stampsync").values())
    web.status, web.trickles = 200, False
    if fault == "down":
        web.start()
    hook()
    assert (site.once().code, site.once().code) == (0, 0)
    assert web.digests == [["rejected"]]
    assert "/elsewhere" not in dict(web.requests)


def test_one_missing_notice_and_one_late_notice_across_a_restart(site, web, hook):
    hook(feed='expect = true\ndue = "00:00"')
    for count in (1, 2):
        watcher = site.start("watch", "--settle", "0")
        if count == 2:
            site.land("a.csv")
        site.wait_for(lambda count=count: len(web.digests) == count)
        watcher.terminate()
        assert watcher.wait() == 0
    assert web.digests == [["missing"], ["late"]]


def test_a_watcher_moves_files_while_the_server_hangs_and_sends_when_it_is_back(site, web, hook):
    hook('timeout = "1h"')
    web.trickles = True
    site.land("empty.csv", "")
    watcher = site.start("watch", "--settle", "0")
    site.wait_for(lambda: web.requests)
    file = site.land("a.csv")
    site.wait_for(lambda: not file.exists())
    watcher.kill()
    watcher.wait()
    web.stop()
    watcher = site.start("watch", "--settle", "0")
    assert any("Connection refused" in line for line in watcher.stdout)
    web.trickles = False
    web.start()
    assert site.wait_for(lambda: web.digests) == [["rejected"]]


def test_check_connects_and_sends_nothing(site, web, hook):
    hook()
    assert (site.run("check").code, web.requests) == (0, [])
    web.stop()
    result = site.run("check")
    assert (result.code, "Connection refused" in result.out) == (1, True)


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        ('url = "file:///s3cr3t"', "write one such as"),
        ('url = "http://127.0.0.1:port/s3cr3t"', "write one such as"),
        ('url = "http://me:s3cr3t@127.0.0.1/"', "put credentials in `headers`"),
        ('url = "http://127.0.0.1/"\nheaders = { A = "s3cr3t\\nB: c" }', "one line"),
        ('url = "http://127.0.0.1/"\ntimeout = 0', "more than 0"),
    ],
)
def test_a_wrong_setting_is_explained_without_its_secret(site, settings, why):
    site.feed(f'[[notify]]\ntype = "webhook"\n{settings}')
    result = site.once()
    assert (result.code, why in result.err, "s3cr3t" in result.err) == (2, True, False)


def test_a_long_digest_puts_the_worst_first_and_is_cut_short():
    events = [Event("delivered", "run", "sales", source=f"{number}.csv") for number in range(100)]
    digest = digest_of("sales", [*events, Event("failed", "run", "sales", source="x.csv", reason="no room")])
    lines = digest.text.splitlines()
    assert (lines[0], lines[-1]) == ("failed x.csv: no room", "and 61 more; see `stampsync status`")
    assert (digest.title, len(digest.events)) == ("stampsync sales: 1 failed, 100 delivered", 101)


def test_a_digest_that_is_too_large_goes_in_smaller_ones(site, web, hook):
    hook()
    web.largest = 2000
    names = [site.land(f"{number:02}.csv", "") for number in range(50)]
    assert site.once().code == 0
    assert [event["source"] for body in web.bodies for event in body["events"]] == list(map(str, names))


def test_notices_do_not_wait_for_steps(site, web, hook):
    hook(feed=f'{STORES}\n[[feed.step]]\ntype = "command"\ncommand = ["sleep", "600"]')
    site.land("A.csv")
    site.start("once", "--settle", "0")
    assert site.wait_for(lambda: web.digests) == [["missing", "missing"]]
