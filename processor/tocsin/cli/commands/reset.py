"""`tocsin reset` moves an app's offsets, rescales its state, or deletes it. Nothing changes without --yes."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Annotated

from typer import Option

from tocsin.bootstrap.plans import load_plan
from tocsin.bootstrap.registry import load_catalog
from tocsin.bootstrap.settings import Settings
from tocsin.cli import printing
from tocsin.cli.arguments import PlanPath, group, with_settings

commands = group("reset", "Get an app going again after it has had to stop.")

Yes = Annotated[bool, Option("--yes", help="Do it. Without this, it only says what it would do.")]
_PARTITIONER = Option(metavar="murmur2|crc32|fnv1a", help="The producers' partitioner, if it can't be detected.")
_SETTLE = Option(min=0, metavar="SECONDS", help="How long producers may take to learn of new partitions.")


@commands.command()
@with_settings
def offsets(
    settings: Settings,
    beginning: Annotated[str, Option("--from", metavar="start|end|TIME", help="Where to go on reading.")] = "start",
    topics: Annotated[
        list[str] | None, Option("--topic", metavar="NAME", help="Move all its partitions, to skip a backlog.")
    ] = None,
    yes: Yes = False,
) -> None:
    """Skip lost or unwanted input, or follow a re-created topic. The state is kept."""
    from tocsin.backtest.times import parse_beginning
    from tocsin.operations.reset import reset_offsets

    where = parse_beginning(beginning)
    _print_changes(reset_offsets(*settings.open_app(), topics or (), where, yes), yes)


@commands.command()
@with_settings
def partitions(
    settings: Settings,
    plan: PlanPath,
    at_least: Annotated[int, Option(min=1, max=10_000, metavar="N", help="Give the state at least N partitions.")] = 1,
    partitioner: Annotated[str | None, _PARTITIONER] = None,
    settle: Annotated[float | None, _SETTLE] = None,
    yes: Yes = False,
) -> None:
    """Move the state after an input has gained partitions. Use it where the workers don't do that themselves."""
    from tocsin.bootstrap.compiling import compile_if_needed
    from tocsin.cli.running import until_rescaled
    from tocsin.operations.rescale import rescale

    if partitioner:
        settings.values["app_partitioner"] = partitioner
    checked, options = load_plan(plan), settings.rescaling
    options = replace(options, settle=options.settle if settle is None else settle, is_the_job=True)
    run_worker = partial(until_rescaled, checked, plan, settings, options) if yes else None
    if yes:
        compile_if_needed()
    _print_changes(rescale(*settings.open_app(), checked, settings.registry, at_least, run_worker), yes)


@commands.command("all")
@with_settings
def everything(
    settings: Settings,
    no_resolve: Annotated[bool, Option("--no-resolve", help="Leave the alerts open at their sinks.")] = False,
    yes: Yes = False,
) -> None:
    """Start the app afresh. This resolves its alerts, and deletes its state, firings and group."""
    from tocsin.bootstrap.destinations import open_destinations
    from tocsin.operations.reset import reset_all

    connect = None if no_resolve else partial(open_destinations, settings, load_catalog(), settings.names.app)
    _print_changes(reset_all(*settings.open_app(), connect, yes), yes)


def _print_changes(changes: Iterable[str], applied: bool) -> None:
    line = None
    for line in changes:
        printing.say(line)
    ending = "done" if applied else "nothing was changed: stop the workers, and add --yes"
    printing.print_note(ending if line else "there is nothing to change")
