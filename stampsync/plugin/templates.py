"""Text with `{field}` and `{date:%Y%m%d}` in it."""

import datetime as dt
import string
from collections.abc import Collection, Mapping

from stampsync.plugin.errors import ConfigError
from stampsync.plugin.text import suggest

TIME_FIELDS = ("date", "now")


def template_parts(text: str) -> list[tuple[str, str | None, str]]:
    """Split into (literal text, field or None, format)."""
    try:
        parsed = list(string.Formatter().parse(text))
    except ValueError as error:
        raise ConfigError(f"'{text}': {error}; write {{{{ or }}}} for a brace itself") from None
    for _, field, form, conversion in parsed:
        if field is not None and (conversion or not field.isidentifier()):
            raise ConfigError(f"'{text}': a field is a plain name in braces, such as {{store}}")
        if form and (field not in TIME_FIELDS or "{" in form):
            raise ConfigError(f"'{text}': only a date takes a format, as in {{date:%Y%m%d}}")
    return [(literal, field, form or "") for literal, field, form, _ in parsed]


def tells_dates_apart(text: str) -> bool:
    """Whether each date gives another text, as `{date}` does and `{date:%Y%m}` does not."""
    forms = [form for _, field, form in template_parts(text) if field == "date"]
    dates = [dt.date(*one) for one in ((2021, 2, 1), (2021, 2, 2), (2021, 2, 8), (2021, 3, 1), (2027, 2, 1))]
    return len({tuple(format(date, form) for form in forms) for date in dates}) == len(dates)


class Template:
    """A template whose fields are known to exist. Values are filled in once, and never read as templates."""

    def __init__(self, text: str, allowed: Collection[str]) -> None:
        self.text = text.replace(".{ext}", "{ext}")  # {ext} holds its dot; either spelling gives one.
        self.fields = frozenset(field for _, field, _ in template_parts(text) if field is not None)
        for field in sorted(self.fields.difference(allowed)):
            raise ConfigError(f"'{text}': there is no field {{{field}}} here; {suggest(field, allowed)}")

    def render(self, values: Mapping[str, object]) -> str:
        return self.text.format_map(values)
