"""ECG: a backtest of a heartbeat detector, which must find the beats that RetractorDB finds."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.contenders import tocsin
from benchmarks.model import Entry, Firing
from tests.support.recordings import MISSING, recording

# Five minutes of record 205 of the MIT-BIH Arrhythmia Database, at 360 samples a second, and the plan.
DATA = recording("ecg")


@contextmanager
def entries(bench: Bench) -> Iterator[list[Entry]]:
    if DATA is None:
        print(f"skipping ecg: {MISSING}", file=sys.stderr)
        yield []
        return
    lines = (DATA / "ecg.txt").read_text().splitlines(keepends=True)[: bench.records]
    beats = map(int, (DATA / "beats-retractordb.txt").read_text().split())
    expected = [Firing("", number, "fired") for number in beats if number < len(lines)]
    with tempfile.TemporaryDirectory(prefix="tocsin-bench-") as folder:
        samples = Path(folder, "ecg.txt")
        samples.write_text("".join(lines))
        yield [
            tocsin.backtest_entry(DATA / "plan.rql", f"ecg={samples}", len(lines), expected, name, command)
            for name, command in tocsin.with_baseline(bench).items()
        ]
