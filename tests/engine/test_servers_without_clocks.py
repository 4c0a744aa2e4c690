"""An SFTP server has no ctime, and only whole seconds. Here a local folder stands in for that."""

import os

import pytest
from msgspec.structs import replace

import stampsync
from stampsync.local import source, store


@pytest.fixture
def once(site, monkeypatch):
    def describe(*arguments, real=store.describe):
        entry = real(*arguments)
        return replace(
            entry, changed_ns=None, sees_writers=False, identity=f"{entry.size}:{entry.modified_ns // 10**9}"
        )

    monkeypatch.setattr(store, "describe", describe)
    monkeypatch.setattr(source, "_is_listed_version", lambda *_: True)
    config = site.home / "stampsync.toml"
    return lambda **options: [event.event for event in stampsync.once(config=config, **options)][:-1]


def test_what_was_seen_before_need_not_settle_again(site, once, monkeypatch):
    site.feed()
    site.land("empty.csv", "")
    assert once(settle=0.3) == ["rejected"]
    monkeypatch.setattr("stampsync.engine.run.counted", lambda *_: pytest.fail("it waited"))
    assert once(settle=0.3) == ["rejected"]


def test_a_dry_run_does_not_call_an_old_file_unsettled(site, once):
    site.feed("expect = true")
    site.land("a.csv")
    assert once(dry_run=True) == ["delivered"]


def test_a_kept_file_that_is_corrected_within_its_second_is_read_again(site, once):
    site.feed("keep_source = true")
    file = site.land("a.csv", "one")
    then = file.stat().st_mtime
    assert once(settle=0) == ["delivered"]
    os.utime(site.land("a.csv", "two"), (then, then))
    assert (once(settle=0), once(settle=0)) == (["delivered"], ["unchanged"])
