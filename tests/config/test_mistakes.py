"""A mistake gets one message and exit 2, and nothing is touched."""

import datetime as dt
import os

import pytest

from stampsync.config import Choice, load_config
from stampsync.plugin import ConfigError, parse_duration, parse_size


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("keep_sorce = true", "feed 'sales': unknown setting 'keep_sorce'; did you mean 'keep_source'?"),
        ('keep_source = "yes"', "keep_source: expected 'bool', got 'str'"),
        ('on_reject = "quarentine"', "on_reject: 'quarentine' is not valid; did you mean 'quarantine'?"),
        ('min_size = "1K"', "min_size: '1K' is not a size"),
        ("min_size = 9\nmax_size = 8", "max_size is below min_size"),
        ('settle = "soon"', "settle: 'soon' is not a duration"),
        ("settle = -1", "settle: '-1' is not a duration"),
        ('mode = "4755"', "mode: '4755' is not a mode"),
        ('layout = "{stampd}"', "did you mean 'stamped'?"),
        ('layout = "../{name}"', "inside the destination"),
        ('match = "{store}.csv"\nexpect = { stor = ["a"] }', "did you mean 'store'?"),
        ('match = "{store}.csv"\nexpect = { store = [] }', "needs a list of values"),
        ('expect = true\ndue = "25:00"', "due: '25:00' is not a time of day"),
        ('due = "06:00"', "needs `expect`"),
        ('workdays = ["mun"]', "workdays: 'mun' is not a day"),
        ('holidays = ["Narnia"]', "holidays: 'Narnia' is not"),
        ('modified_after = "01/02/2024"', "ambiguous"),
        ('on_reject = "quarantine"\nquarantine = "landing/bad"', "lies inside, the source"),
        ('marker = "{name}"', "a name of its own"),
        ('exclude = "${NOT_SET_ANYWHERE}"', "NOT_SET_ANYWHERE is not set"),
        ('[[feed.step]]\ntype = "marge"', "step 1: unknown type 'marge'; did you mean 'merge'?"),
        ('[[feed.step]]\ntype = "command"\ncommand = ["true"]\nwen = 1', "did you mean 'when'?"),
        ('[[notify]]\ntype = "webhook"\non = ["mising"]', "did you mean 'missing'?"),
        ('[[feed]]\nname = "sales"\nsource = "a"\ndestination = "b"', "another feed has this name"),
        ('[[feed]]\nname = "b"\nsource = "a"', "feed 'b': missing setting 'destination'"),
        ('[[feed]]\nname = "b"\nsource = "s4://a"\ndestination = "b"', "did you mean 's3'?"),
        ("match = ", "not valid TOML"),
    ],
)
def test_a_wrong_setting_is_named(site, settings, message):
    site.feed(settings)
    with pytest.raises(ConfigError) as raised:
        load_config(Choice(config=site.home / "stampsync.toml"))
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--date", "01/02/2024"], "ambiguous"),
        (["--to", "today"], "--to needs --date"),
        (["--date", "today", "--to", "yesterday"], "is before"),
        (["--date", "2000-01-01", "--to", "2024-01-01"], "at most 3,660 days"),
        (["--config", "absent.toml"], "No such file"),
        (["--feed", "landin"], "did you mean 'landing'?"),
        (["--workers", "0"], "from 1 to 64"),
        (["landing", "landing/raw"], "lies inside"),
        (["landing", "alias"], "lies inside"),
        (["landing", ""], "is empty"),
        (["landing/a.csv"], "is a file"),
    ],
)
def test_a_wrong_argument_touches_nothing(site, arguments, message):
    site.land("a.csv")
    (site.home / "alias").symlink_to("landing")
    result = site.run("once", *arguments)
    assert (result.code, result.out, result.err.count("\n")) == (2, "", 1)
    assert message in result.err
    assert (sorted(os.listdir(site.home)), os.listdir(site.landing)) == (["alias", "landing"], ["a.csv"])


@pytest.mark.parametrize("source", ["landing/acme", "raw", "."])
def test_a_one_off_feed_may_not_overlap_a_configured_one(site, source):
    site.feed()
    result = site.once(source, "../elsewhere")
    assert result.code == 2
    assert "overlaps feed 'sales'" in result.err


def test_a_config_as_notepad_saves_it(site):
    site.feed('expect = true\ndue = "6:30 PM"\nmodified_after = 2024-01-01', top='timezone = "america/chicago"')
    path = site.home / "stampsync.toml"
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    (feed,) = load_config(Choice(config=path)).feeds
    assert feed.calendar.due == dt.time(18, 30)
    assert feed.modified_after == dt.datetime(2024, 1, 1, 6, tzinfo=dt.UTC)


def test_units():
    assert [parse_size(text) for text in (7, "1KB", "1 kib", "1.5MiB", "2 bytes")] == [7, 1000, 1024, 1572864, 2]
    assert [parse_duration(text) for text in (0, "500ms", "1h30m", "2 days")] == [0, 0.5, 5400, 172800]
