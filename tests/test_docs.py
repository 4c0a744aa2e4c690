"""The manual describes the product as it is."""

import pkgutil
import re
import typing
from pathlib import Path

import click
import pytest

from stampsync.cli import COMMANDS, stampsync
from stampsync.config import Choice, load_config
from stampsync.engine.context import Run
from stampsync.engine.run import run_once
from stampsync.ledger import Ledger
from stampsync.plugin import Event, EventName, hooks

ROOT = Path(__file__).parent.parent
PAGES = {path: path.read_text() for path in sorted([ROOT / "README.md", *(ROOT / "docs").glob("*.md")])}
MANUAL = "\n".join(PAGES.values())

OF_ALL_STORAGE, OF_ALL_TABLES = "storage.md#Credentials and options", "tables.md#Settings of both steps"
SETTINGS = {
    "stampsync.config.settings:FileSettings": ["settings.md#Top level"],
    "stampsync.config.settings:FeedSettings": ["settings.md#A feed"],
    "stampsync.config.settings:NotifySettings": ["notifiers.md#Notices"],
    "stampsync.config.steps:ContentSettings": ["settings.md#A feed"],
    "stampsync.config.steps:StepSettings": ["steps.md#Settings of every step"],
    "stampsync.config.steps:CheckSettings": ["checks.md#Settings of every check"],
    "stampsync.steps.program:CommandSettings": ["steps.md#The command step"],
    "stampsync.steps.copy:CopySettings": ["copy.md#Copying files out"],
    "stampsync_azure.options:Options": [OF_ALL_STORAGE, "storage.md#Azure"],
    "stampsync_s3.options:Options": [OF_ALL_STORAGE, "storage.md#S3"],
    "stampsync_sftp.connection:Options": [OF_ALL_STORAGE, "storage.md#SFTP"],
    "stampsync_notify.services:AppriseSettings": ["notifiers.md#apprise"],
    "stampsync_notify.webhook:WebhookSettings": ["notifiers.md#webhook"],
    "stampsync_pgp.decrypt:DecryptSettings": ["pgp.md#Decrypting"],
    "stampsync_pgp.encrypt:EncryptSettings": ["pgp.md#Encrypting a copy"],
    "stampsync_pgp.encrypt:SigningSettings": ["pgp.md#Signing"],
    "stampsync_tables.options:Options": [OF_ALL_TABLES],
    "stampsync_tables.options:MergeOptions": [OF_ALL_TABLES, "tables.md#Merge"],
    "stampsync_tables.options:LoadOptions": [OF_ALL_TABLES, "tables.md#Load"],
    "stampsync_tables.options:CheckOptions": [OF_ALL_TABLES, "checks.md#table"],
}
"""Each struct that a part of the config is read into, and the headings under which a reader looks for its keys."""


def blocks(language):
    return [
        pytest.param(block, id=f"{path.name}-{number}")
        for path, text in PAGES.items()
        for number, block in enumerate(re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL))
    ]


def undocumented(words):
    quoted = " ".join(re.findall(r"`([^`\n]+)`", MANUAL))
    return [word for word in words if not re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", quoted)]


@pytest.mark.parametrize("config", blocks("toml"))
def test_each_config_loads_and_runs_if_it_is_local(site, config):
    for name in re.findall(r"\$\{(\w+)\}", config):
        config = config.replace(f"${{{name}}}", "http://127.0.0.1:9/" if "URL" in name else "stand-in")
    site.config(re.sub(r'(?m)^(source|destination|quarantine) = "/', r'\1 = "./', config))
    loaded = load_config(Choice(config=site.home / "stampsync.toml"))
    assert [feed.broken for feed in loaded.feeds] == [None] * len(loaded.feeds)
    # A server that the manual names is not ours to call.
    loaded.feeds = [feed for feed in loaded.feeds if all(one.local_path for one in (feed.source, *feed.targets))]
    for feed in loaded.feeds:
        feed.source.local_path.mkdir(parents=True, exist_ok=True)
        feed.requires = ()
    with Ledger(loaded.state, read_only=True) as ledger:
        assert not list(run_once(Run(loaded, ledger, dry_run=True)))[-1].failed


@pytest.mark.parametrize("code", [block for block in blocks("python") if "stampsync.once(" in block.values[0]])
def test_each_use_of_the_api_runs(site, monkeypatch, code):
    site.feed("settle = 0")
    site.land("a.csv")
    monkeypatch.chdir(site.home)
    exec(code, defined := {})
    if "land_sales" in defined:
        assert len(defined["land_sales"]("2024-01-15")) == 1
    assert len(site.files("raw")) == 1


def settings_under(place):
    """The names in the first column of the tables of settings that lie directly under a heading."""
    page, heading = place.split("#")
    (section,) = re.findall(rf"(?ms)^#+ {re.escape(heading)}\n(.*?)(?=^#+ |\Z)", PAGES[ROOT / "docs" / page])
    rows = "".join(re.findall(r"(?m)^\| (?:Setting|Option|In `).*\n((?:\|.*\n)+)", section))
    return set(re.findall(r"`(\w+)`", " ".join(re.findall(r"(?m)^\|([^|]*)", rows))))


def keys_of(struct):
    return set(pkgutil.resolve_name(struct).__struct_encode_fields__)


@pytest.mark.parametrize("struct", SETTINGS)
def test_each_setting_has_a_row_in_its_own_table(struct):
    assert not keys_of(struct).difference(*map(settings_under, SETTINGS[struct]))


@pytest.mark.parametrize("place", sorted({place for places in SETTINGS.values() for place in places}))
def test_each_row_is_a_setting(place):
    structs = [struct for struct, places in SETTINGS.items() if place in places]
    assert not settings_under(place).difference(*map(keys_of, structs))


def test_each_struct_of_settings_has_a_table():
    found = {
        f"{'.'.join(path.relative_to(folder).with_suffix('').parts)}:{name}"
        for folder in (ROOT, ROOT / "plugins")
        for path in folder.glob("stampsync*/**/*.py")
        for name in re.findall(r"(?m)^class (\w+Settings|\w*Options)\(", path.read_text())
    }
    assert found == set(SETTINGS)


def test_each_command_and_option_is_documented():
    commands = [stampsync.get_command(click.Context(stampsync), name) for name in COMMANDS]
    options = {flag for command in commands for param in command.params for flag in param.opts if flag[0] == "-"}
    assert not undocumented([*(f"stampsync {name}" for name in COMMANDS), *options])


def test_each_event_and_hook_is_documented():
    hook_names = [name for name in vars(hooks) if name.startswith("stampsync_")]
    assert not undocumented([*typing.get_args(EventName), *Event.__struct_fields__, *hook_names])


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_each_link_leads_somewhere_and_the_readme_lists_each_page():
    for path, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`\n]*`", "", text)):
            page = (path.parent / target).resolve() if target else path
            assert page.exists(), f"{path.name}: {target}"
            assert not anchor or anchor in anchors(page), f"{path.name}: {target}#{anchor}"
        assert path.name == "README.md" or f"docs/{path.name}" in PAGES[ROOT / "README.md"]
