"""The manual describes the product as it is."""

import re
import typing
from pathlib import Path

import click
import pytest

from stampsync.cli import COMMANDS, stampsync
from stampsync.config import Choice, load_config, settings, steps
from stampsync.engine.context import Run
from stampsync.engine.run import run_once
from stampsync.ledger import Ledger
from stampsync.plugin import Event, EventName, hooks
from stampsync.steps.command import CommandSettings

ROOT = Path(__file__).parent.parent
PAGES = {path: path.read_text() for path in sorted([ROOT / "README.md", *(ROOT / "docs").glob("*.md")])}
MANUAL = "\n".join(PAGES.values())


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


def test_each_setting_is_documented():
    structs = [
        settings.FileSettings,
        settings.FeedSettings,
        steps.StepSettings,
        settings.NotifySettings,
        CommandSettings,
    ]
    assert not undocumented(key for struct in structs for key in struct.__struct_fields__)


def test_each_command_and_option_is_documented():
    commands = [stampsync.get_command(click.Context(stampsync), name) for name in COMMANDS]
    options = {flag for command in commands for param in command.params for flag in param.opts if flag[0] == "-"}
    assert not undocumented([*(f"stampsync {name}" for name in COMMANDS), *options])


def test_each_event_and_hook_is_documented():
    hook_names = [name for name in vars(hooks) if name.startswith("stampsync_")]
    assert not undocumented([*typing.get_args(EventName), *Event.__struct_fields__, *hook_names])


def test_each_link_leads_somewhere_and_the_readme_lists_each_page():
    for path, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`\n]*`", "", text)):
            page = (path.parent / target).resolve() if target else path
            assert page.exists(), f"{path.name}: {target}"
            assert not anchor or re.search(rf"(?im)^#+ {anchor.replace('-', '.')}$", page.read_text()), anchor
        assert path.name == "README.md" or f"docs/{path.name}" in PAGES[ROOT / "README.md"]
