"""Markers and checksum files: their names, and what a checksum file says."""

import json
import re
import unicodedata

from stampsync.plugin import ConfigError, StampsyncError, Template, suggest
from stampsync.plugin.templates import template_parts
from stampsync.rules.names import NAME_FIELDS, name_values

_HEX_DIGITS = {"md5": 32, "sha1": 40, "sha256": 64, "sha512": 128, "blake3": 64, "xxh128": 32}
_LINE_FORMS = (
    r"\\?[\w-]+ ?\((?P<name>.*)\) ?= ?HEX",  # BSD and OpenSSL
    r"\\?HEX(?:[\s,;]+\*?(?P<name>.*))?",  # GNU, or bare
    r"ALGORITHM[\s,;:=]+HEX(?:[\s,;]+(?P<name>.*))?",  # PowerShell's Get-FileHash, or sha256:HEX
    r"(?P<name>.*[^\s,;:=])[\s,;:=]+HEX",  # The name first
)
_LONGEST_LINE = 5000

Sums = dict[str, set[str]]
"""By `_key` of a name, or "" for a bare sum. Names that differ only in folder or letter case share a key."""


class Sidecar:
    """A file that lies beside data files and speaks for them."""

    def __init__(self, text: str) -> None:
        self.template = Template(text, NAME_FIELDS)
        parts = template_parts(self.template.text)
        if "/" in text or not any(literal for literal, _, _ in parts):
            raise ConfigError(f"'{text}' must be a name of its own beside the file, such as {{name}}.done")
        self.per_folder = self.reaches_down = not self.template.fields
        regex = "".join(re.escape(literal) + (".*" if field else "") for literal, field, _ in parts)
        self._regex = re.compile(regex, re.IGNORECASE | re.DOTALL)

    def paths_for(self, data_path: str) -> list[str]:
        """List where it may be, the nearest first: a job writes one marker above all of its partitions."""
        *folders, name = data_path.split("/")
        depths = range(len(folders), -1, -1) if self.reaches_down else [len(folders)]
        return ["/".join([*folders[:depth], self.template.render(name_values(name))]) for depth in depths]

    def matches(self, path: str) -> bool:
        return self._regex.fullmatch(path, path.rfind("/") + 1) is not None


class ChecksumFile(Sidecar):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.reaches_down = False
        word = text.rpartition(".")[2].lower().removesuffix("s").removesuffix("sum")
        self.algorithm = "blake3" if word == "b3" else word
        if self.algorithm not in _HEX_DIGITS:
            raise ConfigError(f"'{text}': the extension must name the algorithm; {suggest(word, _HEX_DIGITS)}")
        digits = f'"?(?P<hex>[0-9a-f]{{{_HEX_DIGITS[self.algorithm]}}})"?'
        forms = (form.replace("HEX", digits).replace("ALGORITHM", f'"?{self.algorithm}"?') for form in _LINE_FORMS)
        self._forms = [re.compile(form, re.IGNORECASE) for form in forms]

    def parse(self, data: bytes) -> Sums:
        """Lines that hold no sum, such as comments and headings, are passed over."""
        try:  # PowerShell saves as UTF-16, and Notepad with a byte-order mark.
            text = data.decode(json.detect_encoding(data), "surrogateescape")
        except UnicodeDecodeError:
            return {}
        sums: Sums = {}
        for line in map(str.strip, re.split(r"[\r\n]+", text)):
            forms = self._forms if len(line) <= _LONGEST_LINE and not line.startswith("#") else ()
            if found := next(filter(None, (form.fullmatch(line) for form in forms)), None):
                name = _unescaped(found["name"] or "") if line[0] == "\\" else found["name"] or ""
                sums.setdefault(_key(name), set()).add(f"{self.algorithm}:{found['hex'].lower()}")
        return sums

    def pick(self, sums: Sums, name: str) -> set[str]:
        """Give the checksums that a file may have. In its own checksum file, a lone sum counts under any name."""
        if len(sums) == 1 and (not self.per_folder or "" in sums):
            return next(iter(sums.values()))
        if _key(name) not in sums:
            raise StampsyncError(f"its checksum file holds no {self.algorithm} sum{' for its name' if sums else ''}")
        return sums[_key(name)]


def _unescaped(name: str) -> str:
    """Undo what GNU's tools do to a name on a line that begins with a backslash."""
    return re.sub(r"\\(.)", lambda found: {"n": "\n", "r": "\r"}.get(found[1], found[1]), name)


def _key(path: str) -> str:
    return unicodedata.normalize("NFC", re.split(r"[/\\]", path)[-1].strip(' "').casefold())
