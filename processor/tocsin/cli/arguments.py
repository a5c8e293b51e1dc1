"""Declares the arguments that several commands take, and reads --input."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from tocsin.api.inputs import declared_names, plan_files, require_declared
from tocsin.bootstrap.plans import Configured, file_set
from tocsin.bootstrap.settings import load_settings
from tocsin.common.arguments import called_from_shell
from tocsin.common.errors import UsageError
from tocsin.language.model.plan import Plan

if TYPE_CHECKING:
    from tocsin.api.app import App
    from tocsin.files.inputs.parts.file_set import FileSet
    from tocsin.files.inputs.tables import Files

PlanPath = Annotated[Path, Argument(metavar="PLAN", help="The plan's file.")]
Inputs = Annotated[
    list[str] | None,
    Option("--input", metavar="STREAM=FILE", help="Read the stream from a file, folder, glob or URL; - is stdin."),
]
Brokers = Annotated[str | None, Option(metavar="HOST:PORT", help="Kafka's bootstrap servers.")]
AppName = Annotated[str | None, Option("--app", metavar="NAME", help="Names the consumer group and the app's topics.")]
Config = Annotated[Path | None, Option(metavar="FILE", help="The settings, if not ./tocsin.toml.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object a line.")]
Actor = Annotated[str | None, Option(metavar="NAME", help="Who makes the change, if not your login.")]
LogFormat = Annotated[str | None, Option(metavar="text|json", help="How to write the log.")]
Overrides = Annotated[list[str] | None, Option("--set", metavar="NAME=VALUE", help="Give a LET another value.")]
Start = Annotated[str | None, Option("--from", metavar="TIME", help="A record time, or how long ago: 7d.")]
Journal = Annotated[
    str | None, Option("--app", metavar="NAME", help="Take table rows and idle time from this app's journal.")
]
Order = Annotated[
    str | None, Option(metavar="time|file", help="Take a file's records in time order, or as they are written.")
]
WarmUp = Annotated[str | None, Option(metavar="DURATION|all", help="Read this much of topics before --from.")]


def group(name: str, help: str) -> Typer:
    """Returns an empty group of commands, with Tocsin's style of help."""
    return Typer(
        name=name,
        help=help,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --brokers, --app and --config to a command, and passes it the settings as its first argument."""

    def run(*, brokers: Brokers = None, app: AppName = None, config: Config = None, **own: Any) -> None:
        command(load_settings(config, brokers=brokers, app=app), **own)

    return _with_options_of(command, run)


def with_app(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the same options, and passes the command the `App`. That takes the command's `actor`, if it has one."""

    def run(*, brokers: Brokers = None, app: AppName = None, config: Config = None, **own: Any) -> None:
        with opened_app(brokers, app, config, own.get("actor")) as opened:
            command(opened, **own)

    return _with_options_of(command, run)


@contextmanager
def opened_app(brokers: str | None, name: str | None, config: Path | None, actor: str | None = None) -> Iterator["App"]:
    """Yields an `App` whose errors name flags. It connects late, so that a wrong argument needs no broker."""
    from tocsin.api.app import App

    with called_from_shell():
        yield App(brokers, name, config=config, actor=actor, lazy=True)


def _with_options_of(command: Callable[..., None], run: Callable[..., None]) -> Callable[..., None]:
    # Typer reads the options from the signature: the command's own but the first, and then those of `run` but `own`.
    parameters = [*signature(command).parameters.values(), *signature(run).parameters.values()][1:-1]
    wraps(command)(run)
    vars(run)["__signature__"] = Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def given_files(plans: Sequence[Plan], inputs: list[str] | None, config: Configured) -> "dict[str, FileSet]":
    """Returns what --input names for each stream. Raises `UsageError` if the arguments don't fit the plans."""
    names = declared_names(*plans)
    files: dict[str, list[str]] = {}
    for argument in inputs or ():
        stream, _, path = argument.partition("=")
        if not path or "/" in stream:  # A partition's path has an = of its own.
            raise UsageError(f"--input takes STREAM=FILE, as in --input {names[0]}={argument}")
        require_declared(stream, names)
        files.setdefault(stream, []).append(path)
    if sum("-" in places for places in files.values()) > 1:
        raise UsageError("only one stream can come from standard input")
    return {stream: file_set(places, config) for stream, places in files.items()}


def input_files(plan: Plan, plan_path: Path | None, inputs: list[str] | None, config: Configured) -> "Files":
    """Returns the file of each source that has one: the one given with --input, or else the plan's own."""
    return plan_files(plan, plan_path, given_files([plan], inputs, config), config)
