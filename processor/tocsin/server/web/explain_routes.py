"""These routes say why a rule fired for a key at a time, or why not."""

from fastapi import APIRouter, Response
from pydantic import Field

from tocsin.server.explainer import explainable
from tocsin.server.web.backend import AppBackend, as_json
from tocsin.server.web.bulkheads import ASKS_KAFKA
from tocsin.server.web.change_routes import Body

routes = APIRouter(prefix="/api/explain", tags=["alerts"], dependencies=[ASKS_KAFKA])


class Question(Body):
    rule: str
    key: dict[str, str | int | float | bool | None] = Field({}, description="A value for each of the key's fields.")
    at: str | None = Field(None, description="A record time, or how long ago such as `6h`. By default, the latest.")


@routes.get("/rules")
def rules(backend: AppBackend) -> Response:
    """The plan's and the stored rules, each with the fields of its key."""
    return as_json(explainable(backend.commands.plan()))


@routes.post("")
def explain(backend: AppBackend, body: Question) -> Response:
    """What `tocsin explain --app --json` prints, within 45 s and one at a time.

    It needs the write token, since it shows input records that no query does, and the pseudonym of a masked value.
    """
    return as_json(backend.explainer.explain(body.rule, body.key, body.at))
