"""Time `stampsync once` beside `rclone move`, to and from real servers on loopback, at equal concurrency.

python tests/benchmarks/remote.py [--servers minio azurite] [--loads 1000x4 1x262144] [--rounds 3] [--latency-ms 20]
"""

import argparse
import asyncio
import contextlib
import getpass
import json
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from functools import partial
from pathlib import Path

SERVERS = runpy.run_path(str(Path(__file__).parents[1] / "plugins/storage/servers.py"))
KINDS = {
    "minio": SERVERS["Minio"],
    "azurite": SERVERS["Azurite"],
    "openssh": SERVERS["OpenSsh"],
    "sftp-only": partial(SERVERS["OpenSsh"], shell=False),
}
TOOLS = ["stampsync", "rclone"]
AT_ONCE = 64
"""Files under way, for both tools. Each of stampsync's workers has 8 in an object store, and 16 on SFTP."""
COLUMNS = ["wall s", "flushed", "tool CPU", "srv CPU", "peak MB"]
ENV = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "AZURE_", "RCLONE_"))}
ENV |= {"AWS_EC2_METADATA_DISABLED": "true"}
ENV.pop("PYTHONDONTWRITEBYTECODE", None)  # Otherwise each run may compile the libraries again.


def distant_port(server, round_trip_seconds):
    """Give a port that leads to the server, and delays each direction by half of the round trip."""
    loop = asyncio.new_event_loop()

    async def carry(reader, writer):
        with contextlib.suppress(ConnectionError):
            while data := await reader.read(1 << 18):
                loop.call_later(round_trip_seconds / 2, writer.write, data)
        loop.call_later(round_trip_seconds / 2, writer.close)

    async def join(from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", server.port)
        await asyncio.gather(carry(from_client, to_server), carry(from_server, to_client))

    listener = loop.run_until_complete(asyncio.start_server(join, "127.0.0.1", 0))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return listener.sockets[0].getsockname()[1]


def rclone(server, url, port, home, upward):
    options, path = server.options(port), url.partition("://")[2]
    if url.startswith("s3"):
        keys = {key: options[key] for key in ("access_key_id", "secret_access_key")}
        remote = {"type": "s3", "provider": "Minio", "endpoint": options["endpoint_url"], **keys}
    elif url.startswith("az"):
        endpoint = f"{server.endpoint(port)}/lake"
        remote = {"type": "azureblob", "account": "lake", "key": SERVERS["AZURE_KEY"], "endpoint": endpoint}
    else:
        remote = {"type": "sftp", "host": "127.0.0.1", "port": port, "user": getpass.getuser()}
        remote |= {"key_file": options["key_file"]}
        path = server.folder(url)
    ends = ["local", f"remote:{path}"] if upward else [f"remote:{path}", "local"]
    env = {f"RCLONE_CONFIG_REMOTE_{key.upper()}": str(value) for key, value in remote.items()}
    at_once = ["--transfers", str(AT_ONCE), "--checkers", str(AT_ONCE)]
    return ["rclone", "move", "-q", "--config", os.devnull, *at_once, *ends], env


def stampsync(server, url, port, home, upward):
    remote, local = ("destination", "source") if upward else ("source", "destination")
    url, options = server.through(url, port)
    options |= {"trust_server": True} if url.startswith("s3") and not upward else {}
    table = ", ".join(f"{key} = {json.dumps(value)}" for key, value in options.items())
    (home / "stampsync.toml").write_text(
        f'[[feed]]\nname = "{remote}"\n{local} = "local"\n{remote} = "{url}"\n{remote}_options = {{ {table} }}\n'
    )
    flags = ["--settle", "0", "--date", "2024-01-15", "--workers", str(AT_ONCE // (16 if url[:4] == "sftp" else 8))]
    return [sys.executable, "-m", "stampsync", "once", "-q", *flags], {}


def server_seconds(server):
    """CPU time of the server, and of its children that have ended."""
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def measure(command, env, home, server):
    """Give a value for each of COLUMNS. "flushed" adds the time to write out what was left in memory."""
    os.sync()
    before, start = server_seconds(server), time.perf_counter()
    # A child of this process would inherit its peak memory, so a small program does the counting.
    subprocess.run(["time", "-o", home / "usage", "-f", "%U %S %M", *command], cwd=home, env=ENV | env, check=True)
    wall = time.perf_counter() - start
    os.sync()
    flushed = time.perf_counter() - start
    user, system, peak_kib = map(float, (home / "usage").read_text().split())
    time.sleep(0.2)
    return wall, flushed, user + system, server_seconds(server) - before, peak_kib * 1024 / 1e6


def round_trip(tool, server, port, files, size):
    """Move new files to the server and back, and check that they all came home."""
    command_for = {"stampsync": stampsync, "rclone": rclone}[tool]
    with tempfile.TemporaryDirectory() as folder:
        home, url = Path(folder), server.place()
        (local := home / "local").mkdir()
        for number in range(files):
            with (local / f"{number}.bin").open("wb") as file:
                file.writelines(os.urandom(min(1 << 20, size - start)) for start in range(0, size, 1 << 20))
        for upward, expected in ((True, []), (False, [size] * files)):
            yield measure(*command_for(server, url, port, home, upward), home, server)
            assert [file.stat().st_size for file in local.rglob("*.bin")] == expected


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--servers", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    parser.add_argument("--loads", nargs="+", default=["1000x4", "150x2560", "1x262144"], help="FILESxKIB")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--latency-ms", type=float, default=0, help="add this to each round trip")
    given = parser.parse_args()
    print(f"{'medians':42}" + "".join(f"{column:>9}" for column in COLUMNS))
    for name, load in ((name, load) for name in given.servers for load in given.loads):
        (files, kib), results = map(int, load.split("x")), {tool: [] for tool in given.tools}
        with tempfile.TemporaryDirectory() as home, KINDS[name](home) as server:
            port = distant_port(server, given.latency_ms / 1000) if given.latency_ms else server.port
            for number in range(given.rounds):
                for tool in given.tools[:: -1 if number % 2 else 1]:
                    results[tool].append(list(round_trip(tool, server, port, files, kib << 10)))
        for way, label in enumerate(["to", "from"]):
            for tool, rounds in results.items():
                medians = map(statistics.median, zip(*(one[way] for one in rounds), strict=True))
                row = f"{load + ' KiB':15}{label + ' ' + name:16}{tool:11}"
                print(row + "".join(f"{value:9.2f}" for value in medians), flush=True)


if __name__ == "__main__":
    main()
