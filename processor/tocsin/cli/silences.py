"""`tocsin silences`"""

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tocsin.cli import printing
from tocsin.cli.arguments import AppName, AsJson, Brokers, Config
from tocsin.cli.rules import Actor, login, open_app
from tocsin.errors import UsageError
from tocsin.plugin import SECOND, format_time, parse_time

if TYPE_CHECKING:
    from tocsin.kafka.silence_log import Silence
    from tocsin.runner.silence_commands import SilenceCommands

commands = typer.Typer(help="Mute alerts for a time.", no_args_is_help=True, rich_markup_mode=None)


@commands.command()
def add(
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why, for whoever reads the list.")],
    rule: Annotated[str | None, typer.Option(metavar="NAME", help="Mute only this rule.")] = None,
    where: Annotated[
        str | None, typer.Option(metavar="CONDITION", help="Mute only firings whose key and record match.")
    ] = None,
    length: Annotated[str | None, typer.Option("--for", metavar="DURATION", help="Such as 30m or 2h.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="In place of --for.")] = None,
    starts: Annotated[str | None, typer.Option("--from", metavar="TIME", help="When to start, if not now.")] = None,
    actor: Actor = None,
    brokers: Brokers = None,
    app: AppName = None,
    as_json: AsJson = False,
    config: Config = None,
) -> None:
    """Mute a rule, or the keys that match a condition. Alerts that are still open at its end are sent then."""
    from tocsin.cli.histories import parse_length

    if (length is None) == (until is None):
        raise UsageError("say how long: give either --for DURATION or --until TIME")
    times = {"until": _read_time("--until", until), "starts": _read_time("--from", starts)}
    times["length"] = None if length is None else parse_length(length, "--for")
    silences = _open(config, brokers, app)
    silence = silences.add(rule, where, reason, actor or login(), **times)
    covered = ", ".join(silences.covered(rule, where)) or "no rule yet"
    _report(
        silence, f"lasts from {_time(silence.starts or silence.time)} to {_time(silence.until)}, for {covered}", as_json
    )


@commands.command()
def end(
    id: Annotated[str, typer.Argument(metavar="ID")],
    actor: Actor = None,
    brokers: Brokers = None,
    app: AppName = None,
    as_json: AsJson = False,
    config: Config = None,
) -> None:
    """End a silence early."""
    silence = _open(config, brokers, app).end(id, actor or login())
    _report(silence, f"ended at {_time(silence.ended or silence.until)}", as_json)


@commands.command("list")
def list_silences(
    over_too: Annotated[bool, typer.Option("--all", help="Those that are over too.")] = False,
    brokers: Brokers = None,
    app: AppName = None,
    as_json: AsJson = False,
    config: Config = None,
) -> None:
    """Print the silences that are active or yet to start."""
    silences, now = _open(config, brokers, app).current(over_too), time.time_ns() // 1000
    if as_json:
        printing.print_json(silence.to_json(now) for silence in silences)
    elif not silences:
        print("there are no silences", file=sys.stderr)
    else:
        rows = [
            [
                *(s.id, s.state(now), _time(s.starts or s.time), _time(s.ended or s.until)),
                *(s.rule or "(any)", " ".join((s.where or "").split()), s.actor, s.reason),
            ]
            for s in silences
        ]
        printing.print_table(["id", "state", "from", "until", "rule", "where", "actor", "reason"], rows)


def _open(config: Path | None, brokers: str | None, app: str | None) -> "SilenceCommands":
    from tocsin.runner.silence_commands import SilenceCommands

    return SilenceCommands(*open_app(config, brokers, app))


def _read_time(flag: str, text: str | None) -> int | None:
    try:
        return None if text is None else parse_time(text)
    except ValueError as error:
        raise UsageError(f"{flag} takes a time, and {error}") from None


def _time(time: int) -> str:
    return format_time(time // SECOND * SECOND)


def _report(silence: "Silence", words: str, as_json: bool) -> None:
    if as_json:
        printing.print_json([silence.to_json(time.time_ns() // 1000)])
    else:
        print(printing.tame(f"the silence {silence.id} {words}"))
