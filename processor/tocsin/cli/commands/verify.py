"""`tocsin verify` replays an app's input, and compares the firings with those that the app committed."""

import json
import logging

from typer import Exit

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
            opened = settings.open_app()
            count = verify(*opened, load_catalog(), settings.registry, summary, lambda _: bar(None, summary.records))
    except Incomplete as limits:  # Its message has several lines, and `main` would put them on one.
        printing.print_note(f"error: {limits}", logging.ERROR)
        raise Exit(1) from None
    except Difference as difference:
        stored, replayed = (firing and firing.to_json() for firing in (difference.stored, difference.replayed))
        printing.print_result(
            as_json,
            {"equal": False, "partition": difference.partition, "stored": stored, "replayed": replayed},
            f"the firings differ, first in partition {difference.partition}:",
            f"  in the topic:  {json.dumps(stored) if stored else 'nothing'}",
            f"  in the replay: {json.dumps(replayed) if replayed else 'nothing'}",
        )
        raise Exit(1) from None
    printing.print_result(as_json, {"equal": True, "firings": count}, f"all {count:,} firings are those of the replay")
    printing.print_note(f"replayed {summary.records:,} records")
