"""Check and load one large encrypted file, beside `gpg --decrypt`.

python encrypted.py FOLDER [make] [gpg] [check] [load]
"""

import os
import random
import subprocess
import sys
from pathlib import Path

from common import with_memory

SIZE, PASSPHRASE = 2_000_000_000, "benchmark"
FEED = """[[feed]]
name = "bank"
source = "landing"
destination = "raw"
decrypt = { key_file = "ours.key", passphrase = "benchmark", signer = "bank.asc" }
[[feed.check]]
type = "table"
"""
GPG = ["gpg", "--homedir", "home", "-q", "--batch", "--pinentry-mode", "loopback", "--passphrase", PASSPHRASE]
ONCE = [sys.executable, "-m", "stampsync", "once", "--settle", "0", "--strict"]


def make():
    """Rows of about 400 bytes, signed, and compressed as GnuPG does by default."""
    Path("home").mkdir(0o700), Path("landing").mkdir()
    for name in ("ours", "bank"):
        subprocess.run([*GPG, "--quick-gen-key", name, "future-default"], check=True)
    subprocess.run([*GPG, "-o", "ours.key", "--export-secret-keys", "ours"], check=True)
    subprocess.run([*GPG, "-o", "bank.asc", "--export", "bank"], check=True)
    chance = random.Random(1)
    notes = [chance.randbytes(185).hex() for _ in range(20)]
    block = "".join(f"{n},{chance.random()},{chance.choice(notes)}\n" for n in range(50_000)).encode()
    command = [*GPG, "-r", "ours", "-u", "bank", "-o", "landing/day.csv.pgp", "-se"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as gpg:
        gpg.stdin.writelines([b"id,amount,note\n", *[block] * -(-SIZE // len(block))])


def measure(name, command):
    print("{}: {:.1f} s, {:.0f} MB".format(name, *with_memory(command, ".")))


if __name__ == "__main__":
    os.makedirs(sys.argv[1], exist_ok=True)
    os.chdir(sys.argv[1])
    for part in sys.argv[2:] or ["make", "gpg", "check", "load"]:
        if part == "make":
            make()
        elif part == "gpg":
            measure("gpg --decrypt", [*GPG, "--decrypt", "landing/day.csv.pgp"])
        else:
            Path("stampsync.toml").write_text(FEED + '[[feed.step]]\ntype = "load"\ntable = "t"\n' * (part == "load"))
            measure(part, ONCE)
    subprocess.run(["gpgconf", "--homedir", "home", "--kill", "all"], check=True)
