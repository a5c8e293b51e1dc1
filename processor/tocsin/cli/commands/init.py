"""`tocsin init` writes the first plan and settings that `starter` guesses."""

from pathlib import Path
from typing import Annotated

from typer import Option

from tocsin.bootstrap.plans import file_set
from tocsin.bootstrap.registry import load_catalog
from tocsin.bootstrap.settings import DEFAULT_FILE, load_settings
from tocsin.cli import printing
from tocsin.cli.arguments import Brokers, Config
from tocsin.common.errors import UsageError

_PLAN = "plan.rql"


def init(
    topic: Annotated[str | None, Option(metavar="NAME", help="Sample this topic's latest messages.")] = None,
    files: Annotated[
        list[str] | None, Option("--input", metavar="FILE", help="Sample this file, folder, glob or URL instead.")
    ] = None,
    brokers: Brokers = None,
    registry: Annotated[str | None, Option(metavar="URL", help="The Schema Registry, for Avro.")] = None,
    out: Annotated[Path, Option(metavar="DIR", help="Where to write, if not here.")] = Path(),
    config: Config = None,
) -> None:
    """Write a first plan and settings from a sample of the data."""
    from tocsin.starter import file_samples, samples, texts

    if (topic is None) == (not files):
        raise UsageError("give either --topic NAME or --input FILE")
    plan_path, settings_path = out / _PLAN, out / DEFAULT_FILE
    if plan_path.exists():
        raise UsageError(f"{plan_path} exists already: move it, or give --out DIR")
    settings, catalog = load_settings(config, brokers=brokers), load_catalog()
    if topic is None:
        sample = file_samples.of_files(file_set(files or [], settings), catalog, out)
    else:
        registry_settings = settings.registry | ({"url": registry} if registry else {})
        sample = samples.of_topic(settings.connect(), topic, catalog, registry_settings)
    text = texts.plan_text(sample)
    if files and files[1:]:
        printing.print_note("the plan's FILE has only the first input: give them all to a command with --input")
    out.mkdir(parents=True, exist_ok=True)
    plan_path.write_text(text, encoding="utf-8")
    print(text, end="", flush=True)
    written = str(plan_path)
    if not settings_path.exists():
        settings_path.write_text(texts.settings_text(sample.name, brokers, registry), encoding="utf-8")
        written += f" and {settings_path}"
    command = f"run {_PLAN}" if topic else f"backtest {_PLAN}"
    where = "" if out == Path() else f", in {out}"
    printing.print_note(f"wrote {written}. Check the types, then try{where}: tocsin {command}")
