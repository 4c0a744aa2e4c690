"""A backend for any object store, built on the few requests that they all share."""

from stampsync.plugin.buckets.contract import Bucket, Damaged, Upload
from stampsync.plugin.buckets.store import BucketStore

__all__ = ["Bucket", "BucketStore", "Damaged", "Upload"]
