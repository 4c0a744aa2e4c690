"""A step that waits for another feed."""

import pytest

CONFIG = """
[[feed]]
name = "orders"
source = "landing/orders"
destination = "raw/orders"
settle = 0
[[feed.step]]
type = "command"
command = ["cp", "customers.done", "orders.done"]
wait_for = ["customers"]

[[feed]]
name = "customers"
source = "landing/customers"
destination = "raw/customers"
settle = 0
[[feed.step]]
type = "command"
command = ["sh", "-c", "sleep 0.5; [ ! -e broken ] && touch customers.done"]
"""


@pytest.fixture
def done(site):
    site.config(CONFIG)
    site.land("orders/a.csv")
    (site.landing / "customers").mkdir()
    return site.home / "orders.done"


def test_it_runs_in_the_run_that_completes_the_other_feed(site, done):
    result = site.once("--strict")
    assert (result.code, result.events("waiting")[0]["reason"]) == (
        3,
        "it waits for feed 'customers', which has no file",
    )
    site.land("customers/a.csv")
    assert (site.once("--strict").code, done.exists()) == (0, True)


def test_it_waits_for_the_other_feeds_steps_also_across_runs(site, done):
    site.land("customers/a.csv")
    broken = site.land("../broken")
    assert "whose step command has not" in site.once().events("waiting")[0]["reason"]
    broken.unlink()
    site.once("--feed", "customers")
    assert (site.once("--feed", "orders", "--strict", date=None).code, done.exists()) == (0, True)


def test_a_watcher_runs_it_once_the_other_feed_is_complete(site, done):
    watcher = site.start("watch", "--json")
    next(line for line in watcher.stdout if "it waits for" in line)
    site.land("customers/a.csv")
    site.wait_for(done.exists)


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("order", "did you mean 'orders'"),
        ("customers", "'customers' waits for 'customers'"),
        ("orders", "none of them"),
    ],
)
def test_unknown_names_and_circles_are_refused(site, name, complaint):
    site.config(f'{CONFIG}wait_for = "{name}"')
    assert ((result := site.once()).code, complaint in result.err) == (2, True)
