"""A `Result` is what `Plan.backtest` returns."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from html import escape
from pathlib import Path
from typing import Any

from tocsin.api import figure_tables, record_tables
from tocsin.api.calls import public
from tocsin.api.second_reads import SecondReads
from tocsin.api.table import Table, aligned
from tocsin.backtest.figures.backtest import Backtest
from tocsin.backtest.figures.tables import totals_table
from tocsin.backtest.report.page import page_html, require_writable, write_page
from tocsin.backtest.wording import counted
from tocsin.common.errors import RunError, UsageError
from tocsin.control.alert_episodes import alert_severity
from tocsin.diagnostics.summary import Summary
from tocsin.engine.outputs import Outputs
from tocsin.plugin import Capture, Firing, did_you_mean

MOST_REFUSED = 100_000
_TOLD_OTHERWISE = ("tocsin.diagnostics.summary", "tocsin.backtest.history")
"""The warnings of these loggers are in the summary and the notes, with their final counts."""
_AMONG_THE_SCORES = ("firings", "pages", "pages at night")
_FRAME_STYLE = "width: 100%; height: 760px; border: 1px solid #8884; resize: vertical"


class Result:
    """A result has all that a plan did in a backtest. In a notebook it shows itself as its report.

    Check `warnings` before you trust a lack of firings.
    """

    def __init__(
        self, backtest: Backtest, out: Path | None, plugins: Sequence[object], logged: list[logging.LogRecord]
    ) -> None:
        """Runs the backtest. `logged` collects the warnings meanwhile. The history must stay open for the result."""
        self._backtest, self._summary, self._kept = backtest, Summary(), _Kept()
        self._again = SecondReads(backtest, plugins)
        for _ in backtest.run(self._summary, out, keeper=self._kept):
            pass
        self._logged = logged
        plan = backtest.main.trial.plan
        self.firings = Table(partial(record_tables.firings_table, plan, self._kept.firings, self._kept.severities))
        """This has a row for each time that a rule fired, or that its episode changed or ended."""
        self.dumps = Table(partial(record_tables.dumps_table, plan, self._kept.dumps))
        """This has a row for each record of each dump."""
        self.refused = Table(partial(record_tables.refused_table, self._kept.letters))
        """This has a row for each record that was bad, or that a stream refused."""
        self.scores = Table(partial(figure_tables.scores_table, backtest))
        """This has a row of figures for each rule and each combination of a sweep."""
        self.incidents = Table(partial(figure_tables.incidents_table, backtest))
        """This has a row for each known incident, which says whether it was caught."""
        self.changes = Table(partial(figure_tables.changes_table, backtest))
        """This has a row for each firing that differs from those of the plan in `against`."""
        self.pages = Table(partial(figure_tables.pages_table, backtest))
        """This has a row for each sink that would have got a notice, and each combination of a sweep."""
        self._streams: dict[str, Table] = {}

    @property
    def streams(self) -> Mapping[str, Table]:
        """Returns each stream's records, by its name. The first look at a stream reads the history again."""
        return _Streams(self)

    @property
    def records(self) -> int:
        """Returns how many records were read, with those of the warm-up and the bad ones."""
        return self._summary.records

    @property
    def notes(self) -> list[str]:
        """Returns remarks on the plan and on how the result came about, such as that an input was sorted."""
        history = self._backtest.history
        return [*self._backtest.main.trial.plan.notes, *(note for note in history.notes if note not in history.doubts)]

    @property
    def warnings(self) -> list[str]:
        """Returns the signs that the plan and the records don't fit each other, so that firings may be missing."""
        summary, letters = self._summary, self._kept.letters
        found = []
        if not summary.records:
            found.append("the input has no records")
        elif not self._backtest.history.extent:
            found.append("no record is in the range of start= and end=")
        if count := summary.dead_letters:
            part = f"the first {MOST_REFUSED:,}" if count > MOST_REFUSED else "each"
            example = f"; for one: {letters[0]['reason']}" if letters else ""
            found.append(f"refused {counted(count, 'record')}, and result.refused lists {part}{example}")
        found += [f"failures of the {plugin}: {count:,}" for plugin, count in summary.plugin_failures.items()]
        logged = (each for each in self._logged if each.levelno > logging.WARNING or each.name not in _TOLD_OTHERWISE)
        found += [*summary.warnings, *(each.getMessage() for each in logged), *self._backtest.history.doubts]
        return list(dict.fromkeys([*found, *self._again.faults]))

    @public
    def report(self, path: str | os.PathLike[str]) -> None:
        """Saves the report as one HTML file. To draw its charts, the history is read again, once."""
        require_writable(Path(path))
        write_page(Path(path), self._content)

    def __repr__(self) -> str:
        table = totals_table(self._backtest, self._backtest.compared)
        lines = aligned([table.header, *table.rows]) if table.rows else []
        return "\n".join([self._headline(), *lines, *(f"note: {note}" for note in self.notes)])

    @public
    def _repr_html_(self) -> str:
        """The frame lets the page run its script, and keeps it from the notebook. Some viewers show only the text."""
        try:
            page = page_html(self._content).encode(errors="replace").decode()
        except (RunError, UsageError) as error:
            return f"<pre>{escape(repr(self))}\nthe report can't be drawn: {escape(str(error))}</pre>"
        frame = (
            f'<iframe sandbox="allow-scripts" title="Report" style="{_FRAME_STYLE}" srcdoc="{escape(page)}"></iframe>'
        )
        return f'<div><pre style="white-space: pre-wrap">{escape(self._headline())}</pre>{frame}</div>'

    def _headline(self) -> str:
        summary = self._summary
        faults = (f"; {what}: {n:,}" for what, n in summary.counts.items() if n and what not in _AMONG_THE_SCORES)
        counts = f"read {counted(summary.records, 'record')} in {summary.seconds:.2f} s{''.join(faults)}"
        return "\n".join(
            [f"Backtest of {self._backtest.main.name}: {counts}", *(f"warning: {w}" for w in self.warnings)]
        )

    @cached_property
    def _content(self) -> dict[str, Any]:
        return self._again.report(self._summary)

    def _stream(self, name: str) -> Table:
        if name not in self._streams:
            self._streams[name] = self._again.stream(name, self._kept.firings, self._summary)
        return self._streams[name]


class _Streams(Mapping[str, Table]):
    def __init__(self, result: Result) -> None:
        self._result, self._names = result, list(result._backtest.main.trial.plan.streams)

    @public
    def __getitem__(self, name: str) -> Table:
        if name not in self._names:
            hint = did_you_mean(str(name), self._names) or f"it has {', '.join(self._names)}"
            raise KeyError(f"the plan has no stream {name}: {hint}")
        return self._result._stream(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"<the streams {', '.join(self._names)}>"


class _Kept:
    """This keeps the firings, the dumps as the dump store would, and the first dead letters."""

    def __init__(self) -> None:
        self.firings: list[Firing] = []
        self.severities: list[str | None] = []
        self.dumps: dict[str, Capture] = {}
        self.letters: list[dict[str, Any]] = []

    def add(self, outputs: Outputs) -> None:
        for fired in outputs.firings:
            self.firings.append(fired.firing)
            self.severities.append(alert_severity(fired.firing, [payload for _, payload in fired.effects]))
        for path, content in outputs.files.items():
            if isinstance(content, Capture):
                self.dumps[path] = content
            else:
                self.dumps.pop(path, None)

    def add_dead_letter(self, letter: dict[str, Any]) -> None:
        if len(self.letters) < MOST_REFUSED:
            self.letters.append(letter)
