"""These routes acknowledge and resolve open alerts, and tell what became of any alert."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from tocsin.server.web.backend import AppBackend, as_json
from tocsin.server.web.bulkheads import ASKS_KAFKA
from tocsin.server.web.change_routes import Actor, Body

routes = APIRouter(prefix="/api/alerts", tags=["alerts"], dependencies=[ASKS_KAFKA])


class OnAlert(Body):
    id: str = Field(description="The id or the episode of any of the alert's notices, or the start of one.")
    note: str | None = None
    actor: Actor = "HTTP"


class AlertOutcome(BaseModel):
    kind: str = Field(description="`ack` or `resolve`.")
    episode: str
    rule: str
    key: dict[str, Any]
    severity: str | None = Field(description="An acknowledgement holds until the alert is more severe than this.")
    time: str
    actor: str
    note: str | None
    duplicate: bool = Field(description="Somebody had done it already, and the other fields are theirs.")


@routes.get("/acknowledgements")
def acknowledgements(backend: AppBackend, limit: Annotated[int, Query(ge=1)] = 1000) -> Response:
    """The latest acknowledgements, by episode. Some of those episodes may have ended."""
    return as_json(backend.commands.acknowledgements(limit))


@routes.get("/timeline")
def timeline(backend: AppBackend, id: str) -> Response:
    """When an alert opened, where it was sent, why it was held, who acknowledged it and when it ended."""
    return as_json(backend.commands.timeline(id))


@routes.post("/ack", response_model=AlertOutcome)
def acknowledge(backend: AppBackend, body: OnAlert) -> Response:
    """Stop an alert's reminders and escalation, until it ends or its severity rises. One that has ended gives 409."""
    return as_json(backend.commands.acknowledge(body.id, body.actor, body.note))


@routes.post("/resolve", response_model=AlertOutcome)
def resolve(backend: AppBackend, body: OnAlert) -> Response:
    """Have the workers end an alert's episode. If its condition still holds later, a new one opens."""
    return as_json(backend.commands.resolve(body.id, body.actor, body.note))
