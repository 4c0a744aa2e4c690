"""The s3 plugin."""
