"""The arguments that several commands take."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tocsin.cli.registry import load_catalog
from tocsin.errors import UsageError
from tocsin.language import limits
from tocsin.language.checker import check
from tocsin.language.plan import Plan
from tocsin.plugin import did_you_mean

if TYPE_CHECKING:
    from tocsin.files.tables import Files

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


def load_plan(path: Path) -> Plan:
    return check(read_plan(path), load_catalog(), str(path))


def read_plan(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            return file.read(limits.PLAN_BYTES + 1)
    except OSError as error:
        raise UsageError(f"can't read {path}: {error.strerror}") from None
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text: save it as UTF-8") from None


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


def own_files(plan: Plan, plan_path: Path) -> dict[str, str]:
    return {source.name: str(plan_path.parent / source.file) for source in plan.declared if source.file is not None}


def all_files(plan: Plan, plan_path: Path, inputs: list[str] | None) -> "Files":
    """A file for every source: the one given, or else the plan's own."""
    from tocsin.files.tables import Files

    given = given_files(plan, inputs)
    paths = own_files(plan, plan_path) | given
    for source in plan.declared:
        if source.name not in paths:
            raise UsageError(f"{source.name} comes from a topic, so it needs --input {source.name}=FILE here")
    return Files(paths, set(given))
