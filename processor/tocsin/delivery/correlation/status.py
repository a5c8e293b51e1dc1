"""Reads from the correlator's state records why each alert is held, and which group it is in."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tocsin.delivery.correlation.records import Member, Name, decode_records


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

    A member's own record says it all. A member that has ended is left out, and so is an alert with no GROUP BY that has
    been released, since delivery has it then.
    """
    return {
        name: _status(member)
        for name, member in decode_records(records)
        if isinstance(member, Member) and member.ended_at is None
    }


def _status(member: Member) -> Status:
    held, group_by = None if member.phase == "grouped" else member.phase, member.request.group
    return Status(held, member.inhibitor, group_by.values if group_by else None, member.group)
