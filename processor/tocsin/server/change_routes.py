"""Stored rules over HTTP."""

from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Response
from pydantic import BaseModel, ConfigDict, Field, model_validator

from tocsin.server.backend import Given, as_json

Text = Annotated[str, Field(description="The whole rule: `RULE name ON stream WHEN ... DO ...`")]
Actor = Annotated[str, Field(description="Who makes the change, for its history.")]
Expected = Annotated[int | None, Field(description="Refuse with 409 unless the rule is at this version.")]

routes = APIRouter(prefix="/api", tags=["rules"])


class _Body(BaseModel):
    # A misspelt expected_version would otherwise switch the check off.
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _can_be_stored(cls, body: Any) -> Any:
        try:
            msgspec.json.encode(body)
        except (UnicodeError, RecursionError):
            raise ValueError("it is not valid Unicode, or nests too deep") from None
        return body


class Check(_Body):
    text: Text


class Install(Check):
    actor: Actor = "HTTP"
    provenance: dict[str, Any] | None = None


class Update(Install):
    expected_version: Expected = None


class Archive(_Body):
    rule: str
    expected_version: Expected = None
    actor: Actor = "HTTP"
    reason: str | None = None


class Outcome(BaseModel):
    rule: str
    version: int
    seq: int = Field(description="The change's number among all of the app's.")
    duplicate: bool = Field(description="It was so already, and nothing was stored.")


@routes.get("/rules")
def rules(backend: Given) -> Response:
    """The latest version of each stored rule, archived ones too."""
    return as_json(backend.commands.rules())


@routes.get("/rules/history")
def history(backend: Given, rule: str) -> Response:
    """Every version of one rule, oldest first."""
    return as_json(backend.commands.history(rule))


@routes.post("/rules/check")
def check(backend: Given, body: Check) -> Response:
    """Check a rule against the app's plan, and store nothing."""
    return as_json(backend.commands.check(body.text))


@routes.post("/rules/install", response_model=Outcome)
def install(backend: Given, body: Install) -> Response:
    """Store a new rule. It judges every record that is published once this returns."""
    return as_json(backend.commands.install(body.text, body.actor, body.provenance))


@routes.post("/rules/update", response_model=Outcome)
def update(backend: Given, body: Update) -> Response:
    """Store the next version of a rule. To roll back, give an earlier text."""
    return as_json(backend.commands.update(body.text, body.expected_version, body.actor, body.provenance))


@routes.post("/rules/archive", response_model=Outcome)
def archive(backend: Given, body: Archive) -> Response:
    """Stop a rule, clear its state and resolve its alerts."""
    return as_json(backend.commands.archive(body.rule, body.expected_version, body.actor, body.reason))
