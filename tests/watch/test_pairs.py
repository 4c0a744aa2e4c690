"""An event in a feed with sidecars calls for a look at a few paths, and not at their whole folder."""

import time

import pytest

from stampsync.local import LocalStore


@pytest.fixture
def listed(monkeypatch):
    folders, real = [], LocalStore.list

    def list_folder(store, folder, *more):
        folders.extend([folder] * (store.local_path.name == "landing"))
        return real(store, folder, *more)

    monkeypatch.setattr(LocalStore, "list", list_folder)
    return folders


@pytest.mark.parametrize("marker_first", [False, True])
def test_a_marker_in_any_letter_case_frees_its_file_with_no_listing(site, serve, listed, marker_first):
    site.feed('settle = 0\nmarker = "{name}.done"')
    for path in ("a.csv", "other.csv", *["B.csv.DONE"] * marker_first):
        site.land(path)
    watcher = serve()
    watcher.rescan()
    listed.clear()
    for path in ("A.CSV.done", "b.csv", *["B.csv.DONE"] * (not marker_first)):
        site.land(path)
    watcher.wait("delivered", 2)
    site.wait_for(lambda: [path.name for path in site.landing.iterdir()] == ["other.csv"], 10)
    assert not listed


def test_a_marker_is_found_when_its_file_comes_again_with_one_in_another_letter_case(site, serve):
    site.feed('settle = 0\nmarker = "{name}.done"')
    watcher = serve()
    for count, ending in enumerate(["DONE", "Done", "dOne", "doNe", "donE", "DOne", "doNE", "DonE"], 1):
        site.land("a.csv", f"version {count}")
        site.land(f"a.csv.{ending}", "")
        watcher.wait("delivered", count)
        site.wait_for(lambda: not any(site.landing.iterdir()), 10)


def test_a_shared_marker_stays_for_a_file_that_is_still_being_written(site, serve, monkeypatch):
    monkeypatch.setattr("stampsync.watch.changes._IF_NO_CLOSE", 3600)
    site.feed('settle = 0\nmarker = "{stem}.fin"')
    watcher = serve()
    site.land("first.csv")
    watcher.wait("waiting")
    site.land("a.fin")
    time.sleep(0.02)  # Change times are only as fine as the kernel's tick.
    with open(site.landing / "a.json", "wb", buffering=0) as file:
        file.write(b"{}")
        site.land("a.csv")
        watcher.wait("delivered")
        site.land("second.csv")
        watcher.wait("waiting", 2)
    watcher.wait("delivered", 2)
    site.wait_for(lambda: not (site.landing / "a.fin").exists(), 10)


def test_a_folder_is_listed_only_once_its_marker_has_come(site, serve, listed):
    site.feed('settle = 0\nmarker = "_SUCCESS"')
    site.land("day/a.csv")
    watcher = serve()
    watcher.rescan()
    listed.clear()
    site.land("day/b.csv")
    watcher.wait("waiting", 2)
    assert not listed
    site.land("_success", "")
    watcher.wait("delivered", 2)


def test_a_folder_that_is_replaced_has_other_files(site, serve):
    site.feed('settle = 0\nmarker = "{name}.done"')
    (site.landing / "day").mkdir()
    watcher = serve()
    site.land("day/a.csv")
    watcher.wait("waiting")
    (site.landing / "day").rename(site.home / "gone")
    site.land("../new/b.csv").parent.rename(site.landing / "day")
    watcher.wait("waiting", 2)
    site.land("day/b.csv.done", "")
    watcher.wait("delivered")
