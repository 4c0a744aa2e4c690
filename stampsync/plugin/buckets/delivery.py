"""Delivering a batch to a bucket: small files wait in memory, and large ones as uploads that are not yet joined."""

import contextlib
import os
import threading
from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct

from stampsync.plugin.buckets.contract import PART_BYTES, Bucket, Upload, md5_of
from stampsync.plugin.buckets.overlap import RequestThreads
from stampsync.plugin.buckets.probes import Probes
from stampsync.plugin.errors import NameTaken, NotReady, StampsyncError, Unreachable
from stampsync.plugin.payload import Payload
from stampsync.plugin.storage import Destination, Replies

PARTS_IN_FLIGHT = 4
_MOST_PARTS = 10_000
_MARK = "stampsync_upload"
_Put = Callable[[str, bytes, bytes, Mapping[str, str]], None]
_Commit = Callable[[Upload], Callable[[], None]]


class _Staged(Struct):
    """A small file's `data`, or a large one's `upload` to `key`, which is hidden if the final name was taken."""

    key: str
    payload: Payload
    metadata: Mapping[str, str]
    data: bytes = b""
    upload: Upload | None = None


class Delivery(Destination):
    def __init__(
        self,
        bucket: Bucket,
        key_of: Callable[[str], str],
        scratch: str,
        probes: Probes,
        parts: threading.Semaphore,
        threads: RequestThreads,
    ) -> None:
        """Hidden keys start with `scratch`. All batches share `parts`, which bounds their memory."""
        self._bucket, self._key_of, self._scratch, self._probes, self._parts = bucket, key_of, scratch, probes, parts
        self._threads = threads

    def stage(self, path: str, payload: Payload) -> _Staged:
        metadata = {_MARK: os.urandom(12).hex(), "stampsync_modified_ns": str(payload.modified_ns)}
        staged = _Staged(self._key_of(path), payload, metadata)
        if payload.size <= PART_BYTES:
            self._probes.checks_whole_objects(self._scratch)  # Now, before the source is read for nothing.
            staged.data = b"".join(payload)
            return staged
        if self._bucket.head(staged.key):  # Parts belong to one key, and the final one is not known yet.
            staged.key = self._hidden_key()
        staged.upload = self._send(staged.key, payload, metadata)
        return staged

    def publish(self, staged: _Staged, path: str) -> None:
        key = self._key_of(path)
        if (self._probes.trusted or staged.upload) and self._bucket.head(key):
            raise NameTaken(f"{path} exists")
        self._show(staged, key, self._bucket.put, lambda upload: upload.commit)

    def replace(self, staged: _Staged, path: str) -> bool:
        if self._bucket.can_overwrite:
            self._show(staged, self._key_of(path), self._bucket.overwrite, lambda upload: upload.commit_over)
        return self._bucket.can_overwrite

    def _show(self, staged: _Staged, key: str, put: _Put, commit: _Commit) -> None:
        size = staged.payload.size
        if staged.upload and key == staged.key:
            self._create(key, staged, commit(staged.upload))
        elif staged.upload:
            self._publish_copy(staged, staged.upload, key, commit)
        elif self._probes.checks_whole_objects(self._scratch) or not size:
            self._create(key, staged, lambda: put(key, staged.data, md5_of(staged.data), staged.metadata))
        else:  # A part's MD5 comes back in the reply, while the object is still unseen.
            with contextlib.closing(self._send(key, Payload([staged.data], size, "md5"), staged.metadata)) as upload:
                self._create(key, staged, commit(upload))
        with contextlib.suppress(StampsyncError):  # It is delivered; a sweep takes what is left.
            self.discard(staged)

    def publish_all(self, copies: Sequence[tuple[_Staged, str]]) -> Replies[None]:
        return self._threads.at_once(lambda copy: self.publish(*copy), copies)

    def discard(self, staged: _Staged) -> None:
        staged.data = b""
        if staged.upload:
            staged.upload.close()
        if staged.key.startswith(self._scratch):
            self._bucket.purge(staged.key)

    def _publish_copy(self, staged: _Staged, hidden: Upload, key: str, commit: _Commit) -> None:
        if not staged.key.startswith(self._scratch):
            raise NotReady("another writer took its name during the upload")
        if not self._bucket.head(staged.key):
            self._create(staged.key, staged, hidden.commit)
        again = Payload(self._bucket.get(staged.key), staged.payload.size, staged.payload.checksum.partition(":")[0])
        with contextlib.closing(self._send(key, again, staged.metadata)) as upload:
            if again.checksum != staged.payload.checksum:
                raise StampsyncError("the copy, read back, differs from the source")
            self._create(key, staged, commit(upload))

    def _create(self, key: str, staged: _Staged, request: Callable[[], None]) -> None:
        try:
            request()
        except Unreachable:
            raise
        except StampsyncError:  # If the reply to a write is lost, its retry collides with our own object.
            if not (found := self._bucket.head(key)):
                raise
            if found[1].get(_MARK) != staged.metadata[_MARK]:
                raise NameTaken(f"{key} exists") from None

    def _send(self, key: str, payload: Payload, metadata: Mapping[str, str]) -> Upload:
        from concurrent.futures import Future, ThreadPoolExecutor

        checked = self._probes.checks_parts(self._scratch)
        upload = self._bucket.begin(key, metadata, self._hidden_key())

        def add(number: int, data: bytes) -> None:
            try:
                if not upload.add(number, data, md5_of(data)) and not checked:
                    raise StampsyncError("the server neither checks nor confirms the checksum of what it was sent")
            finally:
                self._parts.release()

        with contextlib.ExitStack() as on_failure:
            on_failure.callback(_abandon, upload)
            with ThreadPoolExecutor(PARTS_IN_FLIGHT) as threads:
                sending: list[Future[None]] = []
                for number, data in enumerate(payload.blocks(max(PART_BYTES, -(-payload.size // _MOST_PARTS))), 1):
                    sending = [part for part in sending if not part.done() or part.result()]  # This raises early.
                    self._parts.acquire()
                    sending.append(threads.submit(add, number, data))
                for part in sending:
                    part.result()
            on_failure.pop_all()
        return upload

    def _hidden_key(self) -> str:
        return self._scratch + os.urandom(8).hex()


def _abandon(upload: Upload) -> None:
    with contextlib.suppress(StampsyncError):  # The next sweep takes it.
        upload.close()
