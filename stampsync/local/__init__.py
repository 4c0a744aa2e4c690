"""The local backend: a folder on this machine, or a share mounted on it."""

from stampsync.local.store import LocalStore

__all__ = ["LocalStore"]
