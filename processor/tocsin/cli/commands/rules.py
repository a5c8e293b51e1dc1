"""`tocsin rules` changes and lists an app's stored rules."""

import sys
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
from typer import Argument, Option

from tocsin.bootstrap.registry import load_catalog
from tocsin.bootstrap.settings import Settings
from tocsin.bootstrap.users import login
from tocsin.cli import printing
from tocsin.cli.arguments import Actor, AsJson, group, with_settings
from tocsin.common.errors import UsageError
from tocsin.language import limits
from tocsin.plugin import Firing

if TYPE_CHECKING:
    from tocsin.control.rules import Outcome, RuleCommands
    from tocsin.kafka.logs.rules import RuleChange

commands = group("rules", "Change rules while an app runs.")

Text = Annotated[str, Argument(metavar="'RULE ...'", help="The whole rule; - is stdin.")]
Name = Annotated[str, Argument(metavar="NAME", help="The stored rule's.")]
Expected = Annotated[int | None, Option(metavar="N", help="Refuse unless the rule is at this version.")]
Provenance = Annotated[str | None, Option(metavar="JSON", help="An object to keep with this version.")]
DryRun = Annotated[bool, Option("--dry-run", help="Show what it would have fired, and store nothing.")]
WarmUp = Annotated[
    str | None, Option(metavar="DURATION|all|0", help="Warm its new state from this much input, or from none.")
]
Since = Annotated[
    str | None, Option(metavar="TIME|start", help="For --dry-run: a record time, or how long ago; 1d unless given.")
]
ReplaySince = Annotated[
    str | None, Option(metavar="TIME|start", help="Read from here, and not as far back as its windows need.")
]
Change = Literal["install", "update"]


@commands.command()
@with_settings
def install(
    settings: Settings,
    text: Text,
    warm_up: WarmUp = None,
    dry_run: DryRun = False,
    since: Since = None,
    provenance: Provenance = None,
    actor: Actor = None,
    as_json: AsJson = False,
) -> None:
    """Store a new rule. It judges every record that is published once this returns."""
    text, noted = _read(text, dry_run, since), _parse(provenance)
    if dry_run:
        _dry_run(settings, "install", text, None, since, as_json)
    else:
        _report(_open(settings).install(text, actor or login(), noted, _warm_up(warm_up)), as_json)


@commands.command()
@with_settings
def update(
    settings: Settings,
    text: Text,
    expected_version: Expected = None,
    warm_up: WarmUp = None,
    dry_run: DryRun = False,
    since: Since = None,
    provenance: Provenance = None,
    actor: Actor = None,
    as_json: AsJson = False,
) -> None:
    """Store the next version of a rule."""
    text, noted = _read(text, dry_run, since), _parse(provenance)
    if dry_run:
        _dry_run(settings, "update", text, expected_version, since, as_json)
    else:
        _report(_open(settings).update(text, expected_version, actor or login(), noted, _warm_up(warm_up)), as_json)


@commands.command()
@with_settings
def rollback(
    settings: Settings,
    name: Name,
    to: Annotated[int, Option(metavar="N", help="The version whose text it is to have again.")],
    expected_version: Expected = None,
    actor: Actor = None,
    as_json: AsJson = False,
) -> None:
    """Store an earlier version of a rule as its next one."""
    _report(_open(settings).rollback(name, to, expected_version, actor or login()), as_json)


@commands.command()
@with_settings
def archive(
    settings: Settings,
    name: Name,
    expected_version: Expected = None,
    reason: Annotated[str | None, Option(metavar="TEXT", help="For the rule's history.")] = None,
    actor: Actor = None,
    as_json: AsJson = False,
) -> None:
    """Stop a rule, clear its state and resolve its alerts."""
    _report(_open(settings).archive(name, expected_version, actor or login(), reason), as_json)


@commands.command()
@with_settings
def replay(
    settings: Settings, name: Name, since: ReplaySince = None, actor: Actor = None, as_json: AsJson = False
) -> None:
    """Have the workers warm a rule's windows again. A new or changed rule is warmed without this."""
    outcome = _open(settings).replay(name, actor or login(), _since(since))
    if outcome.duplicate:
        words = f"a warming of {name} has been asked for already; with --since it is warmed again"
    else:
        words = f"the workers will warm the windows of {name}; tocsin status shows when they are done"
    printing.print_result(as_json, asdict(outcome), words)


@commands.command("list")
@with_settings
def list_rules(settings: Settings, as_json: AsJson = False) -> None:
    """Print the latest version of each stored rule."""
    _print(_open(settings).current(), as_json)


@commands.command()
@with_settings
def history(settings: Settings, name: Name, as_json: AsJson = False) -> None:
    """Print every version of a rule."""
    _print(_open(settings).history(name), as_json)


def _open(settings: Settings) -> "RuleCommands":
    from tocsin.control.rules import RuleCommands

    return RuleCommands(*settings.open_app(), load_catalog())


def _since(text: str | None) -> int | None:
    from tocsin.backtest.times import parse_moment

    return None if text is None else parse_moment(text, "--since")


def _warm_up(text: str | None) -> int | None:
    from tocsin.backtest.times import parse_warm_up

    return parse_warm_up(text, "--warm-up")


def _dry_run(
    settings: Settings, kind: Change, text: str, version: int | None, since: str | None, as_json: bool
) -> None:
    """Prints what a change would have fired. `version` is the one that the rule is expected to be at."""
    from tocsin.backtest.stored_rules import DryRunner
    from tocsin.cli.progress import progress_bar

    def show(firings: list[Firing]) -> None:
        bar.clear()
        printing.print_firings(firings, as_json)

    start = _since(since)
    with printing.summarised() as summary, progress_bar() as bar:
        trials = DryRunner(partial(_open, settings), settings.registry, summary, bar)
        found = trials.dry_run(text, start, show, kind, version)
    printing.print_note(f"{found}; nothing is stored")


def _read(text: str, dry_run: bool, since: str | None) -> str:
    """Returns the rule's text, from stdin if it is `-`. Raises `UsageError` for --since without --dry-run."""
    if since is not None and not dry_run:
        raise UsageError("--since is for --dry-run. To say how far back a rule is warmed, give --warm-up")
    return sys.stdin.read(limits.STORED_RULE_BYTES + 1) if text == "-" else text


def _parse(provenance: str | None) -> dict[str, Any] | None:
    try:
        return None if provenance is None else msgspec.json.decode(provenance, type=dict[str, Any])
    except (ValueError, RecursionError) as error:
        raise UsageError(f"--provenance takes a JSON object: {error}") from None


def _report(outcome: "Outcome", as_json: bool) -> None:
    already = "; nothing has changed" if outcome.duplicate else ""
    printing.print_result(as_json, asdict(outcome), f"{outcome.rule} is at version {outcome.version}{already}")


def _print(changes: "list[RuleChange]", as_json: bool) -> None:
    if as_json:
        printing.print_json(change.to_json() for change in changes)
        return
    rows = []
    for change in changes:
        time, words = printing.to_the_second(change.time), " ".join((change.reason or change.text).split())
        rows.append([change.name, str(change.rule_version), change.kind, time, change.actor, words])
    header = ["rule", "version", "change", "time", "actor", "text or reason"]
    printing.print_list(header, rows, "there are no stored rules")
