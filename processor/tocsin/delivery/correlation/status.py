"""Reads from the correlator's state records why each alert is held, and which group it is in."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tocsin.delivery.correlation.records import Group, Member, Name, decode_records


class Status(NamedTuple):
    """This is how an open alert with GROUP BY or UNLESS stands at one sink."""

    held: str | None
    """This is "waiting", "silenced" or "inhibited", or None once the alert is in a group that has started."""
    inhibited_by: str | None
    group_values: dict[str, Any] | None
    group_episode: str | None
    """Delivery knows the alert's group by this episode."""


def statuses(records: Mapping[bytes, bytes]) -> dict[Name, Status]:
    """Returns the status of each open member, by its episode and sink, from state records of partition 0.

    An alert with no GROUP BY is not among them once it has been released, since delivery has it then.
    """
    decoded = list(decode_records(records))
    episodes = {key: record.firing.episode for key, record in decoded if isinstance(record, Group)}
    found: dict[Name, Status] = {}
    for name, member in decoded:
        if isinstance(member, Member) and member.ended_at is None:
            values = member.request.group.values if member.request.group else None
            if member.phase == "grouped":
                found[name] = Status(None, None, values, episodes.get(member.group_key))
            else:
                found[name] = Status(member.phase, member.inhibitor, values, None)
    return found
