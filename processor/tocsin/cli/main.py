"""The commands. Each imports what only it needs, so that `check` starts quickly."""

import gc
import logging
import sys
from typing import Annotated

import typer

from tocsin.cli import alerts, backtests, dumps, operating, payloads, printing, queries, rules, silences, verifying
from tocsin.cli.arguments import (
    AppName,
    AsJson,
    Brokers,
    Config,
    Inputs,
    PlanPath,
    all_files,
    given_files,
    load_plan,
    own_files,
)
from tocsin.cli.describe import describe
from tocsin.cli.plugins import plugins
from tocsin.cli.registry import naming_plugins
from tocsin.cli.settings import load_settings
from tocsin.errors import RunError, UsageError
from tocsin.language.errors import PlanError

commands = typer.Typer(
    help="Rules, alerts and evidence on Kafka topics.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
commands.add_typer(rules.commands, name="rules")
commands.add_typer(silences.commands, name="silences")
commands.add_typer(dumps.commands, name="dump")
commands.add_typer(alerts.sinks, name="sinks")
commands.add_typer(alerts.failed, name="failed")
commands.command()(backtests.backtest)
commands.command()(backtests.explain)
commands.command()(backtests.test)
commands.command()(verifying.verify)
commands.command()(payloads.init)
commands.command()(payloads.dead_letters)
commands.command()(plugins)
commands.command()(queries.query)
commands.command()(queries.watch)
commands.command()(queries.serve)
commands.command()(queries.mcp)
commands.command()(operating.doctor)
commands.command()(operating.status)
commands.add_typer(operating.reset, name="reset")


@commands.command()
def check(plan: PlanPath) -> None:
    """Show a plan's mistakes, or else its streams, types and rule modes."""
    for line in describe(load_plan(plan)):
        print(printing.tame(line))


@commands.command()
def run(
    plan: PlanPath,
    brokers: Brokers = None,
    app: AppName = None,
    inputs: Inputs = None,
    beginning: Annotated[
        str | None,
        typer.Option("--from", metavar="start|end|TIME", help="Where an app's first start reads from."),
    ] = None,
    until_end: Annotated[
        bool, typer.Option("--until-end", help="Exit once today's input is committed and delivered.")
    ] = False,
    instance: Annotated[
        str | None, typer.Option(metavar="NAME", help="A name that this worker keeps through restarts.")
    ] = None,
    workers: Annotated[str | None, typer.Option(metavar="N", help="Run this many, to use N cores.")] = None,
    listen: Annotated[
        str | None, typer.Option(metavar="[HOST:]PORT|off", help="Where to serve health and metrics.")
    ] = None,
    log_format: Annotated[str | None, typer.Option(metavar="text|json", help="Of all on stderr.")] = None,
    config: Config = None,
) -> None:
    """Run a plan with real actions: on Kafka, or embedded over files."""
    from tocsin.cli import running

    flags = {"from": beginning, "workers": workers, "listen": listen, "log_format": log_format}
    settings = load_settings(config, brokers=brokers, app=app, instance=instance, **flags)
    printing.log_as(settings.get("log_format"))
    checked = load_plan(plan)
    if inputs and (brokers or beginning):
        raise UsageError("--input runs without Kafka; to load a file into a topic, use tocsin feed")
    with printing.summarised() as summary:
        if inputs or not (brokers or any(source.topic for source in checked.sources)):
            if workers or listen:
                raise UsageError("--workers and --listen are for running on Kafka")
            running.on_files(checked, plan, all_files(checked, plan, inputs), settings, summary)
        else:
            running.on_kafka(checked, own_files(checked, plan), settings, until_end, summary)


@commands.command()
def feed(
    plan: PlanPath,
    inputs: Inputs = None,
    brokers: Brokers = None,
    partitions: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="For a topic that has to be created.")
    ] = None,
    config: Config = None,
) -> None:
    """Load files into their streams' topics."""
    from tocsin.cli.running import connect
    from tocsin.runner.feed import feed

    checked = load_plan(plan)
    given = given_files(checked, inputs)
    files = {source: given[source.name] for source in checked.declared if source.name in given}
    if not files:
        raise UsageError("give --input STREAM=FILE")
    for source in files:
        if source.topic is None:
            raise UsageError(f"{source.name} has no TOPIC to feed")
    with printing.summarised() as summary:
        settings = load_settings(config, brokers=brokers)
        feed(connect(settings), files, partitions or -1, summary, settings.registry)


@commands.command()
def firings(
    brokers: Brokers = None,
    app: AppName = None,
    as_json: AsJson = False,
    follow: Annotated[bool, typer.Option("--follow", help="Keep printing new ones.")] = False,
    config: Config = None,
) -> None:
    """Print an app's committed firings."""
    from tocsin.cli.running import connect
    from tocsin.kafka.firings import read_firings
    from tocsin.kafka.topics import Names

    settings = load_settings(config, brokers=brokers, app=app)
    names = Names(settings.require("app"))
    for found in read_firings(connect(settings), names, follow):
        printing.print_firings(found, as_json)


def main() -> None:
    # State is many long-lived objects without cycles, so looking for garbage among them is wasted.
    gc.set_threshold(100_000, 20, 100)
    printing.start_logging()
    try:
        with naming_plugins():
            commands(prog_name="tocsin")
    except PlanError as error:
        printing.last_word(str(error), logging.ERROR)
        sys.exit(2)
    except (UsageError, RunError, OSError) as error:
        printing.last_word(f"error: {printing.tame(str(error))}", logging.ERROR)
        sys.exit(2 if isinstance(error, UsageError) else 1)
