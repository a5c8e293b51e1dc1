"""`tocsin silences` adds, ends and lists an app's silences."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tocsin.cli import printing
from tocsin.cli.arguments import Actor, AsJson, group, with_app
from tocsin.cli.printing import to_the_second

if TYPE_CHECKING:
    from tocsin.api.app import App
    from tocsin.api.silences import Silence

commands = group("silences", "Mute alerts for a time.")


@commands.command()
@with_app
def add(
    app: "App",
    reason: Annotated[str, Option(metavar="TEXT", help="Why, for whoever reads the list.")],
    rule: Annotated[str | None, Option(metavar="NAME", help="Mute only this rule.")] = None,
    where: Annotated[
        str | None, Option(metavar="CONDITION", help="Mute only firings whose key and record match.")
    ] = None,
    length: Annotated[str | None, Option("--for", metavar="DURATION", help="Such as 30m or 2h.")] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="In place of --for.")] = None,
    starts: Annotated[str | None, Option("--from", metavar="TIME", help="When to start, if not now.")] = None,
    every: Annotated[
        str | None, Option(metavar="SCHEDULE", help="Mute only at these times, such as 'Sun 02:00-06:00'.")
    ] = None,
    zone: Annotated[str | None, Option(metavar="NAME", help="The time zone of --every, if not UTC.")] = None,
    actor: Actor = None,
    as_json: AsJson = False,
) -> None:
    """Mute a rule, or the keys that match a condition. Alerts that are still open at its end are sent then."""
    silence = app.silences.add(
        reason, rule=rule, where=where, duration=length, until=until, start=starts, every=every, zone=zone
    )
    covered = ", ".join(app.silences.covered(rule=rule, where=where)) or "no rule yet"
    last = f"to {to_the_second(silence.until)}" if silence.until else "until it is ended"
    words = f"lasts from {to_the_second(silence.starts)} {last}, for {covered}"
    if window := silence.window:
        first = f"{to_the_second(window.starts)} to {to_the_second(window.until)}"
        words += f". It mutes every {_schedule(silence)}, first from {first}"
    _report(silence, words, as_json)


@commands.command()
@with_app
def end(
    app: "App",
    id: Annotated[str, Argument(metavar="ID", help="As the list shows it.")],
    actor: Actor = None,
    as_json: AsJson = False,
) -> None:
    """End a silence early."""
    silence = app.silences.end(id)
    _report(silence, f"ended at {to_the_second(silence.ended or silence.until or silence.starts)}", as_json)


@commands.command("list")
@with_app
def list_silences(
    app: "App",
    over_too: Annotated[bool, Option("--all", help="Also those that are over.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print the silences that are active or yet to start."""
    silences = app.silences.current(over_too)
    if as_json:
        printing.print_json(silence.json for silence in silences)
        return
    rows = []
    for each in silences:
        last = each.ended or each.until
        times = to_the_second(each.starts), to_the_second(last) if last else "", _schedule(each)
        condition = " ".join((each.where or "").split())
        rows.append([each.id, each.state, *times, each.rule or "(any)", condition, each.actor, each.reason])
    header = ["id", "state", "from", "until", "every", "rule", "where", "actor", "reason"]
    printing.print_list(header, rows, "there are no silences")
    for silence in silences:
        if silence.fault:
            printing.print_note(f"the silence {silence.id} mutes nothing: {silence.fault}")


def _schedule(silence: "Silence") -> str:
    return f"{silence.every} ({silence.zone})" if silence.every else ""


def _report(silence: "Silence", words: str, as_json: bool) -> None:
    printing.print_result(as_json, silence.json, f"the silence {silence.id} {words}")
