"""Builds a runner from the settings, and runs it for `tocsin run` and `tocsin reset partitions`."""

import gc
import signal
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from threading import Event

from tocsin.bootstrap.compiling import compile_if_needed
from tocsin.bootstrap.destinations import ready_destinations
from tocsin.bootstrap.plans import held_tables
from tocsin.bootstrap.registry import naming_plugins
from tocsin.bootstrap.settings import Settings
from tocsin.bootstrap.workers import worker_options
from tocsin.cli import printing
from tocsin.common.errors import UsageError
from tocsin.diagnostics.summary import Summary
from tocsin.files.inputs.parts.file_set import is_url
from tocsin.files.inputs.tables import Files
from tocsin.kafka.topics.app_topics import require_topics
from tocsin.language.model.plan import Plan
from tocsin.plugin import path_name
from tocsin.runner.embedded import run_embedded
from tocsin.runner.monitoring.endpoints import Listen, serving
from tocsin.runner.monitoring.vitals import Vitals
from tocsin.runner.startup.options import RescalingOptions
from tocsin.runner.startup.processes import WorkerProcesses
from tocsin.runner.startup.supervisor import Supervisor

_MOST_WORKERS = 256


def on_files(plan: Plan, plan_path: Path, files: Files, settings: Settings, summary: Summary) -> None:
    """Runs a plan over files with real actions, and blocks until they end."""
    app = settings.names.app if settings.get("app") else path_name(plan_path.stem)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    run_embedded(plan, files, ready_destinations(plan, app, settings), summary)


def on_kafka(plan: Plan, plan_path: Path, settings: Settings, until_end: bool, summary: Summary) -> None:
    """Runs one worker in this process, or several in forked ones.

    It blocks until SIGTERM or SIGINT, or with `until_end` until the input so far is done.
    """
    require_topics(plan)
    # An object store's client hangs in a process that is forked after its first use, so each worker reads those itself.
    in_store = any(source.file and is_url(source.file) for source in plan.declared)
    shared = None if in_store else held_tables(plan, plan_path, settings)
    settings.require("brokers")  # This fails now, before anything is compiled or forked.
    app = settings.names.app
    instance, count = settings.get("instance"), _worker_count(settings.get("workers") or "1")
    listen, options = Listen.parse(settings.get("listen")), worker_options(settings, plan, until_end)
    printing.log_with(app=app)
    if instance:
        printing.log_with(instance=instance)

    @naming_plugins()  # A forked worker doesn't return to `main`.
    def work(number: int, vitals: Vitals) -> None:
        if count > 1:
            printing.log_with(worker=number)
        # Worker 0 keeps the bare name, so that it stays the same group member when --workers changes.
        name = f"{instance}.{number}" if instance and number else instance
        tables = shared or held_tables(plan, plan_path, settings)
        destinations, cluster = ready_destinations(plan, app, settings), settings.connect()
        worker = Supervisor(plan, tables, cluster, destinations, replace(options, instance=name), vitals)
        stop = Event()
        _on_signal(stop.set)
        # At Python's default, a delivery would wait 5 ms for a busy engine each time it touched a socket.
        sys.setswitchinterval(0.001)
        worker.run(stop)

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    compile_if_needed()
    gc.freeze()  # The modules and the plan stay for good, so the collection after each restore can pass them over.
    if count == 1:
        vitals = Vitals(summary)
        with serving(listen, app, lambda with_samples: {0: vitals.report(with_samples)}):
            work(0, vitals)
        return
    with closing(WorkerProcesses(count, work)) as workers, serving(listen, app, workers.reports):
        _on_signal(workers.stop)
        workers.wait(summary)


def until_rescaled(
    plan: Plan, plan_path: Path, settings: Settings, rescaling: RescalingOptions, stored_actions: list[str]
) -> None:
    """Runs a worker that ends once the app's state has moved. Raises `KeyboardInterrupt` if a signal stops it."""
    options = replace(worker_options(settings, plan, until_end=False), rescaling=rescaling, instance=None)
    options = replace(options, stored_actions=stored_actions, stops_on_input_change=False)
    tables = held_tables(plan, plan_path, settings)
    destinations = ready_destinations(plan, settings.names.app, settings)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    worker, stop = Supervisor(plan, tables, settings.connect(), destinations, options, Vitals(Summary())), Event()
    _on_signal(stop.set)
    worker.run(stop)
    if stop.is_set():
        raise KeyboardInterrupt


def _on_signal(stop: Callable[[], None]) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop())


def _worker_count(text: str) -> int:
    if text not in map(str, range(1, _MOST_WORKERS + 1)):
        raise UsageError(f"--workers takes a number from 1 to {_MOST_WORKERS}, and not {text!r}")
    return int(text)
