"""`tocsin run` chooses between files and Kafka. `cli/running.py` does the rest."""

from typing import Annotated

from typer import Option

from tocsin.bootstrap.plans import load_plan
from tocsin.bootstrap.settings import load_settings
from tocsin.cli import printing
from tocsin.cli.arguments import AppName, Brokers, Config, Inputs, LogFormat, PlanPath, input_files
from tocsin.common.errors import UsageError

_BEGINNING = Option("--from", metavar="start|end|TIME", help="Where to begin a topic that is new to the app.")
_WARM_UP = Option(metavar="DURATION|all|0", help="Warm new state from this much input, or from none.")
_UNTIL_END = Option("--until-end", help="Exit once the input so far is judged, and its alerts are sent.")


def run(
    plan: PlanPath,
    brokers: Brokers = None,
    app: AppName = None,
    inputs: Inputs = None,
    beginning: Annotated[str | None, _BEGINNING] = None,
    warm_up: Annotated[str | None, _WARM_UP] = None,
    until_end: Annotated[bool, _UNTIL_END] = False,
    instance: Annotated[
        str | None, Option(metavar="NAME", help="A name that this worker keeps through restarts.")
    ] = None,
    workers: Annotated[str | None, Option(metavar="N", help="Run N workers, to use N cores.")] = None,
    listen: Annotated[str | None, Option(metavar="[HOST:]PORT|off", help="Where to serve health and metrics.")] = None,
    log_format: LogFormat = None,
    config: Config = None,
) -> None:
    """Run a plan with real actions, on Kafka or over files."""
    from tocsin.cli import running

    flags = {"from": beginning, "workers": workers, "listen": listen, "log_format": log_format, "warm_up": warm_up}
    settings = load_settings(config, brokers=brokers, app=app, instance=instance, **flags)
    printing.log_as(settings.get("log_format"))
    checked = load_plan(plan, may_be_deployed=True)
    if inputs and (brokers or beginning):
        raise UsageError("--input runs without Kafka; to load a file into a topic, use tocsin feed")
    with printing.summarised() as summary:
        if inputs or not (brokers or any(source.topic for source in checked.sources)):
            if checked.doubts:
                raise checked.doubts
            if workers or listen or instance or warm_up:
                raise UsageError("--warm-up, --workers, --listen and --instance are for running on Kafka")
            files = input_files(checked, plan, inputs, settings)
            for source in checked.declared:
                if source.name not in files.paths:
                    raise UsageError(f"{source.name} comes from a topic, so it needs --input {source.name}=FILE here")
            running.on_files(checked, plan, files, settings, summary)
        else:
            running.on_kafka(checked, plan, settings, until_end, summary)
