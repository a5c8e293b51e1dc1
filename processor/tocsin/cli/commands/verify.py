"""`tocsin verify`"""

import json
import logging

import typer

from tocsin.bootstrap.registry import load_catalog
from tocsin.bootstrap.settings import Settings
from tocsin.cli import printing
from tocsin.cli.arguments import AsJson, with_settings


@with_settings
def verify(settings: Settings, as_json: AsJson = False) -> None:
    """Check an app's firings against a replay of its input."""
    from tocsin.backtest.verify import Difference, Incomplete, verify
    from tocsin.cli.progress import progress_bar
    from tocsin.diagnostics.summary import Summary

    summary = Summary()
    try:
        with progress_bar() as bar:
            count = verify(
                *settings.open_app(), load_catalog(), settings.registry, summary, lambda _: bar(None, summary.records)
            )
    except Incomplete as limits:  # It has a line for each, whereas other errors are put on one.
        printing.last_word(f"error: {limits}", logging.ERROR)
        raise typer.Exit(1) from None
    except Difference as difference:
        stored, replayed = (firing and firing.to_json() for firing in (difference.stored, difference.replayed))
        if as_json:
            printing.print_json(
                [{"equal": False, "partition": difference.partition, "stored": stored, "replayed": replayed}]
            )
        else:
            printing.say(
                f"the firings differ, first in partition {difference.partition}:",
                f"  in the topic:  {json.dumps(stored) if stored else 'nothing'}",
                f"  in the replay: {json.dumps(replayed) if replayed else 'nothing'}",
            )
        raise typer.Exit(1) from None
    if as_json:
        printing.print_json([{"equal": True, "firings": count}])
    else:
        printing.say(f"all {count:,} firings are those of the replay")
    printing.last_word(f"replayed {summary.records:,} records")
