"""Other people's text, made safe to show."""

import re
from collections.abc import Iterable

_CREDENTIALS = "|".join(
    [
        # A password may hold any character, so it is taken to end at the last `@` before the next URL.
        r"(://[^/\s:\[]*:)(?!\d{1,5}(?:[/:\s'\",)]|$))\S(?:(?!://).)*(?=@)",
        # One that begins like a port counts too, after a word that looks more like a user than a host.
        r"(://[^/\s:\[@.]*:)\S+(?=@)",
        r"(\b(?:sig|signature|password|pwd|token|accountkey|x-amz-credential|x-amz-security-token)=)[^\s&;]+",
    ]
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
    return re.sub(_CREDENTIALS, lambda found: f"{found[1] or found[2] or found[3]}***", text, flags=re.IGNORECASE)


def url_part(before: str, value: str, after: str) -> str:
    """Give a value as it must be written between two pieces of text. In a URL's password, `/` or `@` would end it."""
    if re.fullmatch(r"[\w+.-]+://[^/:]*:[^/@]*", before) and re.match(r"[^/]*@", after):
        return re.sub(r"[/@:?#\[\] ]", lambda found: f"%{ord(found[0]):02X}", value)
    return value


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def suggest(word: str, choices: Iterable[str]) -> str:
    """Name the valid word nearest to a wrong one, or all of them if none is near."""
    import difflib

    choices = sorted(choices)
    nearest = difflib.get_close_matches(word.lower(), choices, n=1, cutoff=0.5)
    return f"did you mean '{nearest[0]}'?" if nearest else f"choose from: {', '.join(choices) or '(none)'}"
