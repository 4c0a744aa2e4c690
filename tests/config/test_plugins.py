import pytest

FEEDS = """
[[feed]]
name = "odd"
source = "odd://place"
destination = "raw"
[[feed]]
name = "plain"
source = "landing"
destination = "raw"
"""


def install(site, source):
    info = site.home / "site" / "odd-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: odd\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[stampsync]\nodd = odd\n")
    (info.parent / "odd.py").write_text(f"from stampsync.plugin import hookimpl, needs_extra\n{source}")
    site.env["PYTHONPATH"] = str(info.parent)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("raise RuntimeError('boom')", "boom"),
        ("@hookimpl\ndef stampsync_backend(): ...", "stampsync_backend"),
        ("@hookimpl\ndef stampsync_backends(): return {'odd': lambda url, settings: 1 / 0}", "ZeroDivisionError"),
        (
            "def make(url, settings):\n with needs_extra('odd'): import absent_library\n"
            "@hookimpl\ndef stampsync_backends(): return {'odd': make}",
            "pip install '.[odd]'",
        ),
    ],
)
def test_a_broken_plugin_stops_only_its_own_feed(site, source, reason):
    install(site, source)
    site.config(FEEDS)
    site.land("a.csv")
    result = site.once()
    assert (result.code, result.counts) == (1, {"delivered": 1, "failed": 1})
    assert reason in result.events("failed")[0]["reason"]


def test_plugins_lists_packages_and_faults(site):
    install(site, "raise RuntimeError('boom')")
    listed = {plugin["name"]: plugin for plugin in site.run("plugins", "--json").events()}
    assert (listed["odd"]["package"], listed["odd"]["error"]) == ("odd 1.0", "RuntimeError: boom")
    assert (listed["local"]["backends"], listed["tables"]["steps"]) == (["file"], ["merge", "load"])


def test_a_plain_run_imports_no_plugin_and_no_slow_library(site):
    site.env["PYTHONVERBOSE"] = "1"
    imported = {line.split("'")[1] for line in site.run("once").err.splitlines() if line.startswith("import '")}
    assert "stampsync.engine.move.passes" in imported
    slow = {"structlog", "tqdm", "watchdog", "holidays", "prometheus_client", "importlib.metadata"}
    assert not {name for name in imported if name in slow or name.startswith("stampsync_")}
