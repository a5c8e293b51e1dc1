"""`tocsin dump`"""

import sys
from typing import Annotated

import typer

from tocsin.cli import printing
from tocsin.cli.arguments import AsJson
from tocsin.plugin import format_time, show, to_json

commands = typer.Typer(help="Read dumps.", no_args_is_help=True, rich_markup_mode=None)


@commands.command("show")
def show_dump(file: Annotated[str, typer.Argument(metavar="FILE")], as_json: AsJson = False) -> None:
    """Print a dump's records."""
    from tocsin.files.container import read_dump
    from tocsin.files.inputs import open_input

    with open_input(file) as opened:
        dump = read_dump(opened, file)
    firing = dump.firing
    key = "".join(f" {name}={show(value)}" for name, value in firing.key.items())
    state = "complete" if dump.complete else "incomplete"
    cause = f"rule {firing.rule} fired at {format_time(firing.time)}"
    heading = f"{len(dump.records):,} records of {dump.stream}{key}, {state}; {cause}"
    print(printing.tame(heading), file=sys.stderr, flush=True)
    objects = [to_json(dump.fields, record[2:]) for record in dump.records]
    if as_json:
        printing.print_json(objects)
        return
    rule_stream = dump.stream == firing.stream
    rows = [
        [
            ">" if rule_stream and index == firing.index else "",
            str(index),
            format_time(time),
            *map(show, values.values()),
        ]
        for (time, index, *_), values in zip(dump.records, objects, strict=True)
    ]
    printing.print_table(["", "index", "time", *(field.name for field in dump.fields)], rows)
