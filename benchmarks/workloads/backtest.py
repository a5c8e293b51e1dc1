"""Backtest: the fleet's plan on ten million rows of a file or a frame, with no broker, and kept to one core.

The time is that of the command's summary, which includes reading the file. The sweep tries ten thresholds on the
Parquet file, where reading takes the least of the time, and is checked by each threshold's count of episodes.

A frame has the same rows and columns. Its time is that of a process's first `Plan.backtest`, with the conversion of the
frame and the reading of the firings.
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import duckdb

from benchmarks.bench import Bench
from benchmarks.contenders import tocsin
from benchmarks.data.cache import cached, cached_file
from benchmarks.data.readings import readings
from benchmarks.environments import versions
from benchmarks.model import Entry, Firing, Measurement
from benchmarks.process import PROGRAMS, run_process
from benchmarks.workloads import fleet

PARQUET, CSV, JSON_LINES, SWEEP = "Tocsin, Parquet", "Tocsin, CSV", "Tocsin, JSON Lines", "Tocsin, a sweep of 10"
FRAMES = {"Tocsin, a pandas frame": "pandas", "Tocsin, a Polars frame": "polars"}

_FORMATS = {PARQUET: "parquet", CSV: "csv", JSON_LINES: "json"}
_SWEPT_PLAN = "LET HOT = 90.0001\n" + fleet.PLAN.replace("> 90", "> ?HOT")
_THRESHOLDS = [f"{degrees}.0001" for degrees in range(86, 96)]


@contextmanager
def entries(bench: Bench) -> Iterator[list[Entry]]:
    records = bench.share(0.6)
    with tempfile.TemporaryDirectory(prefix="tocsin-bench-") as folder:
        plan, swept = Path(folder, "plan.rql"), Path(folder, "swept.rql")
        plan.write_text(fleet.PLAN.format(topic="fleet"))
        swept.write_text(_SWEPT_PLAN.format(topic="fleet"))
        inputs = {name: f"readings={_in_memory(file(records, kind))}" for name, kind in _FORMATS.items()}

        def sweep() -> Measurement:
            options = "--input", inputs[PARQUET], "--sweep", f"HOT={','.join(_THRESHOLDS)}", "--json"
            process = run_process(tocsin.COMMAND, "backtest", swept, *options, one_core=True)
            totals = [Firing(row["set"]["HOT"], row["firings"], "episodes") for row in tocsin.objects(process.stdout)]
            return tocsin.measurement([process], totals)

        def frame(library: str) -> Measurement:
            program = PROGRAMS / "frame_backtest.py"
            process = run_process(sys.executable, program, library, plan, file(records, "parquet"), one_core=True)
            found = json.loads(process.stdout)
            own = list(map(Firing._make, found["firings"]))
            return Measurement(found["records"], found["seconds"], process.wall_seconds, own)

        firings = fleet.firings(records)
        yield [
            *(tocsin.backtest_entry(plan, given, records, firings, name) for name, given in inputs.items()),
            *(
                Entry(name, versions(sys.executable, "tocsin", library), partial(frame, library), records, firings)
                for name, library in FRAMES.items()
            ),
            Entry(SWEEP, tocsin.version(), sweep, records, episode_counts(records)),
        ]


@cached_file
def file(path: Path, records: int, kind: str) -> None:
    """Parquet has a type for times, and the others hold milliseconds."""
    columns = "* REPLACE (epoch_ms(ts) AS ts)" if kind == "parquet" else "*"
    with duckdb.connect() as database:
        database.register("readings", readings(records))
        database.execute(f"COPY (SELECT {columns} FROM readings) TO $path (FORMAT {kind})", {"path": str(path)})


@cached
def episode_counts(records: int) -> list[Firing]:
    own, smooth = fleet.averages(readings(records))
    swept = {high: own.firings(smooth > float(high), smooth < 80) for high in _THRESHOLDS}
    return [Firing(high, sum(each.status == "firing" for each in found), "episodes") for high, found in swept.items()]


def _in_memory(path: Path) -> Path:
    """Reads the file once, so that the disk's speed doesn't count."""
    with path.open("rb") as opened:
        while opened.read(1 << 24):
            pass
    return path
