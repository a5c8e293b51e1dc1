"""These routes list and change stored rules and silences."""

from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, ConfigDict, Field, model_validator

from tocsin.server.queries.silenced import coverage
from tocsin.server.web.backend import AppBackend, as_json
from tocsin.server.web.bulkheads import ASKS_KAFKA

Text = Annotated[str, Field(description="The whole rule: `RULE name ON stream WHEN ... DO ...`")]
Actor = Annotated[str, Field(description="Who makes the change, for its history.")]
Expected = Annotated[int | None, Field(description="Refuse with 409 unless the rule is at this version.")]
Since = Annotated[str | None, Field(description="A record time, how long ago such as `6h`, or `start`.")]

routes = APIRouter(prefix="/api", tags=["rules and silences"], dependencies=[ASKS_KAFKA])


class Body(BaseModel):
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


class Check(Body):
    text: Text


class DryRun(Check):
    since: Since = None


class Install(Check):
    actor: Actor = "HTTP"
    provenance: dict[str, Any] | None = None


class Update(Install):
    expected_version: Expected = None


class Rollback(Body):
    rule: str
    to: int = Field(description="The version whose text the rule is to have again.")
    expected_version: Expected = None
    actor: Actor = "HTTP"


class Archive(Body):
    rule: str
    expected_version: Expected = None
    actor: Actor = "HTTP"
    reason: str | None = None


class Replay(Body):
    rule: str
    since: Since = None
    actor: Actor = "HTTP"


class AddSilence(Body):
    reason: str
    rule: str | None = Field(None, description="Mute only this rule.")
    where: str | None = Field(None, description="Mute only firings whose key and record meet this condition.")
    duration: str | None = Field(None, description="Such as `30m` or `2h`.")
    until: str | None = Field(None, description="A time, in place of `duration`.")
    starts: str | None = Field(None, description="A time, if not now.")
    every: str | None = Field(None, description="Mute only at these times, such as `Sun 02:00-06:00`. It needs no end.")
    zone: str | None = Field(None, description="The time zone of `every`, such as `Europe/Berlin`, if not UTC.")
    actor: Actor = "HTTP"


class EndSilence(Body):
    id: str
    actor: Actor = "HTTP"


class Outcome(BaseModel):
    rule: str
    version: int
    seq: int = Field(description="The change's number among all of the app's.")
    duplicate: bool = Field(description="It was so already, and nothing was stored.")


@routes.get("/rules")
def rules(backend: AppBackend) -> Response:
    """The latest version of each stored rule, archived ones too."""
    return as_json(backend.commands.rules())


@routes.get("/rules/history")
def history(backend: AppBackend, rule: str) -> Response:
    """Every version of one rule, oldest first."""
    return as_json(backend.commands.history(rule))


@routes.post("/rules/check")
def check(backend: AppBackend, body: Check) -> Response:
    """Check a rule against the app's plan, and store nothing."""
    return as_json(backend.commands.check(body.text))


@routes.post("/rules/dry-run")
def dry_run(backend: AppBackend, body: DryRun) -> Response:
    """Count what a rule would have fired, over the last day unless `since` is given, and store nothing."""
    return as_json(backend.commands.dry_run(body.text, body.since))


@routes.post("/rules/install", response_model=Outcome)
def install(backend: AppBackend, body: Install) -> Response:
    """Store a new rule. It judges every record that is published once this returns."""
    return as_json(backend.commands.install(body.text, body.actor, body.provenance))


@routes.post("/rules/update", response_model=Outcome)
def update(backend: AppBackend, body: Update) -> Response:
    """Store the next version of a rule."""
    return as_json(backend.commands.update(body.text, body.expected_version, body.actor, body.provenance))


@routes.post("/rules/rollback", response_model=Outcome)
def rollback(backend: AppBackend, body: Rollback) -> Response:
    """Store an earlier version of a rule as its next one."""
    return as_json(backend.commands.rollback(body.rule, body.to, body.expected_version, body.actor))


@routes.post("/rules/archive", response_model=Outcome)
def archive(backend: AppBackend, body: Archive) -> Response:
    """Stop a rule, clear its state and resolve its alerts."""
    return as_json(backend.commands.archive(body.rule, body.expected_version, body.actor, body.reason))


@routes.post("/rules/replay", response_model=Outcome)
def replay(backend: AppBackend, body: Replay) -> Response:
    """Have the workers warm a rule's windows again. A new or changed rule is warmed without this."""
    return as_json(backend.commands.replay(body.rule, body.actor, body.since))


@routes.get("/silences")
def silences(backend: AppBackend, over_too: Annotated[bool, Query(alias="all")] = False) -> Response:
    """The silences that are active or yet to start. With `all`, those that are over too."""
    return as_json(backend.commands.silences(over_too))


@routes.get("/silences/preview")
def preview_silence(backend: AppBackend, rule: str | None = None, where: str | None = None) -> Response:
    """How many of the open alerts a silence of this rule and condition would cover, with some examples."""
    backend.commands.check_silence(rule, where)
    return as_json(coverage(backend.hub, rule, where))


@routes.post("/silences/add")
def add_silence(backend: AppBackend, body: AddSilence) -> Response:
    """Mute a rule, or the keys that match a condition. Alerts that are still open at its end are sent then."""
    return as_json(backend.commands.add_silence(**body.model_dump()))


@routes.post("/silences/end")
def end_silence(backend: AppBackend, body: EndSilence) -> Response:
    """End a silence early."""
    return as_json(backend.commands.end_silence(body.id, body.actor))
