"""`tocsin verify`"""

import json
import sys

import typer

from tocsin.cli import printing
from tocsin.cli.arguments import AppName, Brokers, Config
from tocsin.cli.registry import load_catalog
from tocsin.cli.settings import load_settings
from tocsin.summary import Summary


def verify(brokers: Brokers = None, app: AppName = None, config: Config = None) -> None:
    """Replay an app's input with its journal, and say whether its firings are exactly those of the replay."""
    from tocsin.backtest import verify as replay
    from tocsin.cli.running import connect
    from tocsin.kafka.topics import Names

    settings, summary = load_settings(config, brokers=brokers, app=app), Summary()
    names = Names(settings.require("app"))
    try:
        count = replay.verify(connect(settings), names, load_catalog(), settings.registry, summary)
    except replay.Difference as difference:
        print(f"the firings differ, first in partition {difference.partition}:")
        for side, firing in (("in the topic", difference.stored), ("in the replay", difference.replayed)):
            print(printing.tame(f"  {side + ':':<15}{json.dumps(firing.to_json()) if firing else 'nothing'}"))
        raise typer.Exit(1) from None
    print(f"all {count:,} firings are those of the replay")
    print(f"replayed {summary.records:,} records", file=sys.stderr)
