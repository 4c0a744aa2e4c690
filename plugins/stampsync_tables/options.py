"""The settings of the steps and the check, and every check of them that needs no file and no database."""

import datetime as dt
import functools
import hashlib
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, TypeVar, get_args

from msgspec import Meta, Struct, json, structs

from stampsync.plugin import DATE_FIELDS, FILE_FIELDS, ConfigError, Settings, Template, suggest

TypeName = Literal["text", "integer", "decimal", "float", "boolean", "date", "timestamp", "timestamptz"]
TIME_TYPES = ("date", "timestamp", "timestamptz")
FILE_COLUMN = "_stampsync_file"
"""In a loaded table: which file a row came from, so that a new version can replace it."""

MOST_WILDCARDS = 3
_ALWAYS_HASHED = 11
"""So many of the first settings are in every stored hash. Later ones count only where they are set."""

Value = TypeVar("Value")
Shape = TypeVar("Shape", bound="Options")


class Options(Struct, frozen=True, kw_only=True):
    add: dict[str, str] = {}
    rename: dict[str, str] = {}
    types: dict[str, str] = {}
    formats: dict[str, str] = {}
    union: bool = False
    delimiter: str | None = None
    encoding: str | None = None
    header_line: Annotated[int, Meta(ge=1, le=1000)] | None = None
    total_row: Literal["refuse", "skip", "keep"] = "refuse"
    nulls: list[str] = []
    decimal_mark: Literal[".", ","] | None = None
    header: bool | None = None
    columns: list[str] = []
    quote: str | None = None
    escape: str | None = None
    comment: str | None = None
    footer: str | None = None
    sheet: str | None = None
    members: list[str] = []

    def lets_columns_differ(self) -> bool:
        return self.union


class MergeOptions(Options, frozen=True, kw_only=True):
    to: str
    options: dict[str, Any] = {}


class CheckOptions(Options, frozen=True, kw_only=True):
    min_rows: Annotated[int, Meta(ge=0)] = 0
    max_rows: Annotated[int, Meta(ge=0)] | None = None


class LoadOptions(Options, frozen=True, kw_only=True):
    table: str
    url: str = "sqlite:///warehouse.db"
    replace: Literal["file", "table", "nothing"] = "file"
    snapshot: Literal["date", "file"] = "date"

    def lets_columns_differ(self) -> bool:
        return self.union or "{" in self.table


@functools.lru_cache(maxsize=8192)
def fold(name: str) -> str:
    """What is left of a column's name without its case and spacing: `Store ID` is `store_id`, but `_id` is not `id`."""
    return re.sub(r"(?<=[^\W_])[\s_]+(?=[^\W_])|\s+", "", unicodedata.normalize("NFKC", name).casefold())


def folded(by_name: Mapping[str, Value]) -> dict[str, Value]:
    return {fold(name): value for name, value in by_name.items()}


def repeated(names: Iterable[str]) -> str | None:
    """The first name that is an earlier one again."""
    seen: set[str] = set()
    for name in names:
        if (key := fold(name)) in seen:
            return name
        seen.add(key)
    return None


def footer_parts(pattern: str) -> list[str]:
    return [part for part in re.split(r"(\*|\?|\{rows\})", pattern.rstrip()) if part]


def shaping_hash(options: Options) -> str:
    """Of the settings that shape rows: a new password is no reason to load a file again. It is stored."""
    keys, default = Options.__struct_fields__, Options()
    shaping = [getattr(options, key) for key in keys[:_ALWAYS_HASHED]]
    shaping += [
        {key: getattr(options, key)} for key in keys[_ALWAYS_HASHED:] if getattr(options, key) != getattr(default, key)
    ]
    return hashlib.sha256(json.encode(shaping, order="sorted")).hexdigest()[:16]


def read_options(settings: Settings, shape: type[Shape]) -> Shape:
    """A step's own settings, over those of its feed."""
    try:
        Settings(settings.table).read(Options)
    except ConfigError as error:
        raise ConfigError(f"[feed.table]: {error}") from None
    values = {"members": list(settings.members), **settings.table, **settings.values}
    if isinstance(values["members"], str):
        values["members"] = [values["members"]]
    options = structs.replace(settings, values=values).read(shape)
    _check(options, settings)
    _check_layout(options)
    return options


def read_merge(settings: Settings) -> MergeOptions:
    options = read_options(settings, MergeOptions)
    Template(options.to, DATE_FIELDS)
    if options.options and "://" not in options.to:
        raise ConfigError("options: a local file takes none")
    if options.to.rpartition("/")[2] in ("", ".", ".."):
        raise ConfigError("to: give the path or URL of a file, such as curated/sales_{date:%Y%m%d}.csv")
    if options.to.lower().endswith((".gz", ".zip", ".xls", ".xlsx", ".json", ".tsv")):
        raise ConfigError(f"to: merge writes plain CSV or Parquet, which '{options.to}' does not name")
    return options


def read_check(settings: Settings) -> CheckOptions:
    options = read_options(settings, CheckOptions)
    if options.max_rows is not None and options.max_rows < options.min_rows:
        raise ConfigError("max_rows is below min_rows, so every file would be rejected")
    return options


def read_load(settings: Settings) -> LoadOptions:
    options = read_options(settings, LoadOptions)
    # With `now` or `path`, each version of a file would have a table of its own.
    Template(options.table, {*FILE_FIELDS, "member", *settings.fields} - {"now", "path"})
    if not re.fullmatch(r"([^.\0]+\.)?[^.\0]+", re.sub(r"\{.*?\}", "x", options.table)):
        raise ConfigError(f"table: '{options.table}' is not a name such as sales or staging.sales")
    if not re.match(r"[\w+]+://", options.url):
        raise ConfigError("url: give a URL such as sqlite:///warehouse.db or postgresql://user@host/database")
    if options.url.startswith("sqlite") and not re.match(r"[\w+]+:///(?!:memory:)[^?]", options.url):
        raise ConfigError("url: name a file, as in sqlite:///warehouse.db or sqlite:////absolute/path.db")
    if "snapshot" in settings.values and options.replace != "table":
        raise ConfigError('snapshot: this only applies with replace = "table"')
    return structs.replace(options, url=re.sub(r"^postgres(ql)?:", "postgresql+psycopg:", options.url))


def _check(options: Options, settings: Settings) -> None:
    for key in ("add", "rename", "types", "formats"):
        if (name := repeated(getattr(options, key))) is not None:
            raise ConfigError(f"{key}: '{name}' is there twice; case and spacing do not tell columns apart")
    for name in (*options.add, *options.rename.values()):
        if fold(name) in ("", fold(FILE_COLUMN)):
            raise ConfigError(f"'{name}' cannot be the name of a column")
    for text in options.add.values():
        Template(text, [*FILE_FIELDS, "member", *settings.fields])
    for name, kind in options.types.items():
        if kind not in get_args(TypeName):
            raise ConfigError(f"types: '{kind}', for '{name}', is not a type; {suggest(kind, get_args(TypeName))}")
    for name, form in options.formats.items():
        _check_format(name, form, options)
    try:
        "".encode(options.encoding or "utf-8")
    except (LookupError, ValueError):
        raise ConfigError(f"encoding: '{options.encoding}' is not one such as utf-8, utf-16 or cp1252") from None


def _check_layout(options: Options) -> None:
    delimiter = options.delimiter
    if delimiter is not None and (delimiter == r"\t" or not re.fullmatch(r'[^A-Za-z0-9"\r\n\0]{1,8}', delimiter)):
        raise ConfigError('delimiter: give a mark such as ";" or "~|~", or "\\t" for a tab')
    for key in ("quote", "escape"):
        mark = getattr(options, key)
        if mark is not None and not re.fullmatch(r"[^A-Za-z0-9\s\0]?", mark):
            raise ConfigError(f"""{key}: give one mark, such as "'" or '\\', or "" for none""")
        if mark and mark in (delimiter or ""):
            raise ConfigError(f"{key}: '{mark}' is part of `delimiter`")
    if options.escape and options.escape == ('"' if options.quote is None else options.quote):
        raise ConfigError("escape: a doubled quote is understood without this; leave it out")
    if (name := repeated(options.columns)) is not None or "" in map(fold, options.columns):
        raise ConfigError(f"columns: '{name}' is there twice" if name else "columns: a name is empty")
    if options.footer:
        parts = footer_parts(options.footer)
        if not set(parts) - {"*", "?"} or parts.count("{rows}") > 1 or parts.count("*") > MOST_WILDCARDS:
            raise ConfigError(f'footer: give a line such as "TRL,{{rows}}*", with at most {MOST_WILDCARDS} of *')
        if field := re.search(r"\{(?!rows\})\w*\}", options.footer):
            raise ConfigError(f"footer: there is no field {field[0]} here; did you mean {{rows}}?")


def _check_format(name: str, form: str, options: Options) -> None:
    # A load may take the column's type from its table instead.
    kind = folded(options.types).get(fold(name), "text" if isinstance(options, MergeOptions) else "date")
    if kind not in TIME_TYPES:
        raise ConfigError(f"formats: '{name}' needs one of these in `types`: {', '.join(TIME_TYPES)}")
    sample = dt.datetime(2024, 3, 25, tzinfo=dt.UTC)
    try:
        whole = dt.datetime.strptime(sample.strftime(form), form).date() == sample.date()  # noqa: DTZ007
    except (ValueError, re.error):
        whole = False
    if not whole:
        raise ConfigError(f"formats: '{form}', for '{name}', is not a format with a whole date, such as %d/%m/%Y")
