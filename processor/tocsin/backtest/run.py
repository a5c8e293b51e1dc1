"""A backtest over files."""

from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

from tocsin.backtest.results import Results
from tocsin.files.replay import replay
from tocsin.files.tables import Files
from tocsin.language.plan import Plan
from tocsin.plugin import Firing
from tocsin.summary import Summary


def backtest(plan: Plan, files: Files, out: Path | None, streams: bool, summary: Summary) -> Iterator[list[Firing]]:
    """Effects are dropped: no command runs and no alert is sent."""
    taps = plan.streams if streams else ()
    with Results(out, plan, streams) if out else nullcontext() as results:
        for outputs in replay(plan, files, summary, taps, results.add_bad if results else None):
            if results:
                results.add(outputs)
            yield [fired.firing for fired in outputs.firings if fired.listed]
