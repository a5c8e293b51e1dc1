"""Words the notices of a group. Their size doesn't grow with the group's."""

import hashlib
import heapq
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from tocsin.delivery.correlation.records import Group, Member
from tocsin.kafka.logs.acknowledgements import rank
from tocsin.plugin import Firing, show

_MEMBERS_LISTED, _MEMBERS_IN_A_MESSAGE = 10, 5
_LONGEST_MESSAGE, _LONGEST_VALUE = 500, 100

Told = tuple[Firing, dict[str, Any]]


def level(payload: Mapping[str, Any]) -> int:
    return rank(payload["severity"])


def first_members(members: Collection[Member]) -> list[Member]:
    """Returns the members that a notice lists: the most severe first, then the oldest. The first is the *lead*."""
    return heapq.nsmallest(_MEMBERS_LISTED, members, _order)


def _order(member: Member) -> tuple[int, int, str, str]:
    return -level(member.payload), member.firing.time, str(member.firing.key), member.firing.episode


def start_of(members: Collection[Member]) -> Told:
    """Returns the start of a group.

    Its id doesn't depend on the sink. So a rule's groups for two sinks are one episode, as its alerts are.
    """
    first = first_members(members)
    lead, group_by = first[0], first[0].request.group
    assert group_by
    id = _id(lead.firing.episode, group_by.values)
    labels = {
        name: text
        for name, text in lead.payload["labels"].items()
        if name in group_by.labels and all(member.payload["labels"].get(name) == text for member in members)
    }
    began = min(member.firing.time for member in members)
    firing = replace(lead.firing, id=id, episode=id, key=group_by.values, time=began, update=0)
    return _summary(firing, lead.payload | {"labels": labels}, first, len(members), len(members))


def update_of(group: Group, members: Collection[Member], may_rise: bool) -> Told:
    """Returns a group as it is now. It keeps its labels, and its severity never falls, as with any alert."""
    first = first_members(members)
    id = _id(group.firing.episode, group.notices)
    firing = replace(group.firing, id=id, status="updated", update=group.firing.update + 1)
    worst = max(group.payload, first[0].payload, key=level) if may_rise else group.payload
    firing, payload = _summary(
        firing, group.payload | {"severity": worst["severity"]}, first, len(members), group.total
    )
    # An acknowledgement goes by the computed severity, so that must not fall when the lead changes.
    computed = [group.firing.annotations.get("severity", ""), firing.annotations.pop("severity", "")]
    if all(computed):
        firing.annotations["severity"] = max(computed, key=rank) if may_rise else computed[0]
    return firing, payload


def end_of(group: Group, untold: Collection[Member]) -> Told:
    """Returns the end of a group. It lists the members that came and went since the last notice."""
    count = "the only alert has" if group.total == 1 else f"all {group.total:,} alerts have"
    message = f"{_title(group.firing)}: {count} ended"
    id, annotations = _id(group.firing.episode, "end"), group.firing.annotations | {"message": message}
    firing = replace(group.firing, id=id, status="resolved", time=group.latest, annotations=annotations)
    firing.reason = group.reason
    listed = {"count": 0, "total": group.total, "members": list(map(_listed, first_members(untold)))}
    return firing, group.payload | {"message": message, "group": listed}


def _summary(firing: Firing, payload: dict[str, Any], first: Sequence[Member], count: int, total: int) -> Told:
    """The notice has its lead's record, dump and rule version, so that the delivery policy treats it as its lead."""
    lead = first[0]
    names = [_name(member, firing.key) for member in first[:_MEMBERS_IN_A_MESSAGE]]
    more = f" and {count - len(names):,} more" if count > len(names) else ""
    who = f" ({', '.join(dict.fromkeys(names))}{more})" if all(names) else ""
    message = f"{_title(firing)}: {count:,} alert{'s' if count > 1 else ''}{who}. {_message(lead)}"
    record, annotations = lead.firing.key | lead.firing.record, lead.firing.annotations | {"message": message}
    firing = replace(firing, index=lead.firing.index, record=record, digits=lead.firing.digits, annotations=annotations)
    firing.rule_version = lead.firing.rule_version
    listed = {"count": count, "total": total, "members": list(map(_listed, first))}
    return firing, payload | {"message": message, "group": listed}


def _title(firing: Firing) -> str:
    return f"{firing.rule} in " + ", ".join(f"{name}={_short(show(value))}" for name, value in firing.key.items())


def _name(member: Member, shared: Collection[str]) -> str:
    return " ".join(_short(show(value)) for name, value in member.firing.key.items() if name not in shared)


def _message(member: Member) -> str:
    return _short(member.payload["message"], _LONGEST_MESSAGE)


def _listed(member: Member) -> dict[str, Any]:
    firing = member.firing
    return {
        "episode": firing.episode,
        "key": {name: _short(value) if isinstance(value, str) else value for name, value in firing.key.items()},
        "status": "resolved" if member.end else firing.status,
        "severity": member.payload["severity"],
        "message": _message(member),
    }


def _short(text: str, most: int = _LONGEST_VALUE) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def _id(*parts: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(["group", *parts], order="sorted")).hexdigest()[:32]
