"""The arguments that several commands take, and the plans and files that they name."""

from collections.abc import Callable
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tocsin.bootstrap.plans import own_files
from tocsin.bootstrap.settings import load_settings
from tocsin.common.errors import UsageError
from tocsin.language.model.plan import Plan
from tocsin.plugin import did_you_mean

if TYPE_CHECKING:
    from tocsin.files.inputs.tables import Files

PlanPath = Annotated[Path, typer.Argument(metavar="PLAN", help="The plan's file.")]
Inputs = Annotated[
    list[str] | None,
    typer.Option("--input", metavar="STREAM=FILE", help="Read the stream from a file; - is stdin."),
]
Brokers = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Kafka's bootstrap servers.")]
AppName = Annotated[
    str | None, typer.Option("--app", metavar="NAME", help="Names the consumer group and the app's topics.")
]
Config = Annotated[Path | None, typer.Option(metavar="FILE", help="The settings, if not ./tocsin.toml.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]
Actor = Annotated[str | None, typer.Option(metavar="NAME", help="Who makes the change, if not your login.")]
LogFormat = Annotated[str | None, typer.Option(metavar="text|json", help="How to write the log.")]
Overrides = Annotated[list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Give a LET another value.")]
Start = Annotated[str | None, typer.Option("--from", metavar="TIME", help="A record time, or how long ago: 7d.")]
Journal = Annotated[
    str | None, typer.Option("--app", metavar="NAME", help="Take table rows and idle time from this app's journal.")
]
Order = Annotated[
    str | None, typer.Option(metavar="time|file", help="Take a file's records in time order, or as they are written.")
]
WarmUp = Annotated[str | None, typer.Option(metavar="DURATION|all", help="Read this much of topics before --from.")]


def group(name: str, help: str) -> typer.Typer:
    return typer.Typer(
        name=name,
        help=help,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command --brokers, --app and --config, and passes it the settings as its first argument."""

    def run(*, brokers: Brokers = None, app: AppName = None, config: Config = None, **own: Any) -> None:
        command(load_settings(config, brokers=brokers, app=app), **own)

    parameters = [*signature(command).parameters.values(), *signature(run).parameters.values()][1:-1]
    wraps(command)(run)
    vars(run)["__signature__"] = Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def given_files(plan: Plan, inputs: list[str] | None) -> dict[str, str]:
    names = [source.name for source in plan.declared]
    files: dict[str, str] = {}
    for argument in inputs or ():
        stream, _, path = argument.partition("=")
        if not path:
            raise UsageError(f"--input takes STREAM=FILE, as in --input {names[0]}={argument}")
        if stream not in names:
            raise UsageError(
                f"the plan declares no stream {stream}: {did_you_mean(stream, names) or 'it has ' + ', '.join(names)}"
            )
        if stream in files:
            raise UsageError(f"--input names {stream} twice: join the files")
        files[stream] = path
    if list(files.values()).count("-") > 1:
        raise UsageError("only one stream can come from standard input")
    return files


def all_files(plan: Plan, plan_path: Path, inputs: list[str] | None) -> "Files":
    """A file for every source: the one given, or else the plan's own."""
    from tocsin.files.inputs.tables import Files

    given = given_files(plan, inputs)
    paths = own_files(plan, plan_path) | given
    for source in plan.declared:
        if source.name not in paths:
            raise UsageError(f"{source.name} comes from a topic, so it needs --input {source.name}=FILE here")
    return Files(paths, set(given))
