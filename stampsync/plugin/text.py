"""Other people's text, made safe to show."""

import re
from collections.abc import Iterable

_CREDENTIALS = (
    r"(://[^/\s:@]*:)[^/\s]+(?=@)"
    r"|(\b(?:sig|signature|password|pwd|token|accountkey|x-amz-credential|x-amz-security-token)=)[^\s&;]+"
)


def printable(text: str) -> str:
    """Spell out control characters and stray bytes, so that a name cannot steer a terminal or forge a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in valid_unicode(text))


def valid_unicode(text: str) -> str:
    r"""Spell the bytes of a name that are not UTF-8 as `\xe9`."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """Blank known secrets, and the credentials in URLs and connection strings."""
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return re.sub(_CREDENTIALS, lambda found: f"{found[1] or found[2]}***", text, flags=re.IGNORECASE)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def suggest(word: str, choices: Iterable[str]) -> str:
    """Name the valid word nearest to a wrong one, or all of them if none is near."""
    import difflib

    choices = sorted(choices)
    nearest = difflib.get_close_matches(word.lower(), choices, n=1, cutoff=0.5)
    return f"did you mean '{nearest[0]}'?" if nearest else f"choose from: {', '.join(choices) or '(none)'}"
