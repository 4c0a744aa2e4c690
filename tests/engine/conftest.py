import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

NOBODY = 65534

# The interpreter may lie where that user cannot read, so all that a run needs is loaded first.
AS_NOBODY = f"""
import os, sys, blake3, difflib, encodings.utf_8_sig, shutil, structlog
import stampsync.cli.once, stampsync.cli.status, stampsync.ledger
from pathlib import Path
if os.environ.get("STAMPSYNC_STATE"):
    stampsync.ledger.Ledger(os.environ["STAMPSYNC_STATE"]).close()
stampsync.ledger.Ledger(Path.cwd() / ".stampsync").close()
for path in (".stampsync", ".stampsync/ledger.sqlite"):
    os.chown(path, {NOBODY}, {NOBODY})
os.setgroups([]); os.setgid({NOBODY}); os.setuid({NOBODY})
del sys.argv[1:4]
stampsync.cli.main()
"""


@pytest.fixture
def guest_site(site):
    """A site whose command is not run by root. Where the tests are, it does not own the landed files either."""
    if os.geteuid():
        yield site
        return
    guest = type(site)(Path(tempfile.mkdtemp(dir="/tmp")).resolve())
    for folder in (guest.home, guest.landing):
        folder.chmod(0o777)
    start = guest.start
    guest.start = lambda *arguments: start(*arguments, under=[sys.executable, "-c", AS_NOBODY])
    yield guest
    shutil.rmtree(guest.home)
