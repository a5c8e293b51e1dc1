"""Times one case on one input, through one of Tocsin's interfaces."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import httpx

from benchmarks.contenders import tocsin
from benchmarks.kafka import Kafka
from benchmarks.model import RunError
from benchmarks.process import Running
from benchmarks.wide import inputs, riemann
from benchmarks.wide.cases import BACKTEST, EMBEDDED, FIELDS, QUERIED_PLAN, QUERY, RIEMANN, RUN, SERVER, Case
from benchmarks.wide.commands import Commands, Outcome
from tests.support.registry import Registry
from tests.support.webhook import Webhook

_SECONDS_TO_SET_UP = 120


class Timing(NamedTuple):
    records: int
    seconds: float
    cpu_seconds: float


def plan(case: Case, topic: str = "input", app: str = "app") -> str:
    named = {"k", "ts", *re.findall(r"\w+", case.text)}
    fields = ", ".join(f"{name} {kind}" for name, kind in FIELDS.items() if name in named)
    return f"{case.declare.format(fields=fields, topic=topic)}\n{case.text.replace('{app}', app)}\n"


class Interfaces:
    """What a case needs, such as the broker or a server, is started when the first one asks for it."""

    def __init__(self, cleanup: ExitStack, timeout: float) -> None:
        self._cleanup = cleanup
        self._kafka = Kafka(cleanup)
        self._commands = cleanup.enter_context(closing(Commands(timeout)))
        self._apps: dict[int, tocsin.App] = {}
        self._servers: dict[int, Running] = {}

    def time(self, through: str, case: Case, records: int) -> Timing:
        ways = {BACKTEST: self._backtest, EMBEDDED: self._embedded, RUN: self._run}
        return (ways | {QUERY: self._query, SERVER: self._serve, RIEMANN: self._riemann})[through](case, records)

    def _backtest(self, case: Case, records: int) -> Timing:
        out = () if "--sweep" in case.options else ("--out", "out")
        return self._from_file(case, records, "backtest", *out, *case.options)

    def _embedded(self, case: Case, records: int) -> Timing:
        return self._from_file(case, records, "run")

    def _from_file(self, case: Case, records: int, command: str, *options: str) -> Timing:
        """Counts the whole command, from reading the plan to the last delivery."""
        given = f"s={inputs.file(case.form or 'parquet', records)}"
        with _folder(plan(case)) as folder:
            outcome = self._commands.run(folder, self._settings, command, "plan.rql", "--input", given, *options)
        _require_all_read(outcome, records)
        return Timing(records, outcome.seconds, outcome.cpu_seconds)

    def _run(self, case: Case, records: int) -> Timing:
        """Counts from the first record to the last commit, though the processor's time is that of the whole command."""
        topic = self._topic(case.form or "json", records)
        with self._kafka.fresh_name() as app, _folder(plan(case, topic, app)) as folder:
            settings = self._settings | {"TOCSIN_BROKERS": self._kafka.address, "TOCSIN_APP": app}
            if "ALERT 'topic'" in case.text:
                self._kafka.create(notices := f"{app}.notices")
                settings |= {"TOCSIN_SINKS_TOPIC_TYPE": "kafka", "TOCSIN_SINKS_TOPIC_TOPIC": notices}
            outcome = self._commands.run(folder, settings, "run", "plan.rql", "--until-end")
        return Timing(records, _require_all_read(outcome, records), outcome.cpu_seconds)

    def _query(self, case: Case, records: int) -> Timing:
        app = self._queried(records)
        outcome = self._commands.run(app.folder, app.settings, "query", case.text, "--json")
        if not (app.folder / "stdout").stat().st_size:
            raise RunError("the answer has no rows")
        return Timing(records, outcome.seconds, outcome.cpu_seconds)

    def _serve(self, case: Case, records: int) -> Timing:
        server = self._server(records)
        address = server.await_log(r"the console is at (http://127.0.0.1:\d+)")[1]
        with httpx.Client(trust_env=False, timeout=_SECONDS_TO_SET_UP) as client:
            began, cpu = time.perf_counter(), server.cpu_seconds
            answer = client.get(f"{address}/api/query", params={"q": case.text})
            timing = Timing(records, time.perf_counter() - began, server.cpu_seconds - cpu)
        if not answer.json().get("rows"):
            raise RunError(f"the answer has no rows: {answer.text[:200]}")
        return timing

    def _riemann(self, case: Case, records: int) -> Timing:
        """Events are counted until Kafka has them. No worker reads them."""
        server = self._server(records)
        port = int(server.await_log(r"Riemann's protocol is at 127.0.0.1 port (\d+)")[1])
        exchange = riemann.exchange(case, records, port)
        began, cpu = time.perf_counter(), server.cpu_seconds
        exchange()
        return Timing(records, time.perf_counter() - began, server.cpu_seconds - cpu)

    def _server(self, records: int) -> Running:
        if records not in self._servers:
            app = self._queried(records)
            self._kafka.create(topic := f"{app.name}.events")
            server = app.server(
                TOCSIN_SERVER_MAX_ROWS=str(records), TOCSIN_RIEMANN_LISTEN="0", TOCSIN_RIEMANN_TOPIC=topic
            )
            self._servers[records] = self._cleanup.enter_context(server)
            self._servers[records].await_log("answering for")
        return self._servers[records]

    def _queried(self, records: int) -> tocsin.App:
        if records not in self._apps:
            fields = ", ".join(f"{name} {kind}" for name, kind in FIELDS.items())
            text = f"DECLARE {fields} STREAM s TOPIC '{{topic}}' TIME ts\n{QUERIED_PLAN}"
            app = self._cleanup.enter_context(tocsin.new_app(self._kafka, text, self._topic("json", records)))
            app.run_to_end()
            self._apps[records] = app
        return self._apps[records]

    def _topic(self, form: str, records: int) -> str:
        return self._kafka.shared(f"{form.replace(' ', '-')}-{records}", lambda: inputs.messages(form, records))

    @cached_property
    def _settings(self) -> dict[str, str]:
        hook, registry = self._cleanup.enter_context(Webhook()), self._cleanup.enter_context(Registry())
        registry.schemas.append({"schema": json.dumps(inputs.SCHEMA)})
        registry.schemas.append({"schema": inputs.PROTOBUF_SCHEMA, "schemaType": "PROTOBUF"})
        return {
            "TOCSIN_SINKS_HOOK_TYPE": "webhook",
            "TOCSIN_SINKS_HOOK_URL": hook.url,
            "TOCSIN_REGISTRY_URL": registry.url,
        }


@contextmanager
def _folder(text: str) -> Iterator[Path]:
    with TemporaryDirectory(prefix="tocsin-bench-") as folder:
        for name, content in (inputs.TABLES | {"plan.rql": text}).items():
            Path(folder, name).write_text(content)
        yield Path(folder)


def _require_all_read(outcome: Outcome, records: int) -> float:
    """Returns the seconds that the summary gives."""
    read, seconds = tocsin.summary(outcome.stderr)
    last_line = outcome.stderr.rstrip().rpartition("\n")[2]
    if read != records or re.search("bad records|unreadable|failures of", last_line):
        raise RunError(f"did not read {records:,} good records: {last_line}")
    return seconds
