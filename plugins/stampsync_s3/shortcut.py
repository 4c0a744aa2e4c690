"""botocore's common operations, signed and sent by libcurl.

It takes only a success, or a refusal that no retry would change. After any surprise it asks botocore.
"""

import contextlib
import datetime as dt
import os
from collections.abc import Callable, Mapping
from html import escape
from typing import Any, NamedTuple
from urllib.parse import unquote_plus
from xml.etree.ElementTree import Element, fromstring

import pycurl
from botocore.exceptions import ClientError

from stampsync.plugin.http import Http, Reply, address

METADATA = "x-amz-meta-"
HEADERS = {
    "ContentMD5": "Content-MD5",
    "IfMatch": "If-Match",
    "IfNoneMatch": "If-None-Match",
    "Range": "Range",
    "RequestPayer": "x-amz-request-payer",
    "SSEKMSKeyId": "x-amz-server-side-encryption-aws-kms-key-id",
    "ServerSideEncryption": "x-amz-server-side-encryption",
}
_QUERY = {
    "ContinuationToken": "continuation-token",
    "Delimiter": "delimiter",
    "MaxKeys": "max-keys",
    "PartNumber": "partNumber",
    "Prefix": "prefix",
    "UploadId": "uploadId",
}
_OPERATIONS: Mapping[str, tuple[str, Mapping[str, str], str | None]] = {
    "list_objects_v2": ("GET", {"list-type": "2", "encoding-type": "url"}, "ListBucketResult"),
    "head_object": ("HEAD", {}, None),
    "get_object": ("GET", {}, None),
    "put_object": ("PUT", {}, None),
    "delete_object": ("DELETE", {}, None),
    "create_multipart_upload": ("POST", {"uploads": ""}, "InitiateMultipartUploadResult"),
    "upload_part": ("PUT", {}, None),
    "complete_multipart_upload": ("POST", {}, "CompleteMultipartUploadResult"),
    "abort_multipart_upload": ("DELETE", {}, None),
}
"""The method, the query, and the document that a success has."""
_KNOWN = {"Body", "Key", "Metadata", "MultipartUpload", *HEADERS, *_QUERY}
_FINAL = {(400, "BadDigest"), (404, "404"), (404, "NoSuchKey"), (412, "PreconditionFailed")}


class Keys(NamedTuple):
    access_key: str | None
    secret_key: str | None
    token: str | None


class Access(NamedTuple):
    url: str
    """The bucket's."""
    region: str
    keys: Callable[[], Keys]
    ca_bundle: str | None


class Shortcut:
    def __init__(self, access: Access | None, timeout: float) -> None:
        self._access, self._has_worked = access, False
        self._http = Http(timeout, (access and access.ca_bundle) or os.environ.get("REQUESTS_CA_BUNDLE"))

    def ask(self, operation: str, arguments: Mapping[str, Any], ask_botocore: Callable[[], Any]) -> Any:
        if not ((access := self._access) and operation in _OPERATIONS and arguments.keys() <= _KNOWN):
            return ask_botocore()
        method, query, document = _OPERATIONS[operation]
        reply = self._send(access, method, query, arguments)
        with contextlib.suppress(SyntaxError, ValueError, LookupError):  # It is not the document that was expected.
            if reply.succeeded:
                self._has_worked = True
                return _read_headers(reply) | (_read_document(reply, document) if document else {})
            error = _read_document(reply, "Error") if reply.chunks else {"Code": str(reply.status)}
            if self._has_worked and (reply.status, error["Code"]) in _FINAL:
                raise ClientError({"Error": error, "ResponseMetadata": {"HTTPStatusCode": reply.status}}, operation)
        answer = ask_botocore()
        if not self._has_worked and reply.status < 500:
            self._access = None  # The bucket may be in another region: do not make every request twice.
        return answer

    def close(self) -> None:
        self._http.close()

    def _send(self, access: Access, method: str, query: Mapping[str, str], arguments: Mapping[str, Any]) -> Reply:
        query = {**query, **{_QUERY[name]: value for name, value in arguments.items() if name in _QUERY}}
        headers = {HEADERS[name]: value for name, value in arguments.items() if name in HEADERS}
        headers |= {METADATA + name: value for name, value in arguments.get("Metadata", {}).items()}
        if (keys := access.keys()).token:
            headers["x-amz-security-token"] = keys.token
        if "Content-MD5" in headers:  # It is signed, so a second hash would add nothing.
            headers["x-amz-content-sha256"] = "UNSIGNED-PAYLOAD"
        body = _list_of_parts(arguments.get("MultipartUpload")) if method == "POST" else arguments.get("Body")
        signing = {
            pycurl.AWS_SIGV4: f"aws:amz:{access.region}:s3",
            pycurl.USERNAME: keys.access_key,
            pycurl.PASSWORD: keys.secret_key,
        }
        return self._http.send(method, address(access.url, arguments.get("Key", ""), query), headers, body, signing)


def _list_of_parts(upload: Mapping[str, Any] | None) -> bytes:
    if not upload:
        return b""
    parts = "".join(
        f"<Part><PartNumber>{part['PartNumber']}</PartNumber><ETag>{escape(part['ETag'], False)}</ETag></Part>"
        for part in upload["Parts"]
    )
    namespace = "http://s3.amazonaws.com/doc/2006-03-01/"
    return f'<CompleteMultipartUpload xmlns="{namespace}">{parts}</CompleteMultipartUpload>'.encode()


def _read_headers(reply: Reply) -> dict[str, Any]:
    named = {"ETag": reply.headers.get("etag"), "VersionId": reply.headers.get("x-amz-version-id")}
    return named | {"Body": reply.chunks, "ResponseMetadata": {"HTTPHeaders": reply.headers}}


def _read_document(reply: Reply, wanted: str) -> dict[str, Any]:
    """S3 may report a failure to join parts under status 200."""
    if _name(root := fromstring(reply.body.lstrip())) != wanted:
        raise ValueError(root.tag)
    found = _fields(root)
    if wanted != "ListBucketResult":
        return found
    decode = unquote_plus if found.get("EncodingType") == "url" else str
    objects, folders = ([_fields(one) for one in root if _name(one) == name] for name in ("Contents", "CommonPrefixes"))
    for one in objects:
        one.update(Key=decode(one["Key"]), Size=int(one["Size"]))
        one.update(LastModified=dt.datetime.fromisoformat(one["LastModified"]))
    folders = [{"Prefix": decode(one["Prefix"])} for one in folders]
    return found | {"Contents": objects, "CommonPrefixes": folders, "IsTruncated": found["IsTruncated"] != "false"}


def _fields(element: Element) -> dict[str, Any]:
    return {_name(child): child.text or "" for child in element}


def _name(element: Element) -> str:
    return element.tag.rpartition("}")[2]
