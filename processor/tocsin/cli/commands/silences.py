"""`tocsin silences`"""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from tocsin.bootstrap.registry import load_catalog
from tocsin.bootstrap.settings import Settings
from tocsin.bootstrap.users import login
from tocsin.cli import printing
from tocsin.cli.arguments import Actor, AsJson, group, with_settings
from tocsin.cli.printing import to_the_second

if TYPE_CHECKING:
    from tocsin.control.silences import SilenceCommands
    from tocsin.kafka.logs.silences import Silence

commands = group("silences", "Mute alerts for a time.")


@commands.command()
@with_settings
def add(
    settings: Settings,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why, for whoever reads the list.")],
    rule: Annotated[str | None, typer.Option(metavar="NAME", help="Mute only this rule.")] = None,
    where: Annotated[
        str | None, typer.Option(metavar="CONDITION", help="Mute only firings whose key and record match.")
    ] = None,
    length: Annotated[str | None, typer.Option("--for", metavar="DURATION", help="Such as 30m or 2h.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="In place of --for.")] = None,
    starts: Annotated[str | None, typer.Option("--from", metavar="TIME", help="When to start, if not now.")] = None,
    actor: Actor = None,
    as_json: AsJson = False,
) -> None:
    """Mute a rule, or the keys that match a condition. Alerts that are still open at its end are sent then."""
    from tocsin.backtest.times import parse_silence

    times, silences = parse_silence(length, until, starts, ("--for", "--until", "--from")), _open(settings)
    silence = silences.add(rule, where, reason, actor or login(), **times)
    covered = ", ".join(silences.covered(rule, where)) or "no rule yet"
    period = f"from {to_the_second(silence.starts or silence.time)} to {to_the_second(silence.until)}"
    _report(silence, f"lasts {period}, for {covered}", as_json)


@commands.command()
@with_settings
def end(
    settings: Settings,
    id: Annotated[str, typer.Argument(metavar="ID", help="As the list shows it.")],
    actor: Actor = None,
    as_json: AsJson = False,
) -> None:
    """End a silence early."""
    silence = _open(settings).end(id, actor or login())
    _report(silence, f"ended at {to_the_second(silence.ended or silence.until)}", as_json)


@commands.command("list")
@with_settings
def list_silences(
    settings: Settings,
    over_too: Annotated[bool, typer.Option("--all", help="Also those that are over.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print the silences that are active or yet to start."""
    stored, now = _open(settings), time.time_ns() // 1000
    listed = stored.listed(over_too)
    if as_json:
        printing.print_json(listed)
        return
    rows = [
        [
            *(s.id, s.state(now), to_the_second(s.starts or s.time), to_the_second(s.ended or s.until)),
            *(s.rule or "(any)", " ".join((s.where or "").split()), s.actor, s.reason),
        ]
        for s in stored.current(over_too)
    ]
    header = ["id", "state", "from", "until", "rule", "where", "actor", "reason"]
    printing.print_list(header, rows, "there are no silences")
    for silence in (each for each in listed if "fault" in each):
        printing.last_word(f"the silence {silence['id']} mutes nothing: {silence['fault']}")


def _open(settings: Settings) -> "SilenceCommands":
    from tocsin.control.silences import SilenceCommands

    return SilenceCommands(*settings.open_app(), load_catalog())


def _report(silence: "Silence", words: str, as_json: bool) -> None:
    if as_json:
        printing.print_json([silence.to_json(time.time_ns() // 1000)])
    else:
        printing.say(f"the silence {silence.id} {words}")
