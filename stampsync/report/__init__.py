"""Events and ledger rows as text, JSON, HTML and metrics."""
