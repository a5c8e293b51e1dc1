"""The command line starts here. This module lists the commands, and turns errors into messages and exit codes."""

import gc
import logging
import os
import sys
from importlib.metadata import version
from typing import Annotated

from typer import Exit, Option

from tocsin.bootstrap.registry import naming_plugins
from tocsin.cli import printing
from tocsin.cli.arguments import group
from tocsin.cli.commands import alerts, dead_letters, dump, failed, reset, rules, silences, sinks
from tocsin.cli.commands.backtest import backtest
from tocsin.cli.commands.check import check
from tocsin.cli.commands.compile import compile
from tocsin.cli.commands.doctor import doctor
from tocsin.cli.commands.explain import explain
from tocsin.cli.commands.feed import feed
from tocsin.cli.commands.firings import firings
from tocsin.cli.commands.init import init
from tocsin.cli.commands.plugins import plugins
from tocsin.cli.commands.query import query, watch
from tocsin.cli.commands.run import run
from tocsin.cli.commands.serve import mcp, serve
from tocsin.cli.commands.status import status
from tocsin.cli.commands.test import test
from tocsin.cli.commands.verify import verify
from tocsin.cli.plugin_option import add_plugin_option
from tocsin.common.errors import RunError, UsageError
from tocsin.language.errors import PlanError

commands = group("tocsin", "Rules, alerts and evidence on Kafka topics.")
# --help lists them in this order.
_WRITING = (init, check, backtest, explain, test)
_RUNNING = (feed, doctor, run, status, firings, verify, query, watch, serve, mcp, plugins, compile)
for command in (*_WRITING, *_RUNNING):
    commands.command()(command)
for module in (alerts, rules, silences, dump, sinks, failed, dead_letters, reset):
    commands.add_typer(module.commands)
add_plugin_option(commands)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"tocsin {version('tocsin')}")
        raise Exit


@commands.callback()
def _options(
    _: Annotated[bool, Option("--version", callback=_print_version, help="Show the version and exit.")] = False,
) -> None:
    """Declares the options that come before any command."""


def main() -> None:
    """Runs a command. A mistake in the plan, settings or arguments exits with 2, and any other failure with 1."""
    # State is many long-lived objects without cycles, so looking for garbage among them is wasted.
    gc.set_threshold(100_000, 20, 100)
    gc.freeze()  # So is looking among the modules, which Python otherwise does as it exits.
    # NumPy's BLAS starts a thread for each core, and each would spin for a tenth of a second before it sleeps. A plugin
    # can still use them all. `putenv` leaves `os.environ` alone, so rules' commands don't inherit this.
    os.putenv("OPENBLAS_THREAD_TIMEOUT", os.environ.get("OPENBLAS_THREAD_TIMEOUT", "20"))
    printing.start_logging()
    try:
        with naming_plugins():
            commands(prog_name="tocsin")
    except PlanError as error:
        printing.print_note(str(error), logging.ERROR)
        sys.exit(2)
    except (UsageError, RunError, OSError) as error:
        printing.print_note(f"error: {printing.escape(str(error))}", logging.ERROR)
        sys.exit(2 if isinstance(error, UsageError) else 1)
