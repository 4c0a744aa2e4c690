import datetime as dt
import sys

import pytest

AT_A_TIME = """
import sys, time
ahead, real = float(sys.argv[1]) - time.time(), time.time
time.time = lambda: real() + ahead
del sys.argv[1:5]
import stampsync.cli
stampsync.cli.main()
"""


@pytest.fixture
def at(site):
    """Run the command as if it were a time in UTC."""

    def run(moment, *arguments, as_json=True):
        now = dt.datetime.fromisoformat(f"{moment}Z").timestamp()
        options = [*["--json"] * as_json, *["--settle", "0"] * (arguments[0] == "once")]
        return site.run(*arguments, *options, under=[sys.executable, "-c", AT_A_TIME, str(now)])

    return run
