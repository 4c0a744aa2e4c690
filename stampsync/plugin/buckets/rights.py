"""What credentials may do in a bucket, and what follows for the promises, as `stampsync check` says it.

The trials are made even on a server that is trusted, where one that fails is said and is no failure.
"""

import contextlib
from collections.abc import Iterator

from stampsync.plugin.buckets.contract import Bucket, md5_of
from stampsync.plugin.buckets.probes import FallsShort, Probes, try_to_purge
from stampsync.plugin.errors import Absent, NameTaken, NotReady, StampsyncError, Unreachable


def of_source(bucket: Bucket, scratch: str, trusted: bool) -> Iterator[str]:
    try:
        with contextlib.suppress(Absent, NotReady):
            bucket.delete(f"{scratch}probe", '"0x0"')
    except Unreachable:
        raise
    except StampsyncError as error:
        raise StampsyncError(
            f"files cannot be removed ({error}), so the source is never cleared; "
            "set keep_source = true, or ask for that right"
        ) from None
    try:
        Probes(bucket, trusted=False).demand_conditional_delete(scratch)
        yield "a delete is conditional, so only what was delivered is removed (promise 2)"
    except FallsShort as shortfall:
        if not trusted:
            raise
        yield f"on trust: {shortfall.risk} (promise 2)"


def of_destination(bucket: Bucket, scratch: str, trusted: bool) -> Iterator[str]:
    probes, key = Probes(bucket, trusted=False), f"{scratch}probe"
    try:
        checked = [probes.checks_whole_objects(scratch), probes.checks_parts(scratch)]
        yield "a write never overwrites (promise 3)"
        how = "checks the MD5 of" if all(checked) else "must confirm the MD5 of"
        yield f"the server {how} what it is sent (promise 1)"
    except FallsShort as shortfall:
        if not trusted:
            raise
        yield f"on trust: {shortfall.risk} if two writers choose one name at once (promise 3)"
    with contextlib.suppress(NameTaken):
        bucket.put(key, b"probe", md5_of(b"probe"), {})
    try:
        b"".join(bucket.get(key))  # Duplicates and versions are told apart by reading.
    finally:
        is_gone = try_to_purge(bucket, key)
    if not is_gone:
        yield "nothing can be deleted, so a few hidden .stampsync-* objects stay, as does an upload that a kill cut off"
