"""What the Blob service's refusals mean."""

import contextlib
from collections.abc import Iterator, Mapping
from xml.etree.ElementTree import Element, fromstring

from stampsync.plugin import Absent, Damaged, NameTaken, NotReady, StampsyncError, Unreachable, redact
from stampsync.plugin.http import Reply

_MEANINGS: Mapping[str, type[StampsyncError]] = {
    "AccountIsDisabled": Unreachable,
    "AuthenticationFailed": Unreachable,
    "AuthorizationFailure": Unreachable,
    "ContainerBeingDeleted": Unreachable,
    "ContainerNotFound": Unreachable,
    "BlobNotFound": Absent,
    "BlobAlreadyExists": NameTaken,
    "ConditionNotMet": NotReady,
    "InvalidRange": NotReady,  # A shorter blob has taken its place.
    "Md5Mismatch": Damaged,
}
_FORBIDS_OVERWRITING = ("BlobImmutableDueToLegalHold", "BlobImmutableDueToPolicy", "UnauthorizedBlobOverwrite")
_HAS_SNAPSHOTS = "; delete them, or set delete_snapshots = true to have them removed with the file"


class Refusal(Exception):
    def __init__(self, reply: Reply) -> None:
        try:
            document = fromstring(reply.body)
        except SyntaxError:  # The reply to a HEAD has none.
            document = Element("Error")
        self.status = reply.status
        self.code = reply.headers.get("x-ms-error-code") or document.findtext("Code", "")
        self.reason = document.findtext("Message", f"the server answered {reply.status}").partition("\n")[0]


@contextlib.contextmanager
def explained(container: str, operation: str, key: str) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        if (kind := _meaning(refusal, writes=operation.startswith("Put"))) is NotReady:
            raise NotReady("it was replaced") from None
        advice = _HAS_SNAPSHOTS if refusal.code == "SnapshotsPresent" else ""
        reason = f"{refusal.reason} ({refusal.code or refusal.status}){advice}"
        raise kind(redact(f"{operation} on az://{container}/{key}: {reason}")) from None


def _meaning(refusal: Refusal, writes: bool) -> type[StampsyncError]:
    if refusal.status in (401, 429) or refusal.status >= 500:
        return Unreachable
    if refusal.code == "InvalidOperation" and "contentMD5" in refusal.reason:  # Azurite's word for Md5Mismatch.
        return Damaged
    kind = _MEANINGS.get(refusal.code, StampsyncError)
    return NameTaken if writes and (kind is NotReady or refusal.code in _FORBIDS_OVERWRITING) else kind
