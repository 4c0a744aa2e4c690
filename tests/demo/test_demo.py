import pytest


def test_it_plays_the_ten_stores_and_leaves_a_folder_to_explore(site):
    site.config("this is not TOML")
    result = site.run("demo", env=site.env | {"STAMPSYNC_CONFIG": "absent.toml"})
    assert (result.code, result.err) == (0, "")
    first, second = result.out.split("The other five arrive.")
    missing = [line[:28] for line in first.splitlines() if " missing for " in line]
    assert missing == [f"ST{number:03} missing for 2024-01-15" for number in range(6, 11)]
    assert "5 delivered, 5 missing" in first
    assert "missing for" not in second
    assert ["ST009" in line for line in second.splitlines() if line.startswith("unusual")] == [True]
    assert len(site.files("stampsync-demo/raw/sales/date=2024-01-15")) == 10

    home = site.home / "stampsync-demo"
    suggestions = [line.split("#")[0].split()[1:] for line in second.splitlines() if line.startswith("  stampsync ")]
    assert len(suggestions) == 4
    for arguments in suggestions:
        tried = site.run(*arguments, cwd=home)
        assert (tried.code, tried.err) == (0, ""), arguments
    status = site.run("status", "--json", cwd=home)
    assert status.counts.keys() >= {"missing", "rejected", "late", "pending", "on_time", "day_off"}
    assert {event["kind"] for event in status.events("stuck")} == {"unmatched", "partial", "waiting"}
    assert "_v2.csv" in site.run("log", "--latest", cwd=home).out


@pytest.mark.parametrize("folder", ["landing", "landing/mine.csv", "landing/mine.csv/below"])
def test_it_refuses_a_place_that_is_in_use(site, folder):
    site.land("mine.csv", "mine")
    result = site.run("demo", folder)
    assert result.code == 2
    assert folder in result.err
    assert site.files(".") == {"landing/mine.csv": b"mine"}
