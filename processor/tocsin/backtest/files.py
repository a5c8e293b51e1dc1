"""History in files."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from tocsin.backtest.history import History, KeepBad, Period, Progress, Trial
from tocsin.engine.intake import Batch
from tocsin.engine.outputs import Outputs
from tocsin.engine.records import NO_CLOCK
from tocsin.files.inputs import STANDARD_INPUT, open_input
from tocsin.files.replay import BadRecord
from tocsin.files.tables import Files
from tocsin.replay.files import FileReplay
from tocsin.summary import Summary


class FileHistory(History, ExitStack):
    """Files are read whole, so all that comes before the period warms the plan up."""

    def __init__(
        self, period: Period, progress: Progress | None = None, rereads: bool = False, idle_until: int | None = None
    ) -> None:
        """With `rereads`, a pipe is copied to a temporary file, which is kept until this is closed."""
        History.__init__(self, period, progress)
        ExitStack.__init__(self)
        self._rereads, self._idle_until = rereads, NO_CLOCK if idle_until is None else idle_until
        self._copies: dict[str, str] = {}

    def _read(self, trials: Sequence[Trial], summary: Summary, keep_bad: KeepBad | None) -> Iterator[list[Outputs]]:
        def keep(record: BadRecord) -> None:
            if keep_bad:
                keep_bad(asdict(record) | {"raw": record.raw.decode(errors="backslashreplace").rstrip("\r\n")})

        reading = FileReplay([(t.plan, t.taps) for t in trials], self._lasting(trials[0].files), summary, keep)
        for trial, engine in zip(trials, reading.engines, strict=True):
            if trial.probe:
                trial.probe.attach(engine)

        def watch(batch: Batch) -> None:
            self._seen.add(batch, self.sought)
            self._progress(reading.share_read, summary.records)

        yield from reading.run(self._idle_until, watch)
        for probe in (trial.probe for trial in trials if trial.probe):
            probe.absorb(probe.findings())

    def _lasting(self, files: Files) -> Files:
        for path in files.paths.values() if self._rereads else ():
            if path not in self._copies and (path == STANDARD_INPUT or not Path(path).is_file()):
                name = "stdin" if path == STANDARD_INPUT else Path(path).name
                copy = Path(self.enter_context(TemporaryDirectory(prefix="tocsin-"))) / name
                with open_input(path) as pipe, copy.open("wb") as file:
                    shutil.copyfileobj(pipe, file)
                self._copies[path] = str(copy)
        return replace(files, paths={name: self._copies.get(path, path) for name, path in files.paths.items()})
