"""The commands that only read: `status`, `log`, `verify`, `inspect` and `check`."""
