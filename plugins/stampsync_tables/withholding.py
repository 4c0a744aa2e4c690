"""Messages for a feed with `decrypt`. The usual ones quote lines, values and names, which must not reach the ledger.

A message is built anew from words of our own, so that one which is added later cannot leak.
"""

import contextlib
import re
from collections.abc import Iterator

from stampsync.plugin import Done, Parked, StampsyncError
from stampsync_tables.options import LoadOptions
from stampsync_tables.text import Malformed

_WITHHELD = "details are withheld, as the file is encrypted"
_QUOTES_NOTHING = re.compile(
    r"it cannot be decrypted: [\w ,;`]+|it is no longer in the archive|it was found in the archive, .*adopt --done`"
)
_CAUSES = {
    "the `footer` counts": "the footer's count is not the number of rows",
    "no line matches `footer`": "it has no footer, so it may be cut off",
    "the database refused it": "the database refused it",
    "the header lacks": "its header lacks a column",
    "its columns are": "its columns differ from the others'",
    "this row has": "a row has the wrong number of fields",
    "column '": "a value does not fit its column's type",
    "damaged or cut off": "the compressed file is damaged or cut off",
}


class Answered(StampsyncError):
    """A database's complaint, which may quote a value."""


def withheld(reason: str) -> str:
    if _QUOTES_NOTHING.fullmatch(reason):
        return reason
    problem = reason.partition(". The line is: ")[0]
    line = re.search(r"(?:^|: )(line \d{1,12}: )", problem)
    cause = next((ours for sign, ours in _CAUSES.items() if sign in problem), "it cannot be read as a table")
    settings = ", ".join(f"`{name}`" for name in LoadOptions.__struct_fields__ if f"`{name}`" in problem)
    return f"{line[1] if line else ''}{cause}{f'; see {settings}' if settings else ''} ({_WITHHELD})"


@contextlib.contextmanager
def withholding_errors(is_encrypted: bool) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_encrypted:
            raise
        if isinstance(error, Malformed):
            raise StampsyncError(withheld(str(error))) from None
        if isinstance(error, Answered):
            raise StampsyncError(f"the database gave an error, which its own log has ({_WITHHELD})") from None
        if isinstance(error, StampsyncError | OSError):
            raise
        raise StampsyncError(f"{type(error).__name__} ({_WITHHELD})") from None


def withholding(results: Iterator[Done | Parked], is_encrypted: bool) -> Iterator[Done | Parked]:
    with withholding_errors(is_encrypted):
        for result in results:
            yield (
                Parked(result.file, withheld(result.reason)) if is_encrypted and isinstance(result, Parked) else result
            )
