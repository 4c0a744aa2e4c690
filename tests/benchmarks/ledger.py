"""What a ledger on PostgreSQL costs, beside SQLite. Give the URL of a scratch database on this machine."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psycopg

FILES, ROUNDS = 20_000, 5
URL = sys.argv[1]
COST = """SELECT xact_commit, active_time FROM pg_stat_database WHERE datname = current_database()"""


def timed(state):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as landing, tempfile.TemporaryDirectory(dir="/var/tmp") as home:
        command = [sys.executable, "-m", "stampsync", "once", landing, "raw", "-q", "--settle", "0", "--state", state]
        subprocess.run(command, cwd=home, check=True)
        for number in range(FILES):
            Path(landing, f"{number}.csv").write_bytes(os.urandom(4096))
        os.sync()
        began = time.perf_counter()
        subprocess.run(command, cwd=home, check=True)
        seconds = time.perf_counter() - began
        if os.listdir(landing):
            raise SystemExit("files were left")
        return seconds


with psycopg.connect(URL, autocommit=True) as server:
    pairs, costs = [], []
    for _ in range(ROUNDS):
        before = server.execute(COST).fetchone()
        pairs.append((timed("state"), timed(f"{URL}?schema=benchmark")))
        time.sleep(1)
        costs.append([late - early for early, late in zip(before, server.execute(COST).fetchone(), strict=True)])
        server.execute("DROP SCHEMA benchmark CASCADE")
sqlite, postgres = map(statistics.median, zip(*pairs, strict=True))
print(f"SQLite {sqlite:.2f} s, PostgreSQL {postgres:.2f} s, ratio {statistics.median(b / a for a, b in pairs):.2f}")
transactions, milliseconds = map(statistics.median, zip(*costs, strict=True))
print(f"{transactions} transactions, and {milliseconds:.0f} ms in which the server was active")
