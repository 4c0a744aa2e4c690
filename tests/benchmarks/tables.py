"""Time merge and load against DuckDB, `sqlite3 .import` and `psql \\copy`, on the same archived files.

Each time is a whole process, start-up included. The files are delivered first, so stampsync's time is the step's.
The PostgreSQL server is a temporary one, with default settings. With `--form`, the files are zips or workbooks.
DuckDB needs an extension for either, so it is given them unzipped, with that time counted, or read by `fastexcel`.
"""

import argparse
import contextlib
import csv
import glob
import json
import os
import random
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

SALES = ["id", "store", "day", "product", "quantity", "price", "customer", "comment"]
COLUMNS = {
    "sales": SALES,
    "accents": SALES,
    "numbers": [f"measure_{a}{b}" for a in "abcdef" for b in "abcdefghij"],
    "notes": ["id", "subject", "note"],
}
WORDS = "steel oak linen copper garden kitchen lamp chair kettle blanket basket mirror".split()  # noqa: SIM905
ACCENTED = "Größe Müller Käse Bücher schön für Lampe Stuhl Kessel Decke Korb Spiegel".split()  # noqa: SIM905
FEED = '[[feed]]\nname = "sales"\nsource = "landing"\ndestination = "raw"\n'
ONCE = [sys.executable, "-m", "stampsync", "once", "--json", "-q", "--settle", "0", "--date", "2024-01-15"]
DUCKDB = """import duckdb; duckdb.sql('''COPY (SELECT *, '2024-01-15 06:30:00-06:00' AS created FROM
    {source}) TO '{to}' ''')"""
CSV_SOURCE = "read_csv('{}/*.csv', all_varchar = true, union_by_name = true)"
PEERS = {
    "csv": ("", CSV_SOURCE.format("raw/*")),
    "zip": (
        "import glob, zipfile; [zipfile.ZipFile(f).extractall('unzipped') for f in glob.glob('raw/*/*')]; ",
        CSV_SOURCE.format("unzipped"),
    ),
    "xlsx": (
        "import fastexcel, glob, pyarrow; sheets = pyarrow.Table.from_batches("
        "fastexcel.read_excel(f).load_sheet(0, dtypes='string').to_arrow() for f in glob.glob('raw/*/*')); ",
        "sheets",
    ),
}


def make_row(shape, number, pick, comma):
    if shape == "numbers":
        return [str(pick.randrange(10 ** pick.randrange(1, 7))) for _ in COLUMNS[shape]]
    if shape == "notes":
        note = " ".join(pick.choices([*WORDS, f"so{comma}"], k=80)) + "\nmore" * (pick.random() < 0.05)
        return [str(number), pick.choice(WORDS), note]
    words = ACCENTED if shape == "accents" else WORDS
    fields = [f"{number:08}", f"ST{pick.randrange(999):03}", "2024-01-15", f"{comma} ".join(pick.sample(words, 2))]
    fields += [str(pick.randrange(99)), f"{pick.uniform(1, 999):.2f}", f"c{pick.getrandbits(40):x}"]
    return [*fields, " ".join(pick.sample(words, 6))]


def make_lines(shape, quoting, line_end):
    """The header and some rows. `some` has a comma in one field of each row, and `all` puts every field in quotes."""
    pick = random.Random(1)
    rows = (make_row(shape, number, pick, "," * (quoting != "none")) for number in range(50_000))

    def spelled(field):
        return f'"{field}"' if quoting == "all" or "," in field or "\n" in field else field

    return [(",".join(map(spelled, row)) + line_end).encode() for row in (COLUMNS[shape], *rows)]


def repack(path, form):
    if form == "zip":
        with zipfile.ZipFile(path.with_suffix(".zip"), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.write(path, path.name)
    else:
        import xlsxwriter

        with xlsxwriter.Workbook(path.with_suffix(".xlsx"), {"constant_memory": True}) as book, path.open() as file:
            sheet = book.add_worksheet()
            for number, row in enumerate(csv.reader(file)):
                sheet.write_row(number, 0, [*row[:4], int(row[4]), float(row[5]), *row[6:]] if number else row)
    path.unlink()


def fill_archive(home, megabytes, count, table, form):
    header, *lines = table
    rows = round(megabytes * 1e6 / count / statistics.mean(map(len, lines)))
    (home / "landing").mkdir()
    for number in range(count):
        with open(home / "landing" / f"sales{number:05}x.csv", "wb") as file:
            file.write(header)
            for start in range(0, rows, len(lines)):
                file.write(b"".join(lines[: rows - start]))
        if form != "csv":
            repack(Path(file.name), form)
    (home / "stampsync.toml").write_text(FEED)
    subprocess.run(ONCE, cwd=home, check=True, stdout=subprocess.DEVNULL)
    return rows * count


def timed(command, home, script=""):
    """Seconds, peak memory in MB, and output."""
    os.sync()
    with tempfile.TemporaryFile("w+") as given, tempfile.TemporaryFile("w+") as out:
        given.write(script)
        given.seek(0)
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=home, stdin=given, stdout=out)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        out.seek(0)
        output = out.read()
    assert status == 0, output
    return seconds, usage.ru_maxrss * 1024 / 1e6, output


def ours(home, step, rows):
    (home / "stampsync.toml").write_text(f"{FEED}[[feed.step]]\n{step}\n")
    seconds, memory, output = timed(ONCE, home)
    assert sum(json.loads(line).get("rows_written") or 0 for line in output.splitlines()) == rows, output
    return seconds, memory


def race(job, home, rows, turn, url, given):
    """Each turn has an output of its own, which makes stampsync see a new step, and do the date again."""
    files, columns = sorted(home.glob("raw/*/*.csv")), ", ".join(f"{name} text" for name in COLUMNS[given.shape])
    if job in ("merge", "parquet"):
        name = f"out{turn}.{'csv' if job == 'merge' else 'parquet'}"
        step = f'type = "merge"\nto = "{name}"\nadd = {{ created = "{{now}}" }}'
        before, source = PEERS[given.form]
        peer, script = [sys.executable, "-c", before + DUCKDB.format(source=source, to=f"peer-{name}")], ""
    elif job == "sqlite":
        step = f'type = "load"\nurl = "sqlite:///out{turn}.db"\ntable = "sales"'
        peer = ["sqlite3", "-bail", "peer.db"]
        script = f"CREATE TABLE peer ({columns});\n" + "".join(f".import --csv --skip 1 {f} peer\n" for f in files)
    else:
        step = f'type = "load"\nurl = "{url}"\ntable = "sales{turn}"'
        peer = ["psql", "-qX", "-v", "ON_ERROR_STOP=1", url]
        script = f"CREATE TABLE peer ({columns});\n" + "".join(f"\\copy peer FROM '{f}' CSV HEADER\n" for f in files)

    def clear(table):
        for path in (*home.glob("out*"), *home.glob("peer*")):
            path.unlink()
        if job == "postgres":
            subprocess.run([*peer, "-c", f"DROP TABLE {table}", "-c", "CHECKPOINT"], check=True)

    seconds, memory = ours(home, step, rows)
    clear(f"sales{turn}")
    if given.no_peers:
        return seconds, memory, float("nan")
    peer_seconds = timed(peer, home, script)[0]
    clear("peer")
    return seconds, memory, peer_seconds


@contextlib.contextmanager
def postgres():
    places = os.pathsep.join([os.environ["PATH"], *glob.glob("/usr/lib/postgresql/*/bin")])
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as home:
        user = "nobody" if os.geteuid() == 0 else None
        shutil.chown(home, user or os.geteuid())

        def control(*arguments):
            command = [shutil.which("pg_ctl", path=places), "-D", f"{home}/data", *arguments]
            subprocess.run(command, cwd=home, user=user, check=True, stdout=subprocess.DEVNULL)

        control("initdb", "-o", "-U bench -A trust -E UTF8 --no-locale")
        control("start", "-l", f"{home}/log", "-o", f"-h 127.0.0.1 -p {port} -k {home}")
        try:
            yield f"postgresql://bench@127.0.0.1:{port}/postgres"
        finally:
            control("stop")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=500)
    parser.add_argument("--files", type=int, nargs="+", default=[10, 2000])
    parser.add_argument("--quoting", nargs="+", choices=["none", "some", "all"], default=["none", "some"])
    parser.add_argument("--shape", choices=COLUMNS, default="sales", help="a workbook must be of sales")
    parser.add_argument("--crlf", action="store_true")
    jobs = ["merge", "sqlite", "postgres"]
    parser.add_argument("--jobs", nargs="+", choices=[*jobs, "parquet"], default=jobs)
    parser.add_argument("--form", choices=PEERS, default="csv", help="only merge has a peer for zip and xlsx")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-peers", action="store_true")
    given = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed program does not compile itself on every run
    print("job       files  quoting  seconds  peer's  speed ratio  peak MB")
    with postgres() if "postgres" in given.jobs else contextlib.nullcontext() as url:
        for count, quoting in ((count, quoting) for count in given.files for quoting in given.quoting):
            with tempfile.TemporaryDirectory() as folder:
                table = make_lines(given.shape, quoting, "\r\n" if given.crlf else "\n")
                rows = fill_archive(Path(folder), given.megabytes, count, table, given.form)
                for job in given.jobs:
                    turns = [race(job, Path(folder), rows, n, url, given) for n in range(given.rounds)]
                    seconds, memory, peer = zip(*turns, strict=True)
                    seconds, peer = statistics.median(seconds), statistics.median(peer)
                    figures = f"{seconds:7.2f} {peer:7.2f} {peer / seconds:12.2f} {max(memory):8.0f}"
                    print(f"{job:9} {count:5}  {quoting:8} {figures}", flush=True)


if __name__ == "__main__":
    main()
