"""Amazon S3 and the servers that speak its protocol: `s3://bucket/path`."""

from stampsync.plugin import Backends, Settings, Store, hookimpl, needs_extra


@hookimpl
def stampsync_backends() -> Backends:
    return {"s3": _open}


def _open(url: str, settings: Settings) -> Store:
    with needs_extra("s3"):
        from stampsync_s3.store import open_store
    return open_store(url, settings)
