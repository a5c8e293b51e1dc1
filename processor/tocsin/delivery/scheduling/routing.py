"""Passes the effects that are addressed to a route on to the sinks that it chooses.

A route has a scheduler like any sink, whose jobs leave as soon as they are admitted. Its state remembers where each
alert went. The chosen sinks read the alert from their own queues, with its `Origin` in the payload.
"""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from tocsin.delivery.policy.routes import Origin
from tocsin.delivery.scheduling.context import Context
from tocsin.delivery.scheduling.jobs import DeliveryQueue
from tocsin.delivery.scheduling.state import Alert, Name
from tocsin.plugin import Firing


def route(context: Context, queue: DeliveryQueue, name: Name, alert: Alert) -> None:
    """Passes on a start or an update, and saves where it went. An update goes to the earlier sinks and any new ones."""
    routes = context.destinations.routes
    has_it = set(map(routes.present_name, alert.routed_to))
    if new := [sink for sink in _chosen(context, alert) if sink not in has_it]:
        queue.state.note("moved", alert.firing, to=new)
    sinks = (*alert.routed_to, *new)
    # An alert that went out before the sink became a route needs its end, even if the new sink holds its start.
    origin = Origin(context.address.target, name[1], maybe_sent=alert.phase in ("sent", "committed"))
    _forward(queue, sinks, alert.firing, origin.marked(alert.payload))
    queue.state.put(name, replace(alert, phase="moved", routed_to=sinks, start=None))


def pass_on(context: Context, queue: DeliveryQueue, name: Name, alert: Alert, sinks: Sequence[str] = ()) -> None:
    """Passes on an end, or an effect with no episode. Without `sinks`, it goes to those that the route chooses now."""
    payload = Origin(context.address.target, name[1]).marked(alert.payload)
    _forward(queue, sinks or _chosen(context, alert), alert.firing, payload)
    queue.state.put(name, None)


def _chosen(context: Context, alert: Alert) -> Sequence[str]:
    destinations, sink = context.destinations, context.address.target
    return (
        destinations.routes.of_effect(destinations.app, sink, alert.firing, alert.payload) if context.is_route else ()
    )


def _forward(queue: DeliveryQueue, sinks: Sequence[str], firing: Firing, payload: Any) -> None:
    queue.state.forward(sinks, firing, payload)
    queue.request_commit()
