"""A path in a store, as people see it."""

from stampsync.plugin import Store


def prefix_of(store: Store) -> str:
    return f"{store.location.rstrip('/')}/"


def located(store: Store, path: str) -> str:
    return prefix_of(store) + path if path else store.location
