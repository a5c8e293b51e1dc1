"""Turns what becomes of alerts into the events of their timelines. Each is committed with the state that it tells of.

Only an episode's effects for a sink have events. So a rule that fires on EACH record, or only runs commands, has none.
"""

from typing import Any

from tocsin.common.clock import wall
from tocsin.delivery.correlation.effects import ALERT
from tocsin.delivery.sending.attempts import PLUGIN_RAISED
from tocsin.engine.outputs import Address, Fired
from tocsin.kafka.logs.acknowledgements import rank, severity_of
from tocsin.kafka.records.timeline import Event
from tocsin.plugin import Firing

REPLACED = "-replaced"
"""This ends the id of a notice that only clears an updated alert's old form, and so is not the alert's end."""

_LONGEST_REASON = 300
_NOTICES = {"firing": "start", "updated": "update", "resolved": "end"}
_KINDS = {"firing": "opened", "updated": "updated", "resolved": "ended"}


def is_followed(address: Address, firing: Firing) -> bool:
    return address.action == ALERT and firing.status != "fired" and not firing.id.endswith(REPLACED)


def event_at(address: Address, firing: Firing, kind: str, **details: Any) -> Event:
    """Returns an event of an alert at one sink."""
    return Event(wall(), firing.episode, kind, address.target, details)


def notice_of(firing: Firing, reminder: int = 0, error: str | None = None) -> dict[str, Any]:
    """Returns the details of an event that is about one notice."""
    details: dict[str, Any] = {"notice": _NOTICES.get(firing.status)}
    details |= {"notice": "reminder", "number": reminder} if reminder else {}
    if error and error.startswith(PLUGIN_RAISED):  # More people read a timeline than a log, and it may quote a secret.
        error = error.partition("(")[0]
    return details if error is None else details | {"error": error[:_LONGEST_REASON]}


def event_of_firing(fired: Fired) -> Event | None:
    """Returns the event of an alert's start, update or end, as it enters the outbox. Any other firing has none."""
    firing = fired.firing
    if firing.status == "fired" or not (payloads := [p for address, p in fired.effects if address.action == ALERT]):
        return None
    group = payloads[0].get("group")
    if not (fired.listed or group or not firing.stream):  # The correlator has released an alert that opened earlier.
        return None
    details: dict[str, Any] = {"record_time": firing.time}
    if firing.status == "firing":
        details |= {"rule": firing.rule, "stream": firing.stream, "key": firing.key}
    else:
        details["id"] = firing.id
    if firing.status != "resolved":
        details["severity"] = max(map(severity_of, payloads), key=rank)
    elif firing.reason:
        details["reason"] = firing.reason[:_LONGEST_REASON]
    if group:
        details["members"] = group["count"]
    return Event(wall(), firing.episode, _KINDS[firing.status], None, details)


def event_of_member(kind: str, address: Address, firing: Firing, detail: str) -> Event | None:
    """Returns the event for what the correlator has done with an alert. The arguments are those of its `on_event`."""
    if not is_followed(address, firing):
        return None
    if kind == "grouped":
        return event_at(address, firing, kind, group=detail)
    by = {"rule": detail} if detail else {}
    if kind == "dropped":
        return event_at(address, firing, kind, **by)
    return event_at(address, firing, "held", why=kind, **by)
