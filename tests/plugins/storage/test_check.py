"""What `stampsync check` finds with no server."""

import pytest


def two_feeds(site, first, second, source="landing"):
    site.config(
        f'[[feed]]\nname = "one"\nsource = "landing"\ndestination = "raw/1"\n{first}\n'
        f'[[feed]]\nname = "two"\nsource = "{source}"\ndestination = "raw/2"\n{second}\n'
    )
    (site.home / source).mkdir(exist_ok=True)
    return site.run("check")


@pytest.mark.parametrize(
    ("first", "second", "source"),
    [
        ("", "", "landing"),
        ('match = "*.csv"', 'match = "sales_*"', "landing"),
        ('match = "{store}_{date:%Y%m%d}.csv"', 'match = "ST*.CSV"', "landing"),
        ('match = "*.csv"', 'match = "sales_{date}.csv"', "landing/below"),
        ('match = "below/*"', "", "landing/below"),
    ],
)
def test_two_feeds_that_could_match_one_file_fail(site, first, second, source):
    result = two_feeds(site, first, second, source)
    assert (result.code, "also matches" in result.out) == (1, True)


@pytest.mark.parametrize(
    ("first", "second", "source"),
    [
        ('match = "*.csv"', 'match = "*.json"', "landing"),
        ('exclude = "sales_*"', 'match = "sales_*.csv"', "landing"),
        ('exclude = "below/**"', "", "landing/below"),
    ],
)
def test_two_feeds_that_share_only_a_folder_pass(site, first, second, source):
    assert two_feeds(site, first, second, source).code == 0


def test_a_file_that_both_match_is_named(site):
    site.land("7a7.csv")
    assert "also matches 7a7.csv" in two_feeds(site, 'match = "7??.csv"', 'match = "??7.csv"').out
