"""Markers and checksum files: their names, and what a checksum file says."""

import re

from stampsync.plugin import ConfigError, StampsyncError, Template, suggest
from stampsync.plugin.templates import template_parts
from stampsync.rules.names import NAME_FIELDS, join, name_values

_HEX_DIGITS = {"md5": 32, "sha1": 40, "sha256": 64, "sha512": 128, "blake3": 64, "xxh128": 32}
_LINE_FORMS = (
    r"\\?[\w-]+ ?\((?P<name>.*)\) ?= ?(?P<hex>[0-9a-fA-F]+)",  # BSD and OpenSSL
    r"\\?(?P<hex>[0-9a-fA-F]+)(?:[ \t]+\*?(?P<name>.*))?",  # GNU, or bare
)


class Sidecar:
    """A file that lies beside data files and speaks for them."""

    def __init__(self, text: str) -> None:
        self.template = Template(text, NAME_FIELDS)
        parts = template_parts(self.template.text)
        if "/" in text or not any(literal for literal, _, _ in parts):
            raise ConfigError(f"'{text}' must be a name of its own beside the file, such as {{name}}.done")
        self.per_folder = not self.template.fields
        regex = "".join(re.escape(literal) + (".*" if field else "") for literal, field, _ in parts)
        self._regex = re.compile(regex, re.IGNORECASE | re.DOTALL)

    def path_for(self, data_path: str) -> str:
        folder, _, name = data_path.rpartition("/")
        return join(folder, self.template.render(name_values(name)))

    def matches(self, path: str) -> bool:
        return self._regex.fullmatch(path, path.rfind("/") + 1) is not None


class ChecksumFile(Sidecar):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        word = text.rpartition(".")[2].lower().removesuffix("s").removesuffix("sum")
        self.algorithm = "blake3" if word == "b3" else word
        if self.algorithm not in _HEX_DIGITS:
            raise ConfigError(f"'{text}': the extension must name the algorithm; {suggest(word, _HEX_DIGITS)}")

    def parse(self, text: str) -> dict[str, str]:
        """Map each name that the text lists, or "" for a bare sum, to its checksum."""
        sums = {}
        for line in map(str.strip, re.split(r"[\r\n]+", text)):
            found = next(filter(None, (re.fullmatch(form, line) for form in _LINE_FORMS)), None)
            if found and len(found["hex"]) == _HEX_DIGITS[self.algorithm]:
                sums[_base_name(found["name"] or "", escaped=line[0] == "\\")] = (
                    f"{self.algorithm}:{found['hex'].lower()}"
                )
        return sums

    def pick(self, sums: dict[str, str], name: str) -> str:
        """Choose a file's checksum. In its own checksum file, a lone sum counts whatever name it has."""
        if len(sums) == 1 and (not self.per_folder or "" in sums):
            return next(iter(sums.values()))
        if name.casefold() not in sums:
            raise StampsyncError(f"its checksum file holds no {self.algorithm} sum for it")
        return sums[name.casefold()]


def _base_name(name: str, *, escaped: bool) -> str:
    if escaped:
        return re.sub(r"\\(.)", lambda found: found[1].replace("n", "\n"), name).rpartition("/")[2].casefold()
    return re.split(r"[/\\]", name)[-1].casefold()
