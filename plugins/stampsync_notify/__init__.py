"""The notify plugin."""
