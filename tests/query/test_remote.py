"""The read-only commands on an archive that is on a real server."""

import json
import os
import runpy
from pathlib import Path

import pytest

pytestmark = pytest.mark.servers
COPY = "date=2024-01-15/a_20240115.csv"


@pytest.mark.parametrize("kind", ["Azurite", "Minio", "OpenSsh"])
def test_a_remote_archive(site, tmp_path_factory, kind):
    servers = runpy.run_path(str(Path(__file__).parents[1] / "plugins/storage/servers.py"))
    site.env = {name: value for name, value in site.env.items() if not name.startswith(("AWS_", "AZURE_", "SSH_"))}
    site.env |= {"AWS_EC2_METADATA_DISABLED": "true"}
    site.env |= dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), os.devnull)
    with servers[kind](tmp_path_factory.mktemp(kind)) as server:
        url, options = server.place(), server.options()
        site.config(
            f'[[feed]]\nname = "sales"\nsource = "landing"\ndestination = "{url}"\nmatch = "{{store}}.csv"\n'
            'expect = { store = ["a", "b", "c"] }\n[feed.destination_options]\n'
            + "".join(f"{key} = {json.dumps(value)}\n" for key, value in options.items())
        )
        site.land("a.csv", "1234")
        site.land("b.csv")
        assert site.once().code == 0
        assert site.run("verify", "--json").counts == {"intact": 2}

        [file] = site.run("inspect", "--json", f"{url}/{COPY}").events()
        assert (file["name"], file["type"], file["size"]) == ("a_20240115.csv", "file", 4)
        [folder] = site.run("inspect", "--json", url).events()
        assert [(child["name"], child["type"]) for child in folder["children"]] == [("date=2024-01-15", "folder")]
        assert site.run("inspect", "--json", f"{url}/nothing").events()[0]["exists"] is False
        assert f"  {COPY}\n" in site.run("log", "--manifest").out

        server.write(url, COPY, b"1235")
        server.write(url, "date=2024-01-16/c_20240116.csv", b"by hand")
        result = site.run("verify", "--json")
        assert (result.code, result.counts) == (1, {"intact": 1, "changed": 1, "unrecorded": 1})
        assert site.run("status", "--json", "--date", "2024-01-16", "--timeout", "1m").counts == {
            "on_time": 1,
            "missing": 2,
        }
