"""Hosts a plan inside a faust-streaming app."""

import asyncio
import logging
from pathlib import Path
from threading import Thread
from typing import Any

import faust
from confluent_kafka import Message

from tocsin.cli.arguments import load_plan, own_files
from tocsin.cli.registry import naming_plugins
from tocsin.cli.running import connect, held_tables, parse_beginning, ready_destinations
from tocsin.cli.settings import load_settings
from tocsin.errors import UsageError
from tocsin.kafka.topics import Names, require_topics
from tocsin.runner.hosted import Hosted, Options, require_hostable
from tocsin.runner.hosted_relay import relay_topic

__all__ = ["Tocsin"]

_SECONDS_TO_HAND_OVER, _SECONDS_TO_STOP = 5.0, 30.0
# Below WARNING they log a sink's URL, token and all.
_LOGGERS_OF_URLS = ("httpx", "httpcore", "urllib3", "apprise")


class Tocsin:
    """Runs the plan in each of the app's workers, on the partitions that Faust gives that worker.

    A mistake in the plan raises PlanError here, and a plan that can't run inside Faust raises UsageError.
    """

    def __init__(
        self, app: faust.App, plan: str | Path, *, name: str | None = None, config: str | Path | None = None
    ) -> None:
        """`name` is Tocsin's app name, which its topics begin with. `config` is the settings file."""
        self._app = app
        self._settings = load_settings(Path(config) if config else None, app=name)
        self._plan = load_plan(Path(plan))
        require_topics(self._plan)
        require_hostable(self._plan)
        self._files = own_files(self._plan, Path(plan))
        self.name = Names(self._settings.get("app") or f"{app.conf.id}-tocsin").app
        if self.name == app.conf.id:
            raise UsageError(f"{self.name} is the Faust app's own consumer group, so give the plan another name")
        if (agent := f"tocsin.{self.name}") in app.agents:
            raise UsageError(f"the Faust app already has a plan called {self.name}: give each its own name")
        self.firings = app.topic(relay_topic(self.name), key_serializer="json", value_serializer="json")
        """A topic for the app's agents. Each value is a firing, as `tocsin firings --json` prints it."""
        self._hosted: Hosted | None = None
        self._thread: Thread | None = None
        start = self._start

        class Inputs(faust.Topic):
            async def declare(self) -> None:
                """Faust awaits this before it subscribes, which could create our topics with the wrong settings."""
                await start()

        topics = sorted({source.topic for source in self._plan.sources if source.topic})
        app.agent(Inputs(app, topics=topics, schema=_Undecoded(), internal=True), name=agent)(self._read)
        app.on_partitions_assigned.connect(self._on_assigned)
        app.on_partitions_revoked.connect(self._on_revoked)
        app.on_before_shutdown.connect(self._on_shutdown)

    async def _start(self) -> None:
        if self._hosted is None:
            self._hosted = await asyncio.to_thread(self._connect)
            arguments = self._hosted, asyncio.get_running_loop()
            self._thread = Thread(target=self._run, args=arguments, name=self.name, daemon=True)
            self._thread.start()

    def _connect(self) -> Hosted:
        conf, settings, plan = self._app.conf, self._settings, self._plan
        if (conf.broker_credentials or conf.ssl_context) and "security.protocol" not in settings.kafka:
            raise UsageError("Faust's credentials can't be passed on: set the same under [kafka] in Tocsin's settings")
        if not settings.get("brokers"):
            addresses = [f"{url.host_subcomponent}:{url.port or 9092}" for url in conf.broker_consumer]
            settings.values["brokers"] = ",".join(addresses)
        for name in _LOGGERS_OF_URLS:
            logging.getLogger(name).setLevel(max(logging.WARNING, logging.getLogger(name).level))
        tables, destinations = held_tables(plan, self._files), ready_destinations(plan, self.name, settings)
        beginning, actions = parse_beginning(settings.get("from") or "end"), settings.stored_actions(plan.catalog)
        options = Options(beginning, settings.registry, actions, self._app.in_transaction)
        return Hosted(plan, tables, connect(settings), destinations, options)

    def _run(self, hosted: Hosted, loop: asyncio.AbstractEventLoop) -> None:
        """An app that went on without its rules would look healthy, and page no one."""
        try:
            with naming_plugins():
                hosted.run()
        except BaseException as error:
            asyncio.run_coroutine_threadsafe(self._app.crash(error), loop)

    async def _read(self, stream: Any) -> None:
        async for event in stream.events():
            if self._hosted:
                self._hosted.offer(_as_message(event.message))

    async def _on_assigned(self, *arguments: Any, **_: Any) -> None:
        if self._hosted:
            self._hosted.assign([(slot.topic, slot.partition) for slot in arguments[1]])

    async def _on_revoked(self, *_: Any, **__: Any) -> None:
        if self._hosted:
            await asyncio.to_thread(self._hosted.hand_over, _SECONDS_TO_HAND_OVER)

    async def _on_shutdown(self, *_: Any, **__: Any) -> None:
        if self._hosted and self._thread:
            self._hosted.stop()
            await asyncio.to_thread(self._thread.join, _SECONDS_TO_STOP)


class _Undecoded(faust.Schema[bytes, bytes]):
    """Faust decodes a message once for all topics whose types are equal, so ours is like no other."""

    def __init__(self) -> None:
        own_type: Any = type(self)
        super().__init__(key_type=own_type, value_type=own_type)

    def loads_key(self, *_: Any, **__: Any) -> bytes:
        return b""

    def loads_value(self, *_: Any, **__: Any) -> bytes:
        return b""


def _as_message(message: Any) -> Message:
    milliseconds = -1 if message.timestamp is None else round(message.timestamp * 1000)
    return Message(
        topic=message.topic,
        partition=message.partition,
        offset=message.offset,
        key=message.key,
        value=message.value,
        headers=list(message.headers or ()),
        timestamp=(message.timestamp_type + 1, milliseconds),  # librdkafka counts the types from 1.
    )
