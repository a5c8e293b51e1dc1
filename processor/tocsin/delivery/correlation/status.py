"""Reads from the correlator's state records why each alert is held, and which group it is in."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from tocsin.delivery.correlation.records import KEY_PREFIX, Member, Name, decode_records

MEMBER_PREFIX = KEY_PREFIX + b'"member",'


class Status(NamedTuple):
    """This is how an open alert with GROUP BY or UNLESS stands at one sink."""

    held: str | None
    """This is "waiting", "silenced" or "inhibited", or None once the alert is in a group that has started."""
    inhibited_by: str | None
    group_values: dict[str, Any] | None
    group_episode: str | None
    """Delivery knows the alert's group by this episode."""
    severity: str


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


def member_named(key: bytes) -> Name:
    """Returns the episode and the sink in the key of a member's record."""
    _, _, episode, sink = msgspec.json.decode(key)
    return episode, sink


def _status(member: Member) -> Status:
    held, group_by = None if member.phase == "grouped" else member.phase, member.request.group
    values = group_by.values if group_by else None
    return Status(held, member.inhibitor, values, member.group, member.payload["severity"])
