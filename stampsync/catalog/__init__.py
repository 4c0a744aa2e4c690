"""Which files a feed has for a date. The archive is the truth about files; the ledger is their index and history."""
