"""This module checks ALERT's GROUP BY, UNLESS and WAIT, and puts what they ask of delivery into its payloads."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tocsin.plugin import SECOND, ArgumentError, Call
from tocsin_plugins.actions._escalations import sinks_of

_GROUP_WAIT, _UNLESS_WAIT, _LONGEST_WAIT = 30 * SECOND, 15 * SECOND, 3600 * SECOND
_MOST_FIELDS = _MOST_INHIBITORS = 16
_LONGEST_VALUE = 256


def check_correlation(call: Call) -> None:
    """Raises ArgumentError for what is wrong in the call itself. The checker compares it with the other rules."""
    arguments = call.arguments
    if "wait" in arguments and not {"group by", "unless"} & arguments.keys():
        raise ArgumentError("WAIT goes with GROUP BY or UNLESS", "wait", "to delay an alert, give its rule a FOR")
    if arguments.get("wait", 0) > _LONGEST_WAIT:
        raise ArgumentError("WAIT is at most 1h", "wait")
    if len(arguments.get("unless", ())) > _MOST_INHIBITORS:
        raise ArgumentError(f"an ALERT has at most {_MOST_INHIBITORS} of UNLESS", "unless")
    _check_fields(grouped_by(call), "group by", call)
    for unless in arguments.get("unless", ()):
        _check_fields(unless.get("on", ()), "on", call)


def _check_fields(names: Sequence[str], option: str, call: Call) -> None:
    if len(names) > _MOST_FIELDS:
        raise ArgumentError(f"{option.upper()} takes at most {_MOST_FIELDS} fields", option)
    for place, name in enumerate(names):
        if name in names[:place]:
            raise ArgumentError(f"{option.upper()} has {name} twice", option)
        field = next((field for field in call.fields_of(call.stream) if field.name == name), None)
        if name not in call.fields or (field and (field.length or field.type.is_collection)):
            hint = "SELECT the value that you mean AS a field"
            raise ArgumentError(f"{option.upper()} takes fields with a single value, and {name} is none", option, hint)


def grouped_by(call: Call) -> Sequence[str]:
    names: Sequence[str] = call.arguments.get("group by", ())
    return names


def group_values(call: Call, values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a firing's values of the GROUP BY fields. They are a group's key, which must fit any message."""
    return {name: _bounded(values[name]) for name in grouped_by(call)}


def correlation_of(call: Call, values: Mapping[str, Any], group_labels: Iterable[str]) -> dict[str, Any]:
    """Returns what to add to each payload of an alert, in the form that `tocsin.delivery.correlation` reads."""
    request: dict[str, Any] = {}
    if grouped_by(call):
        wait = call.arguments.get("wait", _GROUP_WAIT)
        request["group"] = {"values": group_values(call, values), "wait": wait, "labels": list(group_labels)}
        if len(sinks := sinks_of(call)) > 1:
            request["group"]["sinks"] = sinks
    for unless in call.arguments.get("unless", ()):
        on, wait = {name: values[name] for name in unless.get("on", ())}, call.arguments.get("wait", _UNLESS_WAIT)
        request.setdefault("unless", []).append({"rule": unless["unless"], "on": on, "wait": wait})
    return {"correlate": request} if request else {}


def _bounded(value: Any) -> Any:
    if isinstance(value, str) and len(value) > _LONGEST_VALUE:
        return f"{value[: _LONGEST_VALUE - 19]}...{hashlib.sha256(value.encode()).hexdigest()[:16]}"
    return value
