"""`tocsin rules install --dry-run` and `tocsin rules replay`"""

import sys
from collections.abc import Callable
from dataclasses import asdict
from typing import Literal

from tocsin.backtest.stored_rules import RuleTrials
from tocsin.backtest.wording import counted
from tocsin.cli import printing
from tocsin.cli.histories import parse_moment
from tocsin.cli.progress import progress_bar
from tocsin.kafka.formats import Registry
from tocsin.plugin import SECOND, TIME_MIN, Firing, format_time
from tocsin.runner.rule_commands import RuleCommands
from tocsin.summary import Summary


class Trials:
    def __init__(
        self, connect: Callable[[], RuleCommands], registry: Registry, since: str | None, as_json: bool
    ) -> None:
        self._connect, self._registry, self._as_json = connect, registry, as_json
        self._since = (
            None if since is None else TIME_MIN if since.lower() == "start" else parse_moment(since, "--since")
        )

    def dry_run(self, kind: Literal["install", "update"], text: str, expected_version: int | None) -> None:
        def show(firings: list[Firing]) -> None:
            bar.clear()
            printing.print_firings(firings, self._as_json)

        with printing.summarised() as summary, progress_bar() as bar:
            trials = RuleTrials(self._connect, self._registry, summary, bar)
            found = trials.dry_run(kind, text, expected_version, self._since, show)
        period = (
            "in all that is retained"
            if found.since == TIME_MIN
            else f"since {format_time(found.since // SECOND * SECOND)}"
        )
        words = f"would have fired {counted(found.firings, 'time')} for {counted(found.keys, 'key')} {period}"
        if found.current_firings is not None:
            words += f", against {found.current_firings:,} for the current version"
        words = words if found.rule.leaves_firing else "leaves no firings to show"
        print(printing.tame(f"{found.rule.name} {words}; nothing is stored"), file=sys.stderr)

    def replay(self, name: str, actor: str) -> None:
        with progress_bar() as bar:
            trials = RuleTrials(self._connect, self._registry, summary := Summary(), bar)
            outcome, keys = trials.replay(name, actor, self._since)
        if self._as_json:
            printing.print_json([(asdict(outcome) if outcome else {"rule": name}) | {"keys": keys}])
        elif outcome is None:
            print(printing.tame(f"found nothing for the windows of {name}; an earlier --since reads more"))
        elif outcome.duplicate:
            print(printing.tame(f"the windows of {name} were warmed already"))
        else:
            records = counted(summary.records, "record")
            print(printing.tame(f"warmed the windows of {name} for {counted(keys, 'key')}, from {records}"))
