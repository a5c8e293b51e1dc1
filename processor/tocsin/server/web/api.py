"""Puts the HTTP API together from its routes, and turns errors into responses."""

from importlib.metadata import version
from typing import Any

from confluent_kafka import KafkaException
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from tocsin.common.errors import RunError, UsageError
from tocsin.control.rules import Conflict
from tocsin.control.timelines import NoTimeline
from tocsin.kafka.client.clients import describe
from tocsin.language.errors import Mistake, PlanError
from tocsin.server.web import alert_routes, app_routes, change_routes, explain_routes, pages, query_routes
from tocsin.server.web.access import Guard, Tokens
from tocsin.server.web.backend import Backend, as_json
from tocsin.server.web.bulkheads import Bulkheads

_ACCESS = 'Send a token as `Authorization: Bearer TOKEN`; a change always needs one. An error is `{"error": text}`.'


def create_api(backend: Backend, tokens: Tokens) -> ASGIApp:
    # FastAPI's own documentation pages are off, since they load scripts from other sites.
    api = FastAPI(title="Tocsin", version=version("tocsin"), docs_url=None, redoc_url=None, description=_ACCESS)
    api.state.backend, api.state.bulkheads = backend, Bulkheads()
    for module in (query_routes, change_routes, alert_routes, explain_routes, app_routes, pages):
        api.include_router(module.routes)
    for kind in (PlanError, UsageError, RunError, KafkaException, RequestValidationError, HTTPException):
        api.add_exception_handler(kind, _error_response)
    return Guard(api, tokens, backend.names.app)


async def _error_response(_: Request, error: Exception) -> Response:
    match error:
        case PlanError():
            return as_json({"error": str(error), "mistakes": list(map(_describe_mistake, error.mistakes))}, 400)
        case RequestValidationError():
            faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
            return as_json({"error": "; ".join(faults).encode(errors="replace").decode()}, 422)
        case HTTPException():
            return as_json({"error": error.detail}, error.status_code)
        case Conflict():
            return as_json({"error": str(error)}, 409)
        case NoTimeline():
            return as_json({"error": str(error)}, 404)
        case KafkaException():
            return as_json({"error": f"Kafka: {describe(error)}"}, 503)
    return as_json({"error": str(error)}, 400 if isinstance(error, UsageError) else 503)


def _describe_mistake(mistake: Mistake) -> dict[str, Any]:
    place = {"line": mistake.place.line, "column": mistake.place.column, "length": mistake.place.length}
    return place | {"message": mistake.message, "hint": mistake.hint}
