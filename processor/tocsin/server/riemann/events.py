"""This module gives an event its form in the topic, which docs/internals/formats.md describes."""

import math
from typing import Any

import msgspec
import numpy as np

from tocsin.language import limits
from tocsin.language.model.plan import Plan
from tocsin.plugin import SECOND, TIME_MAX, TIME_MIN, format_time
from tocsin.server.riemann.wire import text

KEY = ("host", "service")
STANDARD = (*KEY, "state", "description", "metric", "tags", "time", "ttl")
VERSION = "_version"
EXPIRED = "expired"

_DEFAULT_TTL = 60.0
_LONGEST_TTL = limits.DURATION / SECOND
_RESERVED = {*STANDARD, VERSION, "__deleted"}  # A plan would take that last one for Debezium's delete.
_READ_AS_SECONDS = range(10**9 * SECOND, 10**11 * SECOND)

Record = tuple[bytes, bytes]
"""A Kafka message's key and value."""

_encode = msgspec.json.Encoder().encode


def record_of(event: Any, received: int) -> Record:
    """Returns the message for an event that came at the time `received`."""
    has = event.HasField
    # A record with NULL in its key would be refused, so a missing host or service is the empty text.
    value: dict[str, Any] = {"host": text(event.host), "service": text(event.service)}
    key = _encode(value)
    # A missing field is written as null, or the workers would warn that the plan has misspelt it.
    value["state"] = text(event.state) if has("state") else None
    value["description"] = text(event.description) if has("description") else None
    if has("metric_sint64"):
        value["metric"] = event.metric_sint64
    elif has("metric_d"):
        value["metric"] = event.metric_d
    else:
        value["metric"] = _as_written(event.metric_f) if has("metric_f") else None
    value["tags"] = list(map(text, event.tags)) or None
    time = event.time_micros if has("time_micros") else event.time * SECOND if has("time") else received
    value["time"] = _spelt(time)
    if value["state"] == EXPIRED:  # That is how a client takes an event out of Riemann's index.
        value["ttl"] = 0
    elif has("ttl") and not math.isnan(event.ttl):
        value["ttl"] = max(min(_as_written(event.ttl), _LONGEST_TTL), 0)
    else:
        value["ttl"] = _DEFAULT_TTL
    for attribute in event.attributes:
        name = text(attribute.key)
        value[f"attribute_{name}" if name in _RESERVED else name] = text(attribute.value)
    value[VERSION] = 1
    return key, _encode(value)


def why_unreadable(plan: Plan, topic: str) -> str | None:
    """Returns why the plan would misread the events in a topic, if it would."""
    for source in (source for source in plan.sources if source.topic == topic):
        if source.format.value.format.name != "JSON" or (source.format.key and source.format.key.format.name != "JSON"):
            return f"events are written as JSON, and the plan's stream {source.name} has another FORMAT"
        members = {(source.declared[place].field.location.steps or (None,))[-1] for place in source.key_places}
        if members and members != set(KEY):
            remedy = "declare just those two as KEY, and use PARTITION BY for another key"
            return f"events are keyed by host and service, and the plan's stream {source.name} is not: {remedy}"
    return None


def _as_written(number: float) -> float:
    """Returns a float of 32 bits as its shortest decimal, so that 0.1 is not above 0.1."""
    return number if number.is_integer() else float(str(np.float32(number)))


def _spelt(time: int) -> float | str:
    """Returns a time in seconds, or as text where a TIMESTAMP field would take that number for another unit."""
    return time / SECOND if time in _READ_AS_SECONDS else format_time(min(max(time, TIME_MIN), TIME_MAX))
