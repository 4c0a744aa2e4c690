"""One page of List Blobs. The SDK is slow to read it, which every poll would pay for."""

import datetime as dt
from email.utils import parsedate_to_datetime
from urllib.parse import unquote
from xml.etree.ElementTree import Element, fromstring

from msgspec import Struct


class Blob(Struct):
    """The fields have the SDK's names."""

    name: str
    size: int
    etag: str
    blob_type: str
    last_modified: dt.datetime
    creation_time: dt.datetime | None
    metadata: list[str]
    """Only the names."""


class Page(Struct):
    prefixes: list[str]
    blobs: list[Blob]
    next_marker: str


def read_page(document: bytes) -> Page:
    """Raise `SyntaxError` or `ValueError` for anything but a listing, which must never pass for an empty one."""
    if (root := fromstring(document)).tag != "EnumerationResults":
        raise ValueError(f"it begins with <{root.tag}>")
    prefixes, blobs = root.iterfind("Blobs/BlobPrefix"), root.iterfind("Blobs/Blob")
    return Page(list(map(_name, prefixes)), list(map(_blob, blobs)), root.findtext("NextMarker", ""))


def _name(item: Element) -> str:
    if (name := item.find("Name")) is None or not name.text:
        raise ValueError("an item has no name")
    return unquote(name.text) if name.get("Encoded") == "true" else name.text


def _blob(item: Element) -> Blob:
    found = {field.tag: field.text or "" for properties in item.findall("Properties") for field in properties}
    created = found.get("Creation-Time")
    return Blob(
        _name(item),
        int(found.get("Content-Length", "")),
        found.get("Etag", ""),
        found.get("BlobType", ""),
        parsedate_to_datetime(found.get("Last-Modified", "")),
        parsedate_to_datetime(created) if created else None,
        [field.tag for metadata in item.findall("Metadata") for field in metadata],
    )
