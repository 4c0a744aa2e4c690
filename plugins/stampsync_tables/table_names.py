"""Which table a file goes to. A sender's text becomes part of a name only as letters, digits and `_`."""

import re
import string
import unicodedata
from collections.abc import Mapping
from pathlib import PurePosixPath

from stampsync.plugin import Member, printable, valid_unicode
from stampsync_tables.text import Malformed

_RESERVED = re.compile(r"(?i)(.*\.)?(_stampsync_|sqlite_|pg_)|(pg_\w+|information_schema|mysql|sys)\.")


class TableNames:
    def __init__(self, template: str, longest: int) -> None:
        self._parts, self._longest = list(string.Formatter().parse(template)), longest
        self.fields = {field for _, field, _, _ in self._parts if field}

    def name(self, values: Mapping[str, object], member: Member | None = None) -> str:
        """As part of a table's name, `export/Orders.csv` is `orders`."""
        values = {"member": PurePosixPath(member.name).stem, **values} if member else values
        name = "".join(
            text + (_safe(field, values[field], form) if field else "") for text, field, form, _ in self._parts
        )
        too_long = any(len(part.encode()) > self._longest for part in name.split("."))
        if self.fields and (too_long or _RESERVED.match(name)):
            raise Malformed(f"this database cannot have a table named '{name[:200]}'; change `table`")
        return name


def _safe(field: str, value: object, form: str | None) -> str:
    text = valid_unicode(format(value, form or ""))
    if safe := re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", text).lower()).strip("_"):
        return safe
    raise Malformed(f"{{{field}}} is '{printable(text)}', which has no letter or digit for the name in `table`")
