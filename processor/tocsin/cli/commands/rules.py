"""`tocsin rules` changes and lists an app's stored rules."""

import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
from typer import Argument, Option

from tocsin.cli import printing
from tocsin.cli.arguments import Actor, AsJson, group, with_app
from tocsin.common.errors import UsageError
from tocsin.language import limits
from tocsin.plugin import Firing, parse_time

if TYPE_CHECKING:
    from tocsin.api.app import App
    from tocsin.api.rules import RuleVersion
    from tocsin.control.rules import Outcome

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
@with_app
def install(
    app: "App",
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
        _dry_run(app, "install", text, None, since, as_json)
    else:
        _report(app.rules.install(text, noted, warm_up), as_json)


@commands.command()
@with_app
def update(
    app: "App",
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
        _dry_run(app, "update", text, expected_version, since, as_json)
    else:
        _report(app.rules.update(text, expected_version, noted, warm_up), as_json)


@commands.command()
@with_app
def rollback(
    app: "App",
    name: Name,
    to: Annotated[int, Option(metavar="N", help="The version whose text it is to have again.")],
    expected_version: Expected = None,
    actor: Actor = None,
    as_json: AsJson = False,
) -> None:
    """Store an earlier version of a rule as its next one."""
    _report(app.rules.rollback(name, to, expected_version), as_json)


@commands.command()
@with_app
def archive(
    app: "App",
    name: Name,
    expected_version: Expected = None,
    reason: Annotated[str | None, Option(metavar="TEXT", help="For the rule's history.")] = None,
    actor: Actor = None,
    as_json: AsJson = False,
) -> None:
    """Stop a rule, clear its state and resolve its alerts."""
    _report(app.rules.archive(name, expected_version, reason), as_json)


@commands.command()
@with_app
def replay(app: "App", name: Name, since: ReplaySince = None, actor: Actor = None, as_json: AsJson = False) -> None:
    """Have the workers warm a rule's windows again. A new or changed rule is warmed without this."""
    outcome = app.rules.replay(name, since)
    if outcome.duplicate:
        words = f"a warming of {name} has been asked for already; with --since it is warmed again"
    else:
        words = f"the workers will warm the windows of {name}; tocsin status shows when they are done"
    printing.print_result(as_json, asdict(outcome), words)


@commands.command("list")
@with_app
def list_rules(app: "App", as_json: AsJson = False) -> None:
    """Print the latest version of each stored rule."""
    _print(app.rules.current(), as_json)


@commands.command()
@with_app
def history(app: "App", name: Name, as_json: AsJson = False) -> None:
    """Print every version of a rule."""
    _print(app.rules.history(name), as_json)


def _dry_run(app: "App", kind: Change, text: str, version: int | None, since: str | None, as_json: bool) -> None:
    """Prints what a change would have fired. `version` is the one that the rule is expected to be at."""
    from tocsin.api.app_times import since_of
    from tocsin.api.rules import dry_runner
    from tocsin.cli.progress import progress_bar

    def show(firings: list[Firing]) -> None:
        bar.clear()
        printing.print_firings(firings, as_json)

    start = since_of(since)
    with printing.summarised() as summary, progress_bar() as bar:
        found = dry_runner(app.rules, summary, bar).dry_run(text, start, show, kind, version)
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


def _print(versions: "list[RuleVersion]", as_json: bool) -> None:
    if as_json:
        printing.print_json(versions)
        return
    rows = []
    for each in versions:
        time, words = (
            printing.to_the_second(parse_time(each["time"])),
            " ".join((each["reason"] or each["text"]).split()),
        )
        rows.append([each["rule"], str(each["version"]), each["change"], time, each["actor"], words])
    header = ["rule", "version", "change", "time", "actor", "text or reason"]
    printing.print_list(header, rows, "there are no stored rules")
