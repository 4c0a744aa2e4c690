"""It works outside the checkout, installed as users install it, with none of the extras."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.servers  # It needs a package index.


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_plays_the_demo(site, tmp_path_factory, origin):
    def run(*command, cwd=site.home, code=0):
        result = subprocess.run(list(map(str, command)), cwd=cwd, env=site.env, capture_output=True, text=True)
        assert result.returncode == code, result.stdout + result.stderr
        return result.stdout

    work = tmp_path_factory.mktemp("install")
    litter = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__")
    checkout = shutil.copytree(Path(__file__).parent.parent, work / "checkout", ignore=litter)
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--outdir", work, checkout)
    else:
        for command in (["init"], ["add", "."], ["commit", "-m", "Test"]):
            run("git", "-c", "user.name=test", "-c", "user.email=test@localhost", *command, cwd=checkout)
    run(sys.executable, "-m", "venv", work / "env")
    run(work / "env/bin/pip", "install", *(work.glob("*.whl") if origin == "wheel" else [f"git+{checkout.as_uri()}"]))
    shutil.rmtree(checkout)

    stampsync = work / "env/bin/stampsync"
    assert "ST006 missing for 2024-01-15" in run(stampsync, "demo", "played")
    run(stampsync, "status", "--html", "page.html", cwd=site.home / "played")
    run(stampsync, "init")
    assert "pip install '.[s3]'" in run(stampsync, "plugins")
    assert "pip install '.[s3]'" in run(stampsync, "once", "s3://bucket/in", "out", code=1)
