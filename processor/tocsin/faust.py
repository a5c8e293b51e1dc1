"""Hosts a plan inside a faust-streaming app."""

import asyncio
import logging
from dataclasses import replace
from pathlib import Path
from threading import Event, Thread
from typing import Any

import faust

from tocsin.bootstrap.compiling import compile_if_needed
from tocsin.bootstrap.destinations import ready_destinations
from tocsin.bootstrap.plans import held_tables, load_plan
from tocsin.bootstrap.registry import naming_plugins
from tocsin.bootstrap.settings import load_settings
from tocsin.bootstrap.workers import worker_options
from tocsin.common.errors import UsageError
from tocsin.diagnostics.summary import Summary
from tocsin.kafka.topics.app_topics import Names, require_topics
from tocsin.runner.monitoring.vitals import Vitals
from tocsin.runner.startup.supervisor import Supervisor

__all__ = ["Tocsin"]

log = logging.getLogger(__name__)

_SECONDS_TO_STOP = 30.0
# Below WARNING, these libraries log a sink's URL, token and all.
_LOGGERS_OF_URLS = ("httpx", "httpcore", "urllib3", "apprise")


class Tocsin:
    """Runs a Tocsin worker on a thread in each of the Faust app's workers, and hands the firings to its agents.

    The worker reads Kafka itself: Faust hands over the records of aborted transactions, and drops others.
    A mistake in the plan raises PlanError here.
    """

    def __init__(
        self, app: faust.App, plan: str | Path, *, name: str | None = None, config: str | Path | None = None
    ) -> None:
        """Adds the plan to the app. `name` is Tocsin's app name, which begins its topics. `config` is the settings
        file.
        """
        self._app = app
        self._settings = load_settings(Path(config) if config else None, app=name)
        self._plan = load_plan(Path(plan), plugins=self._settings.plugins)
        require_topics(self._plan)
        self._plan_path = Path(plan)
        self.name = Names(self._settings.get("app") or f"{app.conf.id}-tocsin").app
        if self.name == app.conf.id:
            raise UsageError(f"{self.name} is the Faust app's own consumer group, so give the plan another name")
        if (agent := f"tocsin.{self.name}") in app.agents:
            raise UsageError(f"the Faust app already has a plan called {self.name}: give each its own name")
        compile_if_needed()
        self.firings = app.topic(Names(self.name).relay, key_serializer="json", value_serializer="json")
        """A topic for the app's agents. Each value is a firing, as `tocsin firings --json` prints it."""
        self._vitals, self._stop = Vitals(Summary()), Event()
        self._thread: Thread | None = None
        start = self._start

        class Starter(faust.Topic):
            async def declare(self) -> None:
                """Faust awaits this before it subscribes, which could create our topic with the wrong settings."""
                await start()

        starter = Starter(app, topics=self.firings.topics, schema=self.firings.schema, internal=True)
        app.agent(starter, name=agent)(_skip)
        app.on_before_shutdown.connect(self._on_shutdown)

    async def _start(self) -> None:
        if self._thread is None:
            arguments = await asyncio.to_thread(self._connect), asyncio.get_running_loop()
            self._thread = Thread(target=self._run, args=arguments, name=self.name, daemon=True)
            self._thread.start()

    def _connect(self) -> Supervisor:
        """Builds the worker. It blocks, so it runs off the event loop."""
        conf, settings, plan = self._app.conf, self._settings, self._plan
        if (conf.broker_credentials or conf.ssl_context) and "security.protocol" not in settings.kafka:
            raise UsageError("Faust's credentials can't be passed on: set the same under [kafka] in Tocsin's settings")
        if not settings.get("brokers"):
            addresses = [f"{url.host_subcomponent}:{url.port or 9092}" for url in conf.broker_consumer]
            settings.values["brokers"] = ",".join(addresses)
        for name in _LOGGERS_OF_URLS:
            logging.getLogger(name).setLevel(max(logging.WARNING, logging.getLogger(name).level))
        tables = held_tables(plan, self._plan_path, settings)
        destinations = ready_destinations(plan, self.name, settings)
        options = replace(worker_options(settings, plan, until_end=False), in_faust=True)
        return Supervisor(plan, tables, settings.connect(), destinations, options, self._vitals)

    def _run(self, worker: Supervisor, loop: asyncio.AbstractEventLoop) -> None:
        """Runs the worker. A failure crashes the Faust app, which would otherwise look healthy and page no one."""
        try:
            with naming_plugins():
                worker.run(self._stop)
            log.info("%s: %s", self.name, self._vitals.summary)
        except BaseException as error:
            asyncio.run_coroutine_threadsafe(self._app.crash(error), loop)

    async def _on_shutdown(self, *_: Any, **__: Any) -> None:
        self._stop.set()
        if self._thread:
            await asyncio.to_thread(self._thread.join, _SECONDS_TO_STOP)


async def _skip(firings: Any) -> None:
    """Reads the firings and drops them, since Faust declares only the topics that some agent reads."""
    async for _ in firings:
        pass
