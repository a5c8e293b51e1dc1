"""`tocsin silences` adds, ends and lists an app's silences."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tocsin.bootstrap.registry import load_catalog
from tocsin.bootstrap.settings import Settings
from tocsin.bootstrap.users import login
from tocsin.cli import printing
from tocsin.cli.arguments import Actor, AsJson, group, with_settings
from tocsin.cli.printing import to_the_second
from tocsin.common.clock import wall

if TYPE_CHECKING:
    from tocsin.control.silences import SilenceCommands
    from tocsin.kafka.logs.silences import Silence

commands = group("silences", "Mute alerts for a time.")


@commands.command()
@with_settings
def add(
    settings: Settings,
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
    from tocsin.backtest.times import parse_silence

    times = parse_silence(length, until, starts, ("--for", "--until", "--from"), every is not None)
    silences = _open(settings)
    silence = silences.add(rule, where, reason, actor or login(), every=every, zone=zone, **times)
    covered = ", ".join(silences.covered(rule, where)) or "no rule yet"
    last = f"to {to_the_second(silence.until)}" if silence.until else "until it is ended"
    words = f"lasts from {to_the_second(silence.starts or silence.time)} {last}, for {covered}"
    if window := silence.window(silence.time):
        words += f". It mutes every {_schedule(silence)}, first from {' to '.join(map(to_the_second, window))}"
    _report(silence, words, as_json)


@commands.command()
@with_settings
def end(
    settings: Settings,
    id: Annotated[str, Argument(metavar="ID", help="As the list shows it.")],
    actor: Actor = None,
    as_json: AsJson = False,
) -> None:
    """End a silence early."""
    silence = _open(settings).end(id, actor or login())
    _report(silence, f"ended at {to_the_second(silence.ended or silence.until or wall())}", as_json)


@commands.command("list")
@with_settings
def list_silences(
    settings: Settings,
    over_too: Annotated[bool, Option("--all", help="Also those that are over.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print the silences that are active or yet to start."""
    stored, now = _open(settings), wall()
    listed = stored.listed(over_too)
    if as_json:
        printing.print_json(listed)
        return
    rows = []
    for each in stored.current(over_too):
        last = each.ended or each.until
        times = to_the_second(each.starts or each.time), to_the_second(last) if last else "", _schedule(each)
        condition = " ".join((each.where or "").split())
        rows.append([each.id, each.state(now), *times, each.rule or "(any)", condition, each.actor, each.reason])
    header = ["id", "state", "from", "until", "every", "rule", "where", "actor", "reason"]
    printing.print_list(header, rows, "there are no silences")
    for silence in listed:
        if "fault" in silence:
            printing.print_note(f"the silence {silence['id']} mutes nothing: {silence['fault']}")


def _schedule(silence: "Silence") -> str:
    return f"{silence.every} ({silence.zone})" if silence.every else ""


def _open(settings: Settings) -> "SilenceCommands":
    from tocsin.control.silences import SilenceCommands

    return SilenceCommands(*settings.open_app(), load_catalog())


def _report(silence: "Silence", words: str, as_json: bool) -> None:
    printing.print_result(as_json, silence.to_json(wall()), f"the silence {silence.id} {words}")
