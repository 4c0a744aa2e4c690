"""The steps that are built in."""
