"""Keeps a worker running through changes that it can only meet by being set up anew."""

import logging
import time
from dataclasses import replace
from functools import partial
from threading import Event

from tocsin.common.errors import RunError, StartOver, Unreachable
from tocsin.delivery.outbox.dispatcher import Dispatcher
from tocsin.delivery.sending.destinations import Destinations
from tocsin.files.inputs.tables import Held
from tocsin.kafka.client.cluster import Cluster
from tocsin.language.model.plan import Plan
from tocsin.runner.monitoring.vitals import Phase, Vitals
from tocsin.runner.startup.codecs import Codecs
from tocsin.runner.startup.options import Options
from tocsin.runner.startup.set_up import set_up_app
from tocsin.runner.worker import STOPPED_EARLY, Worker

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 0.2


class Supervisor:
    """Replaces the worker whenever it has to start over.

    Making one sets up the first worker. That may fail, since a wrong address or setting should show at once.
    """

    def __init__(
        self, plan: Plan, tables: Held, cluster: Cluster, destinations: Destinations, options: Options, vitals: Vitals
    ) -> None:
        cluster.isolate_member_requests()
        codecs = Codecs(plan, options.registry, vitals.summary)
        self._set_up_app = partial(set_up_app, plan, tables, codecs, cluster, destinations)
        self._destinations = destinations
        self._options, self._vitals = options, vitals
        self._worker: Worker | None = None
        while self._worker is None:
            try:
                self._worker = self._set_up(options)
            except StartOver as reason:  # Another worker that is starting may have just added partitions to the topics.
                log.warning("%s, so this worker starts over", reason)
                time.sleep(_PAUSE_SECONDS)

    def _set_up(self, options: Options) -> Worker:
        set_up = self._set_up_app(options, self._vitals)
        dispatcher = Dispatcher(self._destinations, set_up.app.cluster, set_up.app.plan, set_up.app.rules.allowed)
        return Worker(set_up, dispatcher, self._vitals)

    def run(self, stop: Event) -> None:
        """Blocks until `stop` is set or the worker has finished."""
        while True:
            try:
                self._worker = self._worker or self._set_up(replace(self._options, has_run=True))
                self._worker.run(stop)
                return
            except (StartOver, Unreachable) as reason:
                log.warning("%s, so this worker starts over", reason)
            self._worker = None  # Its state must not stay in memory beside the next one's.
            self._vitals.phase = Phase.STARTING
            self._vitals.beat()
            if stop.wait(_PAUSE_SECONDS):
                if self._options.until_end:
                    raise RunError(STOPPED_EARLY)
                return
