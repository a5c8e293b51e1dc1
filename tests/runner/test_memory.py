"""A worker lets go of the state that it has dropped, without waiting for Python's collector."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from threading import Event

from tests.support.driver import built_in
from tests.support.waiting import wait_for
from tocsin.bootstrap.destinations import ready_destinations
from tocsin.bootstrap.settings import load_settings
from tocsin.diagnostics.summary import Summary
from tocsin.files.inputs.tables import Held
from tocsin.language.check.plan import check
from tocsin.runner.monitoring.vitals import Vitals
from tocsin.runner.startup.options import Options
from tocsin.runner.startup.supervisor import Supervisor

PLAN = "DECLARE k STRING KEY, v DOUBLE STREAM s TOPIC '$APP.in'\nRULE r ON s WHEN AVG(v : 3) > 5 DO ALERT 'log'"


def test_the_keys_of_a_partition_that_went_to_another_worker_are_freed(app):
    app.plan(PLAN, partitions=2)
    plan, settings = check(PLAN.replace("$APP", app.name), built_in()), load_settings(None)
    options = Options("start", False, None, {}, settings.stored_actions(plan.catalog), settings.waits, None)
    worker = Supervisor(
        plan, Held({}, {}), app.opened()[0], ready_destinations(plan, app.name, settings), options, Vitals(Summary())
    )
    stop, partitions = Event(), worker._worker._partitions
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(worker.run, stop)
        gc.disable()
        try:
            wait_for(lambda: len(partitions) == 2, "both partitions")
            tables = [weakref.ref(partition.engine.tasks[0].table) for partition in partitions.values()]
            app.start()
            wait_for(lambda: sum(table() is not None for table in tables) == 1, "one partition to be freed")
        finally:
            gc.enable()
            stop.set()
        running.result()
