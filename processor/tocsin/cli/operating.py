"""`tocsin doctor`, `tocsin status` and `tocsin reset`"""

import signal
import sys
from collections.abc import Iterable
from itertools import chain
from typing import TYPE_CHECKING, Annotated

import typer

from tocsin.cli import printing
from tocsin.cli.arguments import AppName, AsJson, Brokers, Config, PlanPath, load_plan, own_files
from tocsin.cli.settings import Settings, load_settings
from tocsin.errors import RunError

if TYPE_CHECKING:
    from tocsin.kafka.cluster import Cluster
    from tocsin.kafka.topics import Names

reset = typer.Typer(help="Get an app going again that has had to stop.", no_args_is_help=True, rich_markup_mode=None)

Yes = Annotated[bool, typer.Option("--yes", help="Do it. Without this, it only says what it would do.")]


def doctor(
    plan: PlanPath, brokers: Brokers = None, app: AppName = None, as_json: AsJson = False, config: Config = None
) -> None:
    """Check the brokers, rights, topics, registry, dump store and sinks that a plan needs."""
    from tocsin.cli.destinations import open_destinations
    from tocsin.kafka.clients import Clients
    from tocsin.kafka.topics import Names
    from tocsin.operations.doctor import KafkaDoctor, examine_destinations

    checked, settings = load_plan(plan), load_settings(config, brokers=brokers, app=app)
    names, clients = Names(settings.require("app")), Clients(settings.require("brokers"), settings.kafka)
    destinations, failures = open_destinations(settings, checked.catalog, names.app), 0
    on_kafka = KafkaDoctor(checked, names, clients, settings.registry)
    for finding in chain(on_kafka.findings(), examine_destinations(checked, destinations)):
        failures += finding.level == "failed"
        if as_json:
            printing.print_json([finding])
        else:
            print(printing.tame(f"{finding.level:<7}  {finding.subject}: {finding.text}"), flush=True)
    if failures:
        raise RunError(f"{failures} of the checks failed")


def status(brokers: Brokers = None, app: AppName = None, as_json: AsJson = False, config: Config = None) -> None:
    """Show each partition's owner, lag and waiting deliveries."""
    from tocsin.operations.status import status_of

    found = status_of(*_open(load_settings(config, brokers=brokers, app=app)))
    if as_json:
        printing.print_json([found])
        return
    print(f"app {found.app}; plan {found.plan}; workers: {found.workers}")
    rows = [
        [
            str(p.partition),
            p.owner or "nobody",
            p.host or "",
            p.plan or "",
            f"{sum(p.lag.values()):,}",
            _listed(p.waiting),
        ]
        for p in found.partitions
    ]
    printing.print_table(["partition", "owner", "host", "plan", "lag", "to deliver"], rows)
    for trouble in found.troubles:
        print(printing.tame(trouble))


@reset.command()
def offsets(
    beginning: Annotated[
        str, typer.Option("--from", metavar="start|end|TIME", help="Where the partitions that move go on from.")
    ] = "start",
    topics: Annotated[
        list[str] | None, typer.Option("--topic", metavar="NAME", help="Move all its partitions, to skip a backlog.")
    ] = None,
    yes: Yes = False,
    brokers: Brokers = None,
    app: AppName = None,
    config: Config = None,
) -> None:
    """Move past records that have aged out, or onto a re-created topic. The state is kept."""
    from tocsin.cli.running import parse_beginning
    from tocsin.operations.reset import reset_offsets

    where, settings = parse_beginning(beginning), load_settings(config, brokers=brokers, app=app)
    _tell(reset_offsets(*_open(settings), topics or (), where, yes), yes)


@reset.command()
def partitions(
    plan: PlanPath,
    at_least: Annotated[int, typer.Option(min=1, max=10_000, metavar="N", help="Partitions for the state.")] = 1,
    partitioner: Annotated[
        str | None, typer.Option(metavar="murmur2|crc32|fnv1a", help="The producers', if the keys don't tell.")
    ] = None,
    settle: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="Until all producers know of the new partitions.")
    ] = 300,
    yes: Yes = False,
    brokers: Brokers = None,
    app: AppName = None,
    config: Config = None,
) -> None:
    """Move the state to where the keys are, after an input has gained partitions."""
    from tocsin.cli.running import held_tables, ready_destinations
    from tocsin.operations.widening import Widening, Wishes

    checked, settings = load_plan(plan), load_settings(config, brokers=brokers, app=app)
    cluster, names = _open(settings)
    held, wishes = held_tables(checked, own_files(checked, plan)), Wishes(at_least, partitioner, settle)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    widening = Widening(cluster, names, checked, held, settings.registry, wishes)
    _tell(widening.run(ready_destinations(checked, names.app, settings), yes), yes)


@reset.command("all")
def everything(yes: Yes = False, brokers: Brokers = None, app: AppName = None, config: Config = None) -> None:
    """Delete the app's state, firings and group, so that its next start is a first one."""
    from tocsin.operations.reset import reset_all

    _tell(reset_all(*_open(load_settings(config, brokers=brokers, app=app)), yes), yes)


def _open(settings: Settings) -> "tuple[Cluster, Names]":
    from tocsin.cli.running import connect
    from tocsin.kafka.topics import Names

    names = Names(settings.require("app"))
    return connect(settings), names


def _listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{name}: {count:,}" for name, count in counts.items())


def _tell(changes: Iterable[str], applied: bool) -> None:
    line = None
    for line in changes:
        print(printing.tame(line), flush=True)
    ending = "done" if applied else "nothing was changed: stop the workers, and add --yes"
    print(ending if line else "there is nothing to change", file=sys.stderr)
