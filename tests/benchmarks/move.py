"""Time `stampsync once` beside other movers, each until its data is on disk. They take turns; medians are shown."""

import argparse
import random
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from common import GIB, KIB, MIB, clear, count_files, flat, land, timed


def mixed():
    sizes = random.Random(2)
    return ((f"d{number % 20}/f{number}.csv", int(2 ** sizes.uniform(8, 21))) for number in range(4000))


SHAPES = {
    "small": lambda: flat(20_000, 4 * KIB),
    "medium": lambda: flat(200, 5 * MIB),
    "large": lambda: flat(1, GIB),
    "mixed": mixed,
    "folders": lambda: ((f"p{number % 10}/d{number % 500}/f{number}.csv", 16 * KIB) for number in range(10_000)),
    "dated": lambda: (
        (f"ST{n % 400:04}/sales_ST{n % 400:04}_2024{n // 12_000 + 3:02}{n // 400 % 30 + 1:02}.csv", 2 * KIB)
        for n in range(24_000)
    ),
    "stores": lambda: ((f"region{n % 40}/sales_ST{n:05}_20240115.csv", 2 * KIB) for n in range(24_000)),
    "one-each": lambda: ((f"d{number}/f.csv", 4 * KIB) for number in range(5000)),
}
TOOLS = {
    "stampsync": ["stampsync", "once", "{src}", "{dst}", "--settle", "0"],
    "rclone": ["rclone", "--config", "/dev/null", "move", "{src}/", "{dst}/"],
    "rsync-fsync": ["rsync", "-a", "--fsync", "--remove-source-files", "{src}/", "{dst}/"],
    "rsync": ["rsync", "-a", "--remove-source-files", "{src}/", "{dst}/"],
    "cp+rm": ["sh", "-c", 'cp -a "$0/." "$1" && find "$0" -type f -delete', "{src}", "{dst}"],
    "calls-only": [sys.executable, str(Path(__file__).resolve().with_name("floor.py")), "{src}", "{dst}"],
    "hash-only": ["sh", "-c", 'find "$0" -type f -exec b3sum --num-threads 1 --no-mmap {{}} +', "{src}"],
}


def measure(shape, tools, rounds, source_parent, disk):
    seconds = defaultdict(list)
    with tempfile.TemporaryDirectory(dir=disk) as near, tempfile.TemporaryDirectory(dir=source_parent) as far:
        for number, tool in enumerate(tools * rounds):
            src, dst = Path(far, f"landing{number}"), Path(near, str(number), "raw")
            land(src, SHAPES[shape]())
            dst.mkdir(parents=True)
            landed = count_files(src)
            seconds[tool].append(timed([word.format(src=src, dst=dst) for word in TOOLS[tool]], dst.parent))
            if tool != "hash-only" and (count_files(src), count_files(dst)) != (0, landed):
                raise SystemExit(f"{tool} did not move every file")
            if landed < 1000:  # Just after many files are deleted, ext4 with no journal is slow to make new ones.
                clear(src, dst)
    return {tool: statistics.median(times) for tool, times in seconds.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=list(TOOLS)[:5])
    parser.add_argument("--where", nargs="+", choices=["across", "within"], default=["across", "within"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--disk", default="/var/tmp", help="a folder on the destination's filesystem")
    parser.add_argument("--other", default="/dev/shm", help="a folder on another filesystem")
    options = parser.parse_args()
    for where in options.where:
        print(f"\n| {where} | {' | '.join(options.tools)} | speed-up |\n{'|---' * (len(options.tools) + 2)}|")
        for shape in options.shapes:
            parent = options.other if where == "across" else options.disk
            medians = measure(shape, options.tools, options.rounds, parent, options.disk)
            rivals = [medians[tool] for tool in ("rclone", "rsync-fsync") if tool in medians]
            ratio = f"{min(rivals) / medians['stampsync']:.2f}x" if rivals and "stampsync" in medians else ""
            print(f"| {shape} | {' | '.join(f'{time:.2f}' for time in medians.values())} | {ratio} |", flush=True)


if __name__ == "__main__":
    main()
