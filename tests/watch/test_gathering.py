"""A watcher does only the new work for a date, and its steps rest when they are costly."""

from stampsync.catalog import Catalog
from stampsync.watch.schedule import Gathering

COMMAND = 'settle = 0\n[[feed.step]]\ntype = "command"\ncommand = ["true", "{date}"]'


def test_the_rest_follows_the_cost_and_has_a_bound():
    gathering = Gathering()
    assert [gathering.rest_after(seconds) for seconds in (9, 0.25, 0.5, 60, 60, 0)] == [0, 1, 1, 2, 5, 0]


def test_files_move_during_a_rest_which_holds_up_no_exit_and_then_share_a_turn(site, serve, monkeypatch):
    monkeypatch.setattr(Gathering, "rest_after", lambda *_: 3600)
    site.feed(COMMAND)
    site.land("a.csv")
    site.once()
    site.land("b.csv")
    watcher = serve()
    for count, name in enumerate("cde", start=2):
        site.land(f"{name}.csv")
        watcher.wait("delivered", count)
    watcher.close()
    assert len(watcher.events("step")) <= 1
    assert not watcher.service.run.has_stuck_threads
    assert site.once().counts == {"step": 1}


def test_the_archive_is_compared_once_for_many_arrivals(site, serve, monkeypatch):
    stores = ", ".join(f'"{name}"' for name in "abcdef")
    site.feed(f'match = "{{store}}.csv"\nexpect = {{ store = [{stores}] }}\ndue = "06:00"\n{COMMAND}')
    watcher = serve()
    watcher.wait("missing", 6)
    for count, name in enumerate("abcde", start=1):
        if count == 3:
            monkeypatch.setattr(Catalog, "days", None)
            monkeypatch.setattr(Catalog, "recorded_day", None)
        site.land(f"{name}.csv")
        watcher.wait("step", count)
        assert watcher.wait("late", count)[-1].fields == {"store": name}
    assert not watcher.events("failed")
