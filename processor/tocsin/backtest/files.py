"""`FileHistory` is a history that is kept in files."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from tocsin.backtest.history import History, KeepBad, Period, Progress, Trial, keys_that_matter
from tocsin.backtest.wording import spell_length
from tocsin.common.arguments import argument
from tocsin.diagnostics.summary import Summary
from tocsin.engine.inputs.intake import Batch
from tocsin.engine.outputs import Outputs
from tocsin.engine.time.bounds import NO_WATERMARK
from tocsin.files.inputs.frame import Frame
from tocsin.files.inputs.opening import STANDARD_INPUT, open_input
from tocsin.files.inputs.parts.file_set import FileSet, Input, is_pipe
from tocsin.files.inputs.rows import BadRecord
from tocsin.files.inputs.tables import Files
from tocsin.files.inputs.time_order import TimeOrder, needs_merging, time_order
from tocsin.language.model.sources import Source
from tocsin.language.model.streams import Stream
from tocsin.replay.files import FileReplay


class FileHistory(History, ExitStack):
    """This history reads its files whole, so all that comes before the period warms the plan up."""

    def __init__(
        self,
        period: Period,
        progress: Progress | None = None,
        rereads: bool = False,
        idle_until: int | None = None,
        sorts: bool | None = None,
    ) -> None:
        """With `rereads`, a pipe is copied to a temporary file. That and the sorted records stay until this is closed.

        With `sorts`, each file but standard input is read in time order. By default only an input of several parts is.
        """
        History.__init__(self, period, progress)
        ExitStack.__init__(self)
        self._rereads, self._idle_until = rereads, NO_WATERMARK if idle_until is None else idle_until
        self._sorts = sorts
        self._copies: dict[str, str] = {}
        self._sorted: tuple[object, dict[str, TimeOrder]] | None = None
        """This has the first trial's `reading`, and the records that were sorted for it."""

    def _read(self, trials: Sequence[Trial], summary: Summary, keep_bad: KeepBad | None) -> Iterator[list[Outputs]]:
        def keep(record: BadRecord) -> None:
            if keep_bad:
                keep_bad(asdict(record) | {"raw": record.raw.decode(errors="backslashreplace").rstrip("\r\n")})

        def watch(batch: Batch) -> None:
            self.seen.add(batch, self.sought)
            self.period.count(batch, summary)
            self._progress(*reading.progress)

        files = trials[0].files
        with self._orders(trials[0]) as orders:
            rereadable = self._rereadable(files) if self._rereads else files
            reading = FileReplay([(t.plan, t.taps) for t in trials], rereadable, summary, keep, orders)
            for trial, engine in zip(trials, reading.engines, strict=True):
                if trial.probe:
                    trial.probe.attach(engine)
            for outputs in reading.run(self._idle_until, watch, keys_that_matter(trials)):
                self._progress(*reading.progress)
                yield outputs
        for name, order in orders.items():
            if order.moved:
                self.note(_moved_note(files.paths[name], trials[0].plan.streams[name], order))
        for probe in (trial.probe for trial in trials if trial.probe):
            probe.absorb(probe.findings())

    @contextmanager
    def _orders(self, trial: Trial) -> Iterator[dict[str, TimeOrder]]:
        """Provides a `TimeOrder` for each source that is to be sorted. Those of the first read serve reads like it."""
        if self._sorted and self._sorted[0] == trial.reading:
            yield self._sorted[1]
            return
        paths = trial.files.paths
        sortable = [s for s in trial.plan.sources if s.name in paths and self._is_sorted(paths[s.name], s)]
        with ExitStack() as stack:
            orders = {s.name: stack.enter_context(time_order(paths[s.name], s, self._rereads)) for s in sortable}
            yield orders
            if self._rereads and not self._sorted:
                self._sorted = trial.reading, orders
                self.push(stack.pop_all())

    def _is_sorted(self, files: Input, source: Source) -> bool:
        if self._sorts and source.time_field is not None and not source.interval:
            return isinstance(files, Frame) or FileSet.of(files).places != (STANDARD_INPUT,)
        return self._sorts is not False and needs_merging(files, source)

    def _rereadable(self, files: Files) -> Files:
        """Returns the files with a temporary copy in place of each pipe."""
        sets = {name: FileSet.of(given) for name, given in files.paths.items() if not isinstance(given, Frame)}
        for path in (place for each in sets.values() for place in each.places):
            if path not in self._copies and is_pipe(path):
                name = "stdin" if path == STANDARD_INPUT else Path(path).name
                copy = Path(self.enter_context(TemporaryDirectory(prefix="tocsin-"))) / name
                with open_input(path) as pipe, copy.open("wb") as file:
                    shutil.copyfileobj(pipe, file)
                self._copies[path] = str(copy)
        for name, each in sets.items():
            if (places := tuple(self._copies.get(place, place) for place in each.places)) != each.places:
                sets[name] = replace(each, places=places)
        return replace(files, paths={**files.paths, **sets})


def _moved_note(path: Input, source: Stream, order: TimeOrder) -> str:
    assert isinstance(source, Source)
    time = "..." if source.time_field is None else source.fields[source.time_field].name
    return (
        f"{path} is not in time order, so it was sorted: {order.moved:,} of its {order.records:,} records moved, "
        f"each having come after a newer one, by up to {spell_length(order.furthest)}. An app takes records as they "
        f"come, unless REORDER holds them (TIME {time} REORDER 10s). "
        f"{argument('--order', 'file')} replays the file as it is written"
    )
