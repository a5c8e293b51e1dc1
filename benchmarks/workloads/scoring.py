"""Scoring: a batch function gives each of the fleet's records a risk, by scikit-learn's default forest of 100 trees.

Its arguments are a window and three fields, and a rule with hysteresis reads it. The firings must be those that follow
from calling the forest directly. The function's cost is the plan's time, less that of the same plan with arithmetic in
its place. That is held against the forest's own time for the same rows, on one core, at the size that suits it best.
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.bench import Bench
from benchmarks.contenders import tocsin
from benchmarks.data.cache import cached, cached_file
from benchmarks.data.readings import readings
from benchmarks.data.reference import ByKey
from benchmarks.model import Entry, Firing, Measurement
from benchmarks.process import PROGRAMS, run_process
from benchmarks.workloads import backtest, fleet

BACKTEST, WORKER = "Tocsin, a backtest", "Tocsin, a worker"
COST = "cost against the model's"

PLAN = """\
DECLARE device STRING KEY, ts TIMESTAMP, temp DOUBLE, pressure DOUBLE, rpm DOUBLE
STREAM readings TOPIC '{topic}' TIME ts
SELECT AVG(temp : 20) AS smooth, risk(smooth, temp, pressure, rpm) AS p STREAM status FROM readings
RULE failing ON status WHEN p > 0.6 UNTIL p < 0.3 DO ALERT 'log'
"""

_WITHOUT = PLAN.replace("risk(smooth, temp, pressure, rpm)", "(smooth - 70) / 35 + 0 * (temp + pressure + rpm)")
_PLUGIN = PROGRAMS / "forest.py"
_EXAMPLES = 20_000


@contextmanager
def entries(bench: Bench) -> Iterator[list[Entry]]:
    records = bench.share(3)
    settings = {"FOREST": str(forest()), "TOCSIN_PLUGINS": str(_PLUGIN)}

    def in_a_backtest(plan: str) -> Measurement:
        with tempfile.TemporaryDirectory(prefix="tocsin-bench-") as folder:
            (path := Path(folder, "plan.rql")).write_text(plan.format(topic="fleet"))
            options = "--input", f"readings={backtest.file(records, 'parquet')}", "--out", folder
            process = run_process(tocsin.COMMAND, "backtest", path, *options, settings=settings, one_core=True)
            found = tocsin.objects(Path(folder, "firings.jsonl").read_text())
            return tocsin.measurement([process], map(tocsin.firing, found))

    def in_a_worker(plan: str) -> Measurement:
        with tocsin.new_app(bench.kafka, plan, fleet.topic(bench.kafka, records), **settings) as app:
            return tocsin.measurement([app.run_to_end()], app.firings())

    def entry(name: str, run: Callable[[str], Measurement]) -> Entry:
        def measure() -> Measurement:
            scored, plain = run(PLAN), run(_WITHOUT)
            own = float(run_process(sys.executable, _PLUGIN, rows(records), settings=settings, one_core=True).stdout)
            seconds = {"seconds": scored.seconds, "without the model": plain.seconds, "the model alone": own}
            return replace(scored, figures=seconds | {COST: (scored.seconds - plain.seconds) / own})

        return Entry(name, tocsin.version(), measure, records, firings(records))

    yield [entry(BACKTEST, in_a_backtest), entry(WORKER, in_a_worker)]


@cached_file
def forest(path: Path) -> None:
    """It learns from made-up failures, which are likelier the hotter a device has been."""
    import joblib
    from sklearn.ensemble import RandomForestClassifier

    draw = np.random.default_rng(3)
    examples = draw.uniform([60, 60, 99, 1400], [110, 200, 104, 1600], (_EXAMPLES, 4))
    failed = draw.random(_EXAMPLES) < (examples[:, 0] - 70) / 35
    joblib.dump(RandomForestClassifier(random_state=1).fit(examples, failed), path)


@cached_file
def rows(path: Path, records: int) -> None:
    """These are the arguments of the records whose window is full, in the order in which they come."""
    own, arguments = _arguments(records)
    in_order = np.column_stack([own.unsorted(column) for column in arguments.T])
    with path.open("wb") as file:
        np.save(file, in_order[~np.isnan(in_order[:, 0])])


@cached
def firings(records: int) -> list[Firing]:
    import joblib

    own, arguments = _arguments(records)
    risks, is_full = np.full(records, np.nan), ~np.isnan(arguments[:, 0])
    risks[is_full] = joblib.load(forest()).predict_proba(arguments[is_full])[:, 1]
    return own.firings(risks > 0.6, risks < 0.3)


def _arguments(records: int) -> tuple[ByKey, np.ndarray]:
    own, smooth = fleet.averages(readings(records))
    return own, np.column_stack([smooth, own["temp"], own["pressure"], own["rpm"]])
