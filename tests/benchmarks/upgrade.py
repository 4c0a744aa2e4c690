"""How long a ledger of format 1 with five million files takes to migrate."""

import contextlib
import sqlite3
import tempfile
import time
from pathlib import Path

from stampsync.ledger import Ledger

FILL = """WITH RECURSIVE numbers(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers LIMIT 5000000),
    named AS (SELECT n, date('2024-02-01', (n / 10000) || ' days') AS day, 'S' || (n % 10000) AS store FROM numbers)
    INSERT INTO files SELECT NULL, 1, 1, n, 'delivered', day, store || '.csv', 'date=' || day || '/' || store || '.csv',
        1, 4, 'blake3:' || hex(randomblob(32)), json_object('store', store), n || ':4:' || n, n, 1, NULL, n, 1
    FROM named"""

with tempfile.TemporaryDirectory(dir="/var/tmp") as state:
    with contextlib.closing(sqlite3.connect(Path(state, "ledger.sqlite"))) as old:
        old.executescript(f"{(Path(__file__).parents[1] / 'ledger/format_1/ledger.sql').read_text()}; {FILL}")
        old.executescript(f"PRAGMA application_id = {int.from_bytes(b'stmp')}; PRAGMA user_version = 1")
    began = time.perf_counter()
    with Ledger(Path(state)) as ledger:
        seconds = time.perf_counter() - began
        print(f"{ledger.database.rows('SELECT count(*) FROM files')[0][0]:,} rows in {seconds:.1f} s")
