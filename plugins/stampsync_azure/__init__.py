"""Azure Blob Storage and Data Lake Storage: `az://container/path` and `abfss://container@host/path`."""

from stampsync.plugin import Backends, Settings, Store, hookimpl, needs_extra


@hookimpl
def stampsync_backends() -> Backends:
    return {"az": _open, "abfs": _open, "abfss": _open}


def _open(url: str, settings: Settings) -> Store:
    with needs_extra("azure"):
        from stampsync_azure.store import open_store
    return open_store(url, settings)
