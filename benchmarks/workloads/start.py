"""Start: how long `tocsin --help` and `tocsin check` take, and how long a new app's first worker takes to be ready.

Both plans are the fleet example's, and kernels are cached. A command's figure is the best of five. The worker's goes
from the start of its process until it runs its partitions, and includes creating the app's topics.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.contenders import tocsin
from benchmarks.model import Entry, Measurement
from benchmarks.process import run_process
from benchmarks.workloads import examples

HELP, CHECK, WORKER = "--help, s", "check, s", "worker, s"

_TRIES = 5


@contextmanager
def entries(bench: Bench) -> Iterator[list[Entry]]:
    def run(command: Path) -> Measurement:
        with tocsin.new_app(bench.kafka, examples.plan("fleet")) as app:
            figures = {
                figure: min(run_process(command, *arguments).wall_seconds for _ in range(_TRIES))
                for figure, arguments in {HELP: ["--help"], CHECK: ["check", app.folder / "plan.rql"]}.items()
            }
            began = time.time()
            with replace(app, command=command).worker(**tocsin.JSON_LOG) as worker:
                finished = worker.stop()
        return tocsin.measurement([finished], [], figures | {WORKER: tocsin.ready_at(finished) - began})

    versions = tocsin.with_baseline(bench)
    yield [Entry(name, tocsin.version(command), partial(run, command), 0) for name, command in versions.items()]
