"""Checks `ESCALATE TO 'sink' AFTER duration`, which stands for a further ALERT that delivery holds back."""

from typing import Any

from tocsin.plugin import SECOND, ArgumentError, Call

_OPTION = "escalate to"
_MOST = 10


def sinks_of(call: Call) -> list[str]:
    """Returns the sink of the ALERT that the plan has written, and those that it escalates to."""
    written = [call.arguments["sink"], *(each[_OPTION] for each in call.arguments.get(_OPTION, ()))]
    return list(call.arguments.get("sinks", written))


def escalations_of(call: Call) -> list[dict[str, Any]]:
    """Returns the arguments of each further ALERT. They are the call's own, with another sink and with `after`."""
    escalations, sinks = call.arguments.get(_OPTION, ()), {call.arguments["sink"]}
    if escalations and call.each:
        raise ArgumentError("a rule that fires on EACH record has no open alert to escalate", _OPTION)
    if len(escalations) > _MOST:
        raise ArgumentError(f"an ALERT escalates at most {_MOST} times", _OPTION)
    for each in escalations:
        if "after" not in each:
            raise ArgumentError("say how long to wait for an acknowledgement", _OPTION, "add AFTER 15m")
        if each["after"] < SECOND:
            raise ArgumentError("AFTER is at least 1s", "after")
        if (sink := each[_OPTION]) in sinks:
            raise ArgumentError(f"the alert goes to {sink!r} already", _OPTION, "name another sink, or use REPEAT")
        sinks.add(sink)
    own = {name: value for name, value in call.arguments.items() if name != _OPTION} | {"sinks": sinks_of(call)}
    return [own | {"sink": each[_OPTION], "after": each["after"]} for each in escalations]
