"""`tocsin feed` loads files into topics."""

from typing import Annotated

from typer import Option

from tocsin.bootstrap.plans import load_plan
from tocsin.bootstrap.settings import load_settings
from tocsin.cli import printing
from tocsin.cli.arguments import Brokers, Config, Inputs, PlanPath, given_files
from tocsin.common.errors import UsageError


def feed(
    plan: PlanPath,
    inputs: Inputs = None,
    partitions: Annotated[int | None, Option(min=1, metavar="N", help="For a topic that has to be created.")] = None,
    brokers: Brokers = None,
    config: Config = None,
) -> None:
    """Load files into their streams' topics."""
    from tocsin.operations.feed import feed

    checked = load_plan(plan)
    given = given_files([checked], inputs, config)
    files = {source: given[source.name] for source in checked.declared if source.name in given}
    if not files:
        raise UsageError("give --input STREAM=FILE")
    for source in files:
        if source.topic is None:
            raise UsageError(f"{source.name} has no TOPIC to feed")
    with printing.summarised() as summary:
        settings = load_settings(config, brokers=brokers)
        feed(settings.connect(), checked, files, partitions or -1, summary, settings.registry)
