"""Pure functions: patterns, dates, names and calendars. No I/O."""
