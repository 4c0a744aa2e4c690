"""The azure plugin."""
