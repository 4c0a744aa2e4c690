"""What SFTP tells of a file."""

from typing import Literal

from asyncssh import SFTPAttrs
from asyncssh.constants import FILEXFER_TYPE_DIRECTORY, FILEXFER_TYPE_REGULAR, FILEXFER_TYPE_SYMLINK

from stampsync.plugin import Entry

_KINDS: dict[int, Literal["file", "folder", "link", "other"]] = {
    FILEXFER_TYPE_REGULAR: "file",
    FILEXFER_TYPE_DIRECTORY: "folder",
    FILEXFER_TYPE_SYMLINK: "link",
}


def entry_of(path: str, attrs: SFTPAttrs) -> Entry:
    """There is no inode and no ctime, and times are whole seconds: size and mtime must stand for the version."""
    kind, size, modified = _KINDS.get(attrs.type, "other"), attrs.size or 0, attrs.mtime or 0
    mode = None if attrs.permissions is None else attrs.permissions & 0o777
    return Entry(path, kind, size, modified * 10**9, f"{kind}:{size}:{modified}", mode=mode)


def is_folder(attrs: SFTPAttrs | None) -> bool:
    return attrs is not None and attrs.type == FILEXFER_TYPE_DIRECTORY
