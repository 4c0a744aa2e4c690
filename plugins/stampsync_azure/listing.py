"""What the Blob service says of its blobs: in a page of a listing, or in the headers of one."""

import functools
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from urllib.parse import unquote
from xml.etree.ElementTree import Element, fromstring

from msgspec import Struct

METADATA = "x-ms-meta-"


class Blob(Struct):
    name: str
    size: int
    etag: str
    blob_type: str
    modified_ns: int
    created_ns: int | None
    metadata: dict[str, str]
    """By lower-case name."""

    @property
    def is_folder(self) -> bool:
        return not self.size and "hdi_isfolder" in self.metadata


class Page(Struct):
    prefixes: list[str]
    blobs: list[Blob]
    next_marker: str


def read_page(document: bytes) -> Page:
    """Raise `SyntaxError` or `ValueError` for anything but a listing, which must never pass for an empty one."""
    if (root := fromstring(document)).tag != "EnumerationResults":
        raise ValueError(f"it begins with <{root.tag}>")
    prefixes, blobs = root.iterfind("Blobs/BlobPrefix"), root.iterfind("Blobs/Blob")
    return Page(list(map(_name, prefixes)), list(map(_listed_blob, blobs)), root.findtext("NextMarker", ""))


def read_properties(name: str, headers: Mapping[str, str]) -> Blob:
    metadata = {key.removeprefix(METADATA): value for key, value in headers.items() if key.startswith(METADATA)}
    return _blob(name, {key.removeprefix("x-ms-"): value for key, value in headers.items()}, "blob-type", metadata)


def _name(item: Element) -> str:
    if (name := item.find("Name")) is None or not name.text:
        raise ValueError("an item has no name")
    return unquote(name.text) if name.get("Encoded") == "true" else name.text


def _listed_blob(item: Element) -> Blob:
    return _blob(_name(item), _fields(item, "Properties"), "blobtype", _fields(item, "Metadata"))


def _fields(item: Element, group: str) -> dict[str, str]:
    return {field.tag.lower(): field.text or "" for fields in item.findall(group) for field in fields}


def _blob(name: str, found: Mapping[str, str], type_field: str, metadata: dict[str, str]) -> Blob:
    created = found.get("creation-time")
    return Blob(
        name,
        int(found.get("content-length", "")),
        found.get("etag", ""),
        found.get(type_field, ""),
        _nanoseconds(found.get("last-modified", "")),
        _nanoseconds(created) if created else None,
        metadata,
    )


@functools.lru_cache
def _nanoseconds(date: str) -> int:
    return int(parsedate_to_datetime(date).timestamp()) * 10**9
