"""These routes serve the app's plan, partitions and dumps, and the server's own health."""

import re
from io import BytesIO
from typing import Any, Literal

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from tocsin.common.clock import wall
from tocsin.common.errors import RunError
from tocsin.files.dumps.container import read_dump
from tocsin.guards import failures
from tocsin.language.model.plan import Plan
from tocsin.operations.status import status_of
from tocsin.plugin import Firing, format_time
from tocsin.server.descriptions import describe_app, describe_dump
from tocsin.server.dump_charts import chart_of
from tocsin.server.web.backend import AppBackend, Backend, as_json
from tocsin.server.web.bulkheads import ASKS_KAFKA, READS_DUMPS

_DUMP_PATH = re.compile(r"([\w~-][\w.~-]{0,254}/)?[\w~-][\w.~-]{0,249}\.(avro|tmp)", re.ASCII)

routes = APIRouter(tags=["app"])


@routes.get("/api/app")
def app(backend: AppBackend, request: Request) -> Response:
    """The current plan, its streams and rules, and all that can be queried."""
    access = {"may_write": request.state.may_write, "signed_in": request.state.signed_in}
    return as_json(describe_app(backend.names.app, backend.hub.state) | access | {"now": format_time(wall())})


@routes.get("/api/inputs/unread")
async def unread_inputs(backend: AppBackend) -> Response:
    """The input topics that the app has read nothing from, and the time before which it skipped their records."""
    follower = backend.updater.follower
    return as_json(follower.unread_inputs if follower else [])


@routes.get("/api/status", dependencies=[ASKS_KAFKA])
def status(backend: AppBackend) -> Response:
    """Each partition's owner, lag and waiting deliveries, as `tocsin status` gives them."""
    return as_json(status_of(backend.cluster, backend.names))


@routes.get("/api/dumps/{path:path}", dependencies=[READS_DUMPS])
def dump(backend: AppBackend, path: str, form: Literal["records", "chart", "file"] = "records") -> Response:
    """A dump, by the path in its firing."""
    if not _DUMP_PATH.fullmatch(path):
        raise HTTPException(404, "no dump has such a path")
    try:
        data = backend.store.read(path)
    except (FileNotFoundError, NotADirectoryError):
        reasons = "its last record may not have come yet, RETENTION may have removed it, or [dumps] url differs here"
        raise HTTPException(404, f"the dump is not in the store: {reasons}") from None
    except OSError as error:
        raise RunError(f"can't read the dump: {error.strerror or error}") from None
    if form == "file":
        disposition = f'attachment; filename="{path.rpartition("/")[2]}"'
        return Response(data, media_type="application/octet-stream", headers={"content-disposition": disposition})
    found = read_dump(BytesIO(data), path)
    return as_json(chart_of(found, _plan_with(backend, found.firing)) if form == "chart" else describe_dump(found))


def _plan_with(backend: Backend, firing: Firing) -> Plan:
    """Returns a plan that has the firing's rule. Only a stored rule has to be asked of Kafka, which may be away."""
    follower = backend.updater.follower
    return follower.state.plan if follower and firing.rule_version is None else backend.commands.plan()


@routes.get("/healthz", response_class=PlainTextResponse)
async def healthy(backend: AppBackend) -> Response:
    """200 unless the server needs a restart."""
    return PlainTextResponse("alive\n") if backend.updater.alive else PlainTextResponse("crashed\n", 503)


@routes.get("/readyz", response_class=PlainTextResponse)
async def ready(backend: AppBackend) -> Response:
    """200 while answers are less than 30 s old."""
    follower, fresh = backend.updater.follower, backend.updater.is_fresh
    return PlainTextResponse("ready\n") if fresh else PlainTextResponse("stale\n" if follower else "loading\n", 503)


@routes.get("/metrics", response_class=PlainTextResponse)
async def metrics(backend: AppBackend) -> Response:
    """In Prometheus's text format."""
    hub, follower = backend.hub, backend.updater.follower
    samples = [
        (GaugeMetricFamily, "listeners", "Listeners to queries.", hub.listeners),
        (CounterMetricFamily, "cut_off_total", "Listeners that were cut off for being slow.", hub.cut_off),
        (GaugeMetricFamily, "age_seconds", "How old answers are.", follower and follower.age),
        (GaugeMetricFamily, "rows", "Rows held.", follower and sum(map(len, follower.state.rows.values()))),
    ]

    class Collected:
        def collect(self) -> Any:
            for kind, name, meaning, value in samples:
                if value is None:
                    continue
                family = kind(f"tocsin_server_{name}", meaning, labels=["app"])
                family.add_metric([backend.names.app], value or 0)
                yield family
            meaning = "Failures of plugins in queries."
            counter = CounterMetricFamily("tocsin_server_plugin_failures_total", meaning, labels=["app", "plugin"])
            for plugin, count in dict(failures.unheard).items():
                counter.add_metric([backend.names.app, plugin], count)
            yield counter

    return Response(generate_latest(Collected()), media_type="text/plain; version=0.0.4")
