"""The tests run with every extra installed, which would hide an import that a plugin's own extra does not bring."""

import ast
import sys
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parent.parent
PARTS = {
    "azure": ["plugins/stampsync_azure/*.py", "stampsync/plugin/http.py", "stampsync/plugin/curl_thread.py"],
    "notify": ["plugins/stampsync_notify/*.py"],
    "pgp": ["plugins/stampsync_pgp/*.py"],
    "postgres": ["plugins/stampsync_tables/*.py"],
    "s3": ["plugins/stampsync_s3/*.py", "stampsync/plugin/http.py", "stampsync/plugin/curl_thread.py"],
    "sftp": ["plugins/stampsync_sftp/*.py"],
}


def brought_by(name, extra=""):
    found = {canonicalize_name(name)}
    for needed in map(Requirement, metadata.requires(name) or ()):
        if not needed.marker or needed.marker.evaluate({"extra": extra}):
            found = found.union(*(brought_by(needed.name, one) for one in needed.extras or [""]))
    return found


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
            yield from (name.partition(".")[0] for name in names)


@pytest.mark.parametrize("extra", PARTS)
def test_an_extra_brings_all_that_its_plugin_imports(extra):
    installed, owners = brought_by("stampsync", extra), metadata.packages_distributions()
    modules = {name for pattern in PARTS[extra] for path in ROOT.glob(pattern) for name in imported_by(path)}
    libraries = {name for name in modules - sys.stdlib_module_names if not name.startswith("stampsync")}
    assert libraries
    assert {name for name in libraries if installed.isdisjoint(map(canonicalize_name, owners[name]))} == set()
