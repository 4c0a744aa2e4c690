"""What S3's failures mean."""

import contextlib
from collections.abc import Iterator

from botocore.exceptions import BotoCoreError, ClientError

from stampsync.plugin import Absent, Damaged, NameTaken, NotReady, StampsyncError, Unreachable, redact

_STOPS_EVERY_FILE = {
    "AuthorizationHeaderMalformed",
    "ExpiredToken",
    "InvalidAccessKeyId",
    "InvalidBucketName",
    "InvalidToken",
    "NoSuchBucket",
    "PermanentRedirect",
    "RequestTimeTooSkewed",
    "SignatureDoesNotMatch",
}


class Denied(StampsyncError):
    """The credentials do not allow this request."""


class Unsupported(StampsyncError):
    """The server lacks this request, or one of its headers."""


@contextlib.contextmanager
def explained(bucket: str, operation: str, key: object) -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        code, message = (error.response["Error"].get(field, "") for field in ("Code", "Message"))
        kind = _meaning(operation, code, error.response["ResponseMetadata"].get("HTTPStatusCode", 0))
        request = f"{operation.title().replace('_', '')} on s3://{bucket}/{key}"
        raise kind("it was replaced" if kind is NotReady else redact(f"{request}: {message} ({code})")) from None
    except (BotoCoreError, OSError) as error:
        raise Unreachable(redact(f"s3://{bucket}: {error}")) from None


def _meaning(operation: str, code: str, status: int) -> type[StampsyncError]:
    if code in _STOPS_EVERY_FILE or status == 429 or 500 <= status != 501:
        return Unreachable
    if status == 403:
        return Denied
    if operation == "list_objects_v2":
        return Unreachable
    if status == 501 or code == "NotImplemented":
        return Unsupported
    if status == 412 or code == "ConditionalRequestConflict":
        return NotReady if operation == "delete_object" else NameTaken
    if status == 416:  # A shorter object has taken its place.
        return NotReady
    if code in ("404", "NoSuchKey", "NoSuchUpload"):
        return Absent
    return Damaged if code in ("BadDigest", "InvalidDigest") else StampsyncError
