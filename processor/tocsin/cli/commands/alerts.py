"""`tocsin alerts` lists, acknowledges and resolves an app's open alerts."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from tocsin.cli import printing
from tocsin.cli.arguments import Actor, AppName, AsJson, Brokers, Config, group, opened_app, with_app
from tocsin.cli.commands.query import print_answer
from tocsin.common.errors import UsageError
from tocsin.plugin import parse_time

if TYPE_CHECKING:
    from tocsin.api.alerts import Acknowledgement
    from tocsin.api.app import App

Id = Annotated[str, Argument(metavar="ID", help="The id or episode of one of its notices, or the start of that.")]
Note = Annotated[str | None, Option(metavar="TEXT", help="For whoever looks at the alert.")]

commands = group("alerts", "List, acknowledge and resolve open alerts.")
commands.info.no_args_is_help = False


@commands.callback(invoke_without_command=True)
def list_alerts(
    context: Context, as_json: AsJson = False, brokers: Brokers = None, app: AppName = None, config: Config = None
) -> None:
    if context.invoked_subcommand is None:
        with opened_app(brokers, app, config) as opened:
            print_answer(opened.alerts.list(), as_json)
    elif as_json or brokers or app or config:  # To ignore --app would change another app's alert.
        raise UsageError(f"put the options after {context.invoked_subcommand}")


@commands.command()
@with_app
def ack(app: "App", id: Id, note: Note = None, actor: Actor = None, as_json: AsJson = False) -> None:
    """Stop an alert's reminders and escalation. They begin again if its severity rises."""
    _report(app.alerts.acknowledge(id, note), as_json)


@commands.command()
@with_app
def resolve(app: "App", id: Id, note: Note = None, actor: Actor = None, as_json: AsJson = False) -> None:
    """End an alert's episode by hand. If its condition still holds later, a new one opens."""
    _report(app.alerts.resolve(id, note), as_json)


@commands.command()
@with_app
def timeline(app: "App", id: Id, as_json: AsJson = False) -> None:
    """Show what became of an alert. It says where it was sent, why it was held, who took it on and when it ended."""
    from tocsin.backtest.wording import spell_key

    found = app.alerts.timeline(id)
    if as_json:
        printing.print_json([found.json])
        return
    key = f" for {spell_key(found.key)}" if found.key else ""
    printing.say(f"{found.rule or 'alert'}{key}, episode {found.episode}")
    printing.say(*(f"  {printing.to_the_second(parse_time(e['time']))}  {e['text']}" for e in found.json["events"]))
    if found.left_out:
        printing.print_note(f"{found.left_out:,} events from the middle are left out")


def _report(done: "Acknowledgement", as_json: bool) -> None:
    what = "acknowledged" if done.kind == "ack" else "resolved"
    words = f"{done.title} {'was already' if done.duplicate else 'is'} {what} by {done.actor}"
    words += f" at {printing.to_the_second(done.time)}" if done.duplicate else ""
    words += f" ({done.note})" if done.note else ""
    if done.kind == "resolve":
        words += ": a worker sends its end"
    elif done.groups:
        words += f", together with {' and '.join(done.groups)}"
    printing.print_result(as_json, done.json, words)
