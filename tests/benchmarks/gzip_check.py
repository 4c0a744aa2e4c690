"""What `check_format` costs on a gzip file that holds 1 GB of CSV."""

import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from isal import igzip


def timed(original, check):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as landing, tempfile.TemporaryDirectory(dir="/var/tmp") as home:
        shutil.copy(original, landing)
        feed = f'[[feed]]\nname = "a"\nsource = "{landing}"\ndestination = "raw"\ncheck_format = {check}'
        Path(home, "stampsync.toml").write_text(feed)
        os.sync()
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", "stampsync", "once", "-q", "--settle", "0"], cwd=home, check=True)
        if os.listdir(landing):
            raise SystemExit("the file was left")
        return time.perf_counter() - began


with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
    number = random.Random(1).randrange
    block = "".join(f"{n},ST{number(999)},2024-01-15,item {number(9999)},{number(10**5)}\n" for n in range(10**5))
    with igzip.open(path := Path(folder, "sales.csv.gz"), "wt") as file:
        file.writelines([block] * (10**9 // len(block)))
    pairs = [(timed(path, "true"), timed(path, "false")) for _ in range(3)]
    checked, plain = map(statistics.median, zip(*pairs, strict=True))
    print(f"{path.stat().st_size / 1e6:.0f} MB: {checked:.2f} s with the check, and {plain:.2f} s without")
