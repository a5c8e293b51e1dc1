"""Holds an escalation until its alert has gone unacknowledged for long enough.

An escalation is an ordinary alert for another sink, which is saved as held while it waits. So it survives a crash, and
is dropped if it ends first. Its wait runs only while nothing else holds the alert, and begins anew after a silence or
an acknowledgement, so that those on call always get the whole of it. An escalation to a route waits at the route, so
that a sink which a rise adds doesn't wait all over again.
"""

import math

from msgspec.structs import replace

from tocsin.delivery.correlation.effects import is_of_a_group
from tocsin.delivery.policy.routes import origin_of
from tocsin.delivery.scheduling.context import Context
from tocsin.delivery.scheduling.jobs import DeliveryQueue
from tocsin.delivery.scheduling.state import Alert, Name
from tocsin.plugin import SECOND


def hold_escalation(context: Context, queue: DeliveryQueue, name: Name, alert: Alert, is_stopped: bool = False) -> bool:
    """Saves an escalation as held if its time has not come, and returns whether it did.

    `is_stopped` says that the delivery policy holds the alert anyway.
    """
    if (seconds := context.escalation_seconds(alert.payload)) is None:
        return False
    now, due = context.clock(), alert.escalates_at
    # A silence of only its lead stops a group too, until an update brings another lead. That must not restart the wait.
    may_be_brief = is_of_a_group(alert.payload) and due is not None and now < due < math.inf
    if (is_stopped and not may_be_brief) or context.is_acknowledged(alert):
        due = math.inf
    elif due is None and origin_of(context.address, alert.payload):
        return False
    elif due is None or due == math.inf:
        due = now + seconds
    if due <= now:
        return False
    if not is_stopped:
        why = {"why": "escalation", "due": round(due * SECOND)} if due < math.inf else {"why": "acknowledged"}
        queue.state.note_held(name, alert, **why)
    context.next_escalation = min(context.next_escalation, due)
    if (waiting := replace(alert, phase="held", escalates_at=due)) != queue.state.get(name):
        queue.state.put(name, waiting)
    return True
