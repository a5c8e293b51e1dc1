"""A result's streams and report come from a second read of its history, which must tell the story of the first."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tocsin.api.calls import logged_warnings, warn
from tocsin.api.record_tables import StreamColumns
from tocsin.api.table import Table
from tocsin.backtest.figures.backtest import Backtest
from tocsin.backtest.history import QuietSummary
from tocsin.backtest.report.of_backtest import backtest_report
from tocsin.bootstrap.registry import naming_plugins
from tocsin.common.errors import RunError, UsageError
from tocsin.diagnostics.summary import Summary
from tocsin.engine.failures import Failures
from tocsin.engine.outputs import InColumns
from tocsin.files.inputs.parts.file_set import FileSet, is_pipe
from tocsin.guards import batches
from tocsin.plugin import Firing

_OTHER_FIRINGS = (
    "a second read of the history gave other firings, so the streams don't agree with result.firings: "
    "the input has changed since the backtest, or a plugin gives other values each time"
)


class SecondReads:
    """This reads a backtest's history again. It raises RunError if it can't, and warns if the records may differ."""

    def __init__(self, backtest: Backtest, plugins: Sequence[object]) -> None:
        """Make it before the backtest runs."""
        self._backtest, self._plugins, self._stamps = backtest, plugins, _stamps(backtest)
        self.faults: list[str] = []
        """A backtest computes only what its rules read, so a plugin may first fail when a stream is looked at."""

    def stream(self, name: str, firings: Iterable[Firing], summary: Summary) -> Table:
        """Returns a stream's records. `firings` and `summary` are those of the first read."""
        trial, history = self._backtest.main.trial, self._backtest.history
        columns = StreamColumns(trial.plan, trial.plan.streams[name], history.period)
        again: Counter[object] = Counter()
        failures = Failures()
        with self._reading() as logged:
            for _, outputs in history.replay([replace(trial, taps=InColumns([name]))], QuietSummary()):
                columns.add(outputs)
                failures.absorb(outputs.failures)
                again.update(_outline(fired.firing) for fired in outputs.firings)
            if not history.doubts and again != Counter(map(_outline, firings)):
                history.doubt(_OTHER_FIRINGS)
        faults = [each.getMessage() for each in logged if each.name == batches.log.name]
        for plugin in failures.counts - summary.plugin_failures:
            faults.append(f"failures of the {plugin} in the stream {name}: {failures.counts[plugin]:,}")
            faults += [failure.told(where) for failure, where in failures.examples if failure.plugin == plugin][:1]
        self.faults += faults
        warn(faults)
        return Table(columns.joined)

    def report(self, summary: Summary) -> dict[str, Any]:
        with self._reading():
            return backtest_report(self._backtest, summary)

    @contextmanager
    def _reading(self) -> Iterator[list[logging.LogRecord]]:
        for path, stamp in _stamps(self._backtest).items():
            if stamp != self._stamps.get(path):
                raise RunError(f"{path} has changed since the backtest, so it would tell another story: run it again")
        try:
            with logged_warnings() as logged, naming_plugins(self._plugins):  # The first read has logged the same.
                yield logged
        except UsageError as error:  # A store, for one, refuses to give an object that has been replaced.
            raise RunError(f"the history can't be read as the backtest read it, so run that again: {error}") from None
        warn(self._backtest.history.doubts)


def _outline(firing: Firing) -> object:
    """Returns what both reads must agree on. An id depends on where the warm-up began."""
    return firing.rule, firing.status, firing.time, *firing.key.values()


def _stamps(backtest: Backtest) -> dict[str, tuple[int, int] | None]:
    """Returns the size and the time of each input file on this machine. The others get None."""
    inputs = (each for candidate in backtest.candidates for each in candidate.trial.files.paths.values())
    file_sets = {each for each in inputs if isinstance(each, FileSet) and not any(map(is_pipe, each.places))}
    stamps: dict[str, tuple[int, int] | None] = {}
    for path in (part.tree.address(part.path) for each in file_sets for part in each.parts):
        stamps[path] = None
        with suppress(OSError):
            stat = Path(path).stat()
            stamps[path] = stat.st_size, stat.st_mtime_ns
    return stamps
