"""The command `backtest`."""

from pathlib import Path
from typing import Annotated

import typer

from tocsin.cli import printing
from tocsin.cli.arguments import AsJson, Inputs, PlanPath, all_files, load_plan
from tocsin.errors import UsageError


def backtest(
    plan: PlanPath,
    inputs: Inputs = None,
    as_json: AsJson = False,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write firings.jsonl and dumps/ here.")] = None,
    streams: Annotated[bool, typer.Option("--streams", help="With --out, also write every stream's records.")] = False,
) -> None:
    """Show what a plan would have fired on files. No command runs and no alert is sent."""
    from tocsin.backtest.run import backtest

    if streams and not out:
        raise UsageError("--streams needs --out DIR")
    checked = load_plan(plan)
    with printing.summarised() as summary:
        for found in backtest(checked, all_files(checked, plan, inputs), out, streams, summary):
            printing.print_firings(found, as_json)
