"""`tocsin init` and `tocsin dead-letters`."""

import base64
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from tocsin.cli import printing
from tocsin.cli.arguments import AppName, AsJson, Brokers, Config
from tocsin.cli.registry import load_catalog
from tocsin.cli.settings import DEFAULT_FILE, load_settings
from tocsin.errors import UsageError
from tocsin.plugin import MILLISECOND, TIME_MAX, format_time

_PLAN = "plan.rql"
_SHOWN_BYTES = 200


def init(
    topic: Annotated[str | None, typer.Option(metavar="NAME", help="Sample this topic's latest messages.")] = None,
    file: Annotated[str | None, typer.Option("--input", metavar="FILE", help="Sample this file instead.")] = None,
    brokers: Brokers = None,
    registry: Annotated[str | None, typer.Option(metavar="URL", help="The Schema Registry, for Avro.")] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write, if not here.")] = Path(),
    config: Config = None,
) -> None:
    """Write a first plan and settings file from a sample of the data."""
    from tocsin.cli.running import connect
    from tocsin.starter import samples, texts

    if (topic is None) == (file is None):
        raise UsageError("give either --topic NAME or --input FILE")
    plan_path, settings_path = out / _PLAN, out / DEFAULT_FILE
    if plan_path.exists():
        raise UsageError(f"{plan_path} exists already: move it, or give --out DIR")
    settings, catalog = load_settings(config, brokers=brokers), load_catalog()
    if topic is None:
        sample = samples.of_file(file or "", catalog, out)
    else:
        registry_settings = settings.registry | ({"url": registry} if registry else {})
        sample = samples.of_topic(connect(settings), topic, catalog, registry_settings)
    text = texts.plan_text(sample)
    out.mkdir(parents=True, exist_ok=True)
    plan_path.write_text(text, encoding="utf-8")
    print(text, end="")
    written = str(plan_path)
    if not settings_path.exists():
        settings_path.write_text(texts.settings_text(sample.name, brokers, registry), encoding="utf-8")
        written += f" and {settings_path}"
    command = f"run {_PLAN}" if topic else f"backtest {_PLAN}"
    where = "" if out == Path() else f", in {out}"
    print(f"wrote {written}. Check the types, then try{where}: tocsin {command}", file=sys.stderr)


def dead_letters(brokers: Brokers = None, app: AppName = None, as_json: AsJson = False, config: Config = None) -> None:
    """Show the records that an app has refused, and why."""
    from tocsin.cli.running import connect
    from tocsin.kafka.dead_letters import read_dead_letters
    from tocsin.kafka.topics import Names

    settings = load_settings(config, brokers=brokers, app=app)
    names, counts = Names(settings.require("app")), Counter[str]()
    for letters in read_dead_letters(connect(settings), names):
        counts.update(letter["stream"] for letter in letters)
        if as_json:
            printing.print_json(map(_as_json, letters))
        else:
            print("".join(map(_as_text, letters)), end="", flush=True)
    streams = ", ".join(f"{stream}: {count:,}" for stream, count in counts.most_common())
    print(printing.tame(f"dead letters: {counts.total():,}" + (f" ({streams})" if streams else "")), file=sys.stderr)


def _time(letter: dict[str, Any]) -> str | None:
    time = (letter["timestamp"] or -1) * MILLISECOND
    return format_time(time) if 0 <= time <= TIME_MAX else None


def _as_json(letter: dict[str, Any]) -> dict[str, Any]:
    shown = {name: letter[name] for name in ("stream", "reason", "topic", "partition", "offset", "size", "cut")}
    shown["time"] = _time(letter)
    for name in ("key", "value"):
        try:
            shown[name] = None if letter[name] is None else letter[name].decode()
        except UnicodeDecodeError:
            shown[f"{name}_base64"] = base64.b64encode(letter[name]).decode()
    return shown


def _as_text(letter: dict[str, Any]) -> str:
    place = "" if letter["offset"] is None else f" partition {letter['partition']} offset {letter['offset']}"
    lines = [f"{_time(letter) or '-'}  {letter['stream']}  {letter['topic']}{place}: {letter['reason']}"]
    for name in ("key", "value"):
        if (data := letter[name]) is not None:
            more = "..." if len(data) > _SHOWN_BYTES else ""
            lines.append(f"    {name:<5}  {data[:_SHOWN_BYTES].decode(errors='backslashreplace')}{more}")
    return "".join(f"{printing.tame(line)}\n" for line in lines)
