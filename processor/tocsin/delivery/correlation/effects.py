"""Tells which effects are the correlator's, and what they ask of it."""

from typing import Any

import msgspec

from tocsin.engine.outputs import Address, Fired
from tocsin.plugin import SECOND, Firing

ALERT = "ALERT"
"""The targets of this action are sinks."""
_REQUEST, _MARK = "correlate", "correlated"


class Unless(msgspec.Struct, frozen=True, gc=False):
    """This is one UNLESS, with the alert's own values of the fields after ON."""

    rule: str
    on: dict[str, Any]
    wait: int
    """The alert waits this many microseconds for the rule to open, and as long again once it has ended."""


class GroupBy(msgspec.Struct, frozen=True, gc=False):
    """This is a GROUP BY, with the alert's own values of its fields."""

    values: dict[str, Any]
    wait: int
    labels: list[str]
    """These of the alert's labels are the group's too, if all its first members agree on them."""
    sinks: tuple[str, ...] = ()
    """An alert that escalates has the same groups at all these sinks, so that one acknowledgement covers them."""


class Request(msgspec.Struct, frozen=True, gc=False):
    """ALERT puts a request in the payloads of an alert that has GROUP BY or UNLESS."""

    group: GroupBy | None = None
    unless: tuple[Unless, ...] = ()

    @property
    def seconds_for_inhibitors(self) -> float:
        return max((unless.wait for unless in self.unless), default=0) / SECOND


def is_correlated(address: Address, payload: Any) -> bool:
    """Returns whether an effect is for the correlator. It has its sink's address, but must not be queued there."""
    return address.action == ALERT and isinstance(payload, dict) and _REQUEST in payload


def is_from_correlator(payload: Any) -> bool:
    return isinstance(payload, dict) and _MARK in payload


def is_of_a_group(payload: Any) -> bool:
    return is_from_correlator(payload) and "group" in payload


def request_of(payload: dict[str, Any]) -> Request:
    return msgspec.convert(payload[_REQUEST], Request)


def notice(sink: str, firing: Firing, payload: dict[str, Any]) -> Fired:
    """Returns what the correlator hands out for a sink. It is not listed, since no rule has made it."""
    return Fired(firing, [(Address(ALERT, sink), payload)], listed=False)


def group_values(payload: Any) -> dict[str, Any] | None:
    """Returns an alert's values of its GROUP BY fields, from its payload or its memo, if it has any."""
    group = request_of(payload).group if isinstance(payload, dict) and _REQUEST in payload else None
    return group.values if group else None


def released(payload: dict[str, Any]) -> dict[str, Any]:
    """Returns a payload that goes to its sink, and is not correlated again."""
    return {name: value for name, value in payload.items() if name != _REQUEST} | {_MARK: True}
