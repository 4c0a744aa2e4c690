"""Time `stampsync once` beside `rclone move`, to and from real servers on loopback.

python tests/benchmarks/remote.py [--servers minio azurite openssh] [--files 2000] [--large-mib 512] [--rounds 3]
"""

import argparse
import getpass
import json
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SERVERS = runpy.run_path(str(Path(__file__).parents[1] / "storage/servers.py"))
KINDS = {"minio": SERVERS["Minio"], "azurite": SERVERS["Azurite"], "openssh": SERVERS["OpenSsh"]}
TOOLS = ["stampsync", "rclone", "rclone-blind"]
ENV = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "AZURE_", "RCLONE_"))}
ENV |= {"AWS_EC2_METADATA_DISABLED": "true"}


def rclone_remote(server, url):
    """Give rclone's name for a place, and the environment that defines it."""
    options, path = server.options(), url.partition("://")[2]
    if url.startswith("s3"):
        keys = {key: options[key] for key in ("access_key_id", "secret_access_key")}
        remote = {"type": "s3", "provider": "Minio", "endpoint": options["endpoint_url"], **keys}
    elif url.startswith("az"):
        endpoint = f"http://127.0.0.1:{server.port}/lake"
        remote = {"type": "azureblob", "account": "lake", "key": SERVERS["AZURE_KEY"], "endpoint": endpoint}
    else:
        remote = {"type": "sftp", "host": "127.0.0.1", "port": server.port, "user": getpass.getuser()}
        remote |= {"key_file": options["key_file"]}
        path = server.folder(url)
    return f"remote:{path}", {f"RCLONE_CONFIG_REMOTE_{key.upper()}": str(value) for key, value in remote.items()}


def command_for(tool, server, url, home, upward):
    if tool.startswith("rclone"):
        remote, env = rclone_remote(server, url)
        if tool == "rclone-blind":  # As on an SFTP-only account, where it cannot run md5sum and so verifies nothing.
            env |= {"RCLONE_SFTP_SHELL_TYPE": "none", "RCLONE_SFTP_DISABLE_HASHCHECK": "true"}
        return [
            "rclone",
            "move",
            "-q",
            "--config",
            os.devnull,
            *(["local", remote] if upward else [remote, "local"]),
        ], env
    remote, local = ("destination", "source") if upward else ("source", "destination")
    options = server.options() | ({"trust_server": True} if url.startswith("s3") and not upward else {})
    table = ", ".join(f"{key} = {json.dumps(value)}" for key, value in options.items())
    (home / "stampsync.toml").write_text(
        f'[[feed]]\nname = "{remote}"\n{local} = "local"\n{remote} = "{url}"\n{remote}_options = {{ {table} }}\n'
    )
    return [sys.executable, "-m", "stampsync", "once", "-q", "--settle", "0", "--date", "2024-01-15"], {}


def server_seconds(server):
    """CPU time of the server, and of its children that have ended."""
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def measure(command, env, home, server):
    """Give wall seconds, the tool's CPU seconds, the server's, and the tool's peak memory in MB."""
    os.sync()
    before, start = server_seconds(server), time.perf_counter()
    # A child of this process would inherit its peak memory, so a small program does the counting.
    subprocess.run(["time", "-o", home / "usage", "-f", "%U %S %M", *command], cwd=home, env=ENV | env, check=True)
    wall = time.perf_counter() - start
    user, system, peak_kib = map(float, (home / "usage").read_text().split())
    time.sleep(0.2)
    return wall, user + system, server_seconds(server) - before, peak_kib * 1024 / 1e6


def round_trip(tool, server, files, size):
    """Move new files to the server and back, and check that they all came home."""
    with tempfile.TemporaryDirectory() as folder:
        home, url = Path(folder), server.place()
        (local := home / "local").mkdir()
        for number in range(files):
            with (local / f"{number}.bin").open("wb") as file:
                file.writelines(os.urandom(min(1 << 20, size - start)) for start in range(0, size, 1 << 20))
        for upward, expected in ((True, []), (False, [size] * files)):
            yield measure(*command_for(tool, server, url, home, upward), home, server)
            assert [file.stat().st_size for file in local.rglob("*.bin")] == expected


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--servers", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    parser.add_argument("--files", type=int, default=2000)
    parser.add_argument("--large-mib", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    loads = {f"{given.files} x 4 KiB": (given.files, 4096), f"1 x {given.large_mib} MiB": (1, given.large_mib << 20)}
    print(f"{'medians':46}{'wall s':>9}{'tool CPU':>9}{'srv CPU':>9}{'peak MB':>9}")
    for name in given.servers:
        tools = [tool for tool in given.tools if tool != "rclone-blind" or name == "openssh"]
        for load, (files, size) in loads.items():
            if not files * size:
                continue
            with tempfile.TemporaryDirectory() as home, KINDS[name](home) as server:
                rounds = [
                    {tool: list(round_trip(tool, server, files, size)) for tool in tools} for _ in range(given.rounds)
                ]
            for way, label in enumerate(["to", "from"]):
                for tool in tools:
                    medians = map(statistics.median, zip(*(results[tool][way] for results in rounds), strict=True))
                    row = f"{load:16}{label + ' ' + name:16}{tool:14}" + "".join(f"{value:9.2f}" for value in medians)
                    print(row, flush=True)


if __name__ == "__main__":
    main()
