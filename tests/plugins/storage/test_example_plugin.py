"""The example in the docs passes the suite, and works when it is installed as its users would install it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[3]
EXAMPLE = PROJECT / "docs/examples/stampsync-sqlite"
WAY_OUT = '[[feed]]\nname = "out"\nsource = "sqlite://files.db"\ndestination = "raw"\n'


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_it_passes_the_conformance_suite(tmp_path):
    copy = shutil.copytree(EXAMPLE, tmp_path / "example")
    report = run(sys.executable, "-m", "pytest", "-q", "--basetemp", tmp_path / "temp", cwd=copy)
    assert "passed" in report
    assert "skipped" not in report


@pytest.mark.servers  # It needs a package index.
def test_files_move_through_it_beside_the_built_wheel(site, tmp_path_factory):
    work = tmp_path_factory.mktemp("install")
    litter = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__")
    checkout = shutil.copytree(PROJECT, work / "checkout", ignore=litter)
    env = {name: value for name, value in site.env.items() if name != "PYTHONPATH"}
    run(sys.executable, "-m", "venv", work / "env")
    pip, stampsync = work / "env/bin/pip", work / "env/bin/stampsync"
    run(pip, "wheel", "--no-deps", "--wheel-dir", work, checkout, env=env)
    run(pip, "install", *work.glob("stampsync-*.whl"), checkout / EXAMPLE.relative_to(PROJECT), env=env)

    site.config((EXAMPLE / "stampsync.toml").read_text() + WAY_OUT)
    site.land("ST001.csv", b"1,one\n")
    site.land("ST002.csv", b"2,tw")
    (site.home / "files.db").touch()
    for feed in ("sales", "out"):
        arguments = ("once", "--json", "--settle", "0", "--date", "2024-01-15", "--feed", feed)
        assert json.loads(run(stampsync, *arguments, cwd=site.home, env=env).splitlines()[-1])["delivered"] == 1
    assert os.listdir(site.landing) == ["ST002.csv"]
    assert site.files("raw") == {"date=2024-01-15/ST001_20240115.csv": b"1,one\n"}
    assert "ST002 missing for 2024-01-15" in (site.home / "journal.txt").read_text()
    assert "its last line has no end" in (site.home / "journal.txt").read_text()
    plugins = run(stampsync, "plugins", cwd=site.home, env=env)
    assert "stampsync-sqlite" in plugins
    assert "pip install '.[s3]'" in plugins
