"""Which files a feed has for a date. The archive is the truth about files; the ledger is their index and history.

The roster, the steps, `status` and `log --latest` all ask here, and so they cannot disagree.
"""

from stampsync.catalog.day import Day
from stampsync.catalog.feed import Catalog
from stampsync.catalog.files import File
from stampsync.catalog.identity import identify_feeds

__all__ = ["Catalog", "Day", "File", "identify_feeds"]
