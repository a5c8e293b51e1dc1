"""Keeps a worker running through changes that it can only meet by being set up anew."""

import logging
import time
from dataclasses import replace
from functools import partial
from threading import Event

from tocsin.common.errors import RunError, StartOver, Unreachable
from tocsin.delivery.sending.destinations import Destinations
from tocsin.files.inputs.tables import Held
from tocsin.kafka.client.cluster import Cluster
from tocsin.language.model.plan import Plan
from tocsin.runner.monitoring.vitals import Phase, Vitals
from tocsin.runner.startup.codecs import Codecs
from tocsin.runner.startup.set_up import Options
from tocsin.runner.worker import Worker

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 0.2


class Supervisor:
    """Making one sets up the first worker. That may fail, since a wrong address or setting should show at once."""

    def __init__(
        self, plan: Plan, tables: Held, cluster: Cluster, destinations: Destinations, options: Options, vitals: Vitals
    ) -> None:
        cluster.ask_for_members_apart()
        codecs = Codecs(plan, options.registry, vitals.summary)
        self._set_up = partial(Worker, plan, tables, codecs, cluster, destinations)
        self._options, self._vitals = options, vitals
        self._worker: Worker | None = None
        while self._worker is None:
            try:
                self._worker = self._set_up(options, vitals)
            except StartOver as reason:  # Another worker that is starting may have just widened the app's topics.
                log.warning("%s, so this worker starts over", reason)
                time.sleep(_PAUSE_SECONDS)

    def run(self, stop: Event) -> None:
        """Blocks until `stop` is set or the worker has finished."""
        while True:
            try:
                self._worker = self._worker or self._set_up(replace(self._options, has_run=True), self._vitals)
                self._worker.run(stop)
                return
            except (StartOver, Unreachable) as reason:
                log.warning("%s, so this worker starts over", reason)
            self._worker = None  # Its state must not stay in memory beside the next one's.
            self._vitals.phase = Phase.STARTING
            self._vitals.beat()
            if stop.wait(_PAUSE_SECONDS):
                if self._options.until_end:
                    raise RunError("stopped before the end of the input; the app can go on from here")
                return
