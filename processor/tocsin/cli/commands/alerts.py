"""`tocsin alerts` lists, acknowledges and resolves an app's open alerts."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from tocsin.bootstrap.registry import load_catalog
from tocsin.bootstrap.settings import Settings, load_settings
from tocsin.bootstrap.users import login
from tocsin.cli import printing
from tocsin.cli.arguments import Actor, AppName, AsJson, Brokers, Config, group, with_settings
from tocsin.cli.commands.query import print_answer
from tocsin.common.errors import UsageError

if TYPE_CHECKING:
    from tocsin.control.alerts import AlertCommands, AlertOutcome

Id = Annotated[str, Argument(metavar="ID", help="The id or episode of one of its notices, or the start of that.")]
Note = Annotated[str | None, Option(metavar="TEXT", help="For whoever looks at the alert.")]

commands = group("alerts", "List, acknowledge and resolve open alerts.")
commands.info.no_args_is_help = False


@commands.callback(invoke_without_command=True)
def list_alerts(
    context: Context, as_json: AsJson = False, brokers: Brokers = None, app: AppName = None, config: Config = None
) -> None:
    if context.invoked_subcommand is None:
        print_answer(load_settings(config, brokers=brokers, app=app), 'SELECT * FROM "@alerts"', as_json)
    elif as_json or brokers or app or config:  # To ignore --app would change another app's alert.
        raise UsageError(f"put the options after {context.invoked_subcommand}")


@commands.command()
@with_settings
def ack(settings: Settings, id: Id, note: Note = None, actor: Actor = None, as_json: AsJson = False) -> None:
    """Stop an alert's reminders and escalation, until it ends or its severity rises."""
    _report(_open(settings).acknowledge(id, actor or login(), note), as_json)


@commands.command()
@with_settings
def resolve(settings: Settings, id: Id, note: Note = None, actor: Actor = None, as_json: AsJson = False) -> None:
    """End an alert's episode by hand. If its condition still holds later, a new one opens."""
    _report(_open(settings).resolve(id, actor or login(), note), as_json)


@commands.command()
@with_settings
def timeline(settings: Settings, id: Id, as_json: AsJson = False) -> None:
    """Show where an alert was sent, why it was held, who acknowledged it and when it ended."""
    from tocsin.backtest.wording import spell_key
    from tocsin.control.timelines import Timelines
    from tocsin.plugin import parse_time

    found = Timelines(*settings.open_app()).of(id)
    if as_json:
        printing.print_json([found])
        return
    key = f" for {spell_key(found['key'])}" if found["key"] else ""
    printing.say(f"{found['rule'] or 'alert'}{key}, episode {found['episode']}")
    printing.say(*(f"  {printing.to_the_second(parse_time(e['time']))}  {e['text']}" for e in found["events"]))
    if found["left_out"]:
        printing.print_note(f"{found['left_out']:,} events from the middle are left out")


def _open(settings: Settings) -> "AlertCommands":
    from tocsin.control.alerts import AlertCommands

    return AlertCommands(*settings.open_app(), load_catalog())


def _report(outcome: "AlertOutcome", as_json: bool) -> None:
    done = outcome.acknowledgement
    what = "acknowledged" if done.kind == "ack" else "resolved"
    words = f"{outcome.alert} {'was already' if outcome.duplicate else 'is'} {what} by {done.actor}"
    words += f" at {printing.to_the_second(done.time)}" if outcome.duplicate else ""
    words += f" ({done.note})" if done.note else ""
    if done.kind == "resolve":
        words += ": a worker sends its end"
    elif groups := [str(group) for group in outcome.alert.groups if outcome.alert not in outcome.alert.groups]:
        words += f", together with {' and '.join(dict.fromkeys(groups))}"
    printing.print_result(as_json, outcome.to_json(), words)
