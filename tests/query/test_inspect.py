import datetime as dt
import os

import pytest


def inspect(site, *arguments):
    result = site.run("inspect", "--json", *arguments)
    assert result.code == 0
    [found] = result.events()
    return found


def test_a_file(site):
    site.feed(top='timezone = "Asia/Tokyo"')
    os.utime(site.land("a.csv", "12345"), (0, 1705298400.25))
    found = inspect(site, "landing/a.csv")
    created = found.pop("created")
    assert created is None or dt.datetime.fromisoformat(created).year > 2024
    modified = "2024-01-15T15:00:00.250000+09:00"
    assert found == {"exists": True, "name": "a.csv", "type": "file", "size": 5, "modified": modified}
    assert inspect(site, "landing/a.csv", "--modified-after", "2024-01-15T15:00")["in_window"] is True
    assert inspect(site, "landing/a.csv", "--modified-after", "1d")["in_window"] is False


@pytest.mark.parametrize("path", ["nothing", "no/such/nothing", "landing/a.csv/nothing"])
def test_an_absent_path_is_no_error(site, path):
    site.land("a.csv")
    found = inspect(site, path)
    assert (found["exists"], found["name"]) == (False, "nothing")
    assert "exists    no" in site.run("inspect", path).out


def test_a_folder_lists_every_child_and_follows_no_link_among_them(site):
    assert inspect(site, "landing/")["children"] == []
    for number in range(6000):
        site.land(str(number), "")
    site.land(".folder/below")
    (site.landing / "link").symlink_to(".folder")
    os.mkfifo(site.landing / "pipe")
    types = {child["name"]: child["type"] for child in inspect(site, "landing")["children"]}
    assert types == {".folder": "folder", "link": "link", "pipe": "other"} | {str(n): "file" for n in range(6000)}


def test_the_window_includes_its_start_and_not_its_end(site):
    for second in range(4):
        os.utime(site.land(str(second)), (0, 1705298400 + second))
    window = ["--modified-after", "2024-01-15T06:00:01Z", "--modified-before", "2024-01-15T07:00:03+01:00"]
    assert [child["name"] for child in inspect(site, "landing", *window)["children"]] == ["1", "2"]
