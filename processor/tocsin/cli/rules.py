"""`tocsin rules`"""

import getpass
import os
import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from tocsin.cli import printing
from tocsin.cli.arguments import AppName, AsJson, Brokers, Config
from tocsin.cli.registry import load_catalog
from tocsin.cli.settings import load_settings
from tocsin.errors import UsageError
from tocsin.language import limits
from tocsin.plugin import format_time

if TYPE_CHECKING:
    from tocsin.cli.rule_trials import Trials
    from tocsin.kafka.cluster import Cluster
    from tocsin.kafka.rule_log import RuleChange
    from tocsin.kafka.topics import Names
    from tocsin.language.catalog import Catalog
    from tocsin.runner.rule_commands import Outcome, RuleCommands

commands = typer.Typer(help="Change rules while an app runs.", no_args_is_help=True, rich_markup_mode=None)

Text = Annotated[str, typer.Argument(metavar="'RULE ...'", help="The whole rule; - is stdin.")]
Name = Annotated[str, typer.Argument(metavar="NAME")]
Expected = Annotated[int | None, typer.Option(metavar="N", help="Refuse unless the rule is at this version.")]
Actor = Annotated[str | None, typer.Option(metavar="NAME", help="Who makes the change, if not your login.")]
Provenance = Annotated[str | None, typer.Option(metavar="JSON", help="An object to keep with this version.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what it would have fired, and store nothing.")]
Since = Annotated[
    str | None,
    typer.Option(metavar="TIME|start", help="For --dry-run: a record time, or how long ago; 1d unless given."),
]


@commands.command()
def install(
    text: Text,
    dry_run: DryRun = False,
    since: Since = None,
    provenance: Provenance = None,
    actor: Actor = None,
    brokers: Brokers = None,
    app: AppName = None,
    as_json: AsJson = False,
    config: Config = None,
) -> None:
    """Store a new rule. It judges every record that is published once this returns."""
    text, noted = _read(text, dry_run, since), _parse(provenance)
    if dry_run:
        _trials(config, brokers, app, since, as_json).dry_run("install", text, None)
    else:
        _report(_open(config, brokers, app).install(text, actor or login(), noted), as_json)


@commands.command()
def update(
    text: Text,
    expected_version: Expected = None,
    dry_run: DryRun = False,
    since: Since = None,
    provenance: Provenance = None,
    actor: Actor = None,
    brokers: Brokers = None,
    app: AppName = None,
    as_json: AsJson = False,
    config: Config = None,
) -> None:
    """Store the next version of a rule. To roll back, give an earlier text."""
    text, noted = _read(text, dry_run, since), _parse(provenance)
    if dry_run:
        _trials(config, brokers, app, since, as_json).dry_run("update", text, expected_version)
    else:
        _report(_open(config, brokers, app).update(text, expected_version, actor or login(), noted), as_json)


@commands.command()
def archive(
    name: Name,
    expected_version: Expected = None,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="For the rule's history.")] = None,
    actor: Actor = None,
    brokers: Brokers = None,
    app: AppName = None,
    as_json: AsJson = False,
    config: Config = None,
) -> None:
    """Stop a rule, clear its state and resolve its alerts."""
    _report(_open(config, brokers, app).archive(name, expected_version, actor or login(), reason), as_json)


@commands.command()
def replay(
    name: Name,
    since: Annotated[
        str | None, typer.Option(metavar="TIME|start", help="Read from here, if not all that its windows need.")
    ] = None,
    actor: Actor = None,
    brokers: Brokers = None,
    app: AppName = None,
    as_json: AsJson = False,
    config: Config = None,
) -> None:
    """Fill a rule's windows with the records from before it. Nothing fires for those."""
    _trials(config, brokers, app, since, as_json).replay(name, actor or login())


@commands.command("list")
def list_rules(brokers: Brokers = None, app: AppName = None, as_json: AsJson = False, config: Config = None) -> None:
    """Print the latest version of each stored rule."""
    _print(_open(config, brokers, app).current(), as_json)


@commands.command()
def history(
    name: Name, brokers: Brokers = None, app: AppName = None, as_json: AsJson = False, config: Config = None
) -> None:
    """Print every version of a rule."""
    _print(_open(config, brokers, app).history(name), as_json)


def open_app(config: Path | None, brokers: str | None, app: str | None) -> "tuple[Cluster, Names, Catalog]":
    from tocsin.cli.running import connect
    from tocsin.kafka.topics import Names

    settings = load_settings(config, brokers=brokers, app=app)
    names = Names(settings.require("app"))
    return connect(settings), names, load_catalog()


def login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user often has no name.
        return f"uid {os.getuid()}"


def _trials(config: Path | None, brokers: str | None, app: str | None, since: str | None, as_json: bool) -> "Trials":
    from tocsin.cli.rule_trials import Trials

    return Trials(partial(_open, config, brokers, app), load_settings(config).registry, since, as_json)


def _open(config: Path | None, brokers: str | None, app: str | None) -> "RuleCommands":
    from tocsin.runner.rule_commands import RuleCommands

    return RuleCommands(*open_app(config, brokers, app))


def _read(text: str, dry_run: bool, since: str | None) -> str:
    if since is not None and not dry_run:
        raise UsageError("--since is for --dry-run. To warm a rule's windows, store it and run tocsin rules replay")
    return sys.stdin.read(limits.STORED_RULE_BYTES + 1) if text == "-" else text


def _parse(provenance: str | None) -> dict[str, Any] | None:
    try:
        return None if provenance is None else msgspec.json.decode(provenance, type=dict[str, Any])
    except (ValueError, RecursionError) as error:
        raise UsageError(f"--provenance takes a JSON object: {error}") from None


def _report(outcome: "Outcome", as_json: bool) -> None:
    if as_json:
        printing.print_json([asdict(outcome)])
    else:
        already = "; it was so already" if outcome.duplicate else ""
        print(printing.tame(f"{outcome.rule} is at version {outcome.version}{already}"))


def _print(changes: "list[RuleChange]", as_json: bool) -> None:
    if as_json:
        printing.print_json(change.to_json() for change in changes)
        return
    rows = [
        [
            c.name,
            str(c.rule_version),
            c.kind,
            format_time(c.time // 10**6 * 10**6),
            c.actor,
            c.reason or " ".join(c.text.split()),
        ]
        for c in changes
    ]
    printing.print_table(["rule", "version", "change", "time", "actor", "text or reason"], rows)
