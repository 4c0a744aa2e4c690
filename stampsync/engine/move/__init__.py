"""Moving a feed's files from its source to its archive."""
