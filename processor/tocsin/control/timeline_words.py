"""Says in words what each event of a timeline means, for the command line, the console and MCP alike."""

from collections.abc import Mapping
from typing import Any

from tocsin.kafka.logs.silences import Silence
from tocsin.kafka.records.timeline import Event
from tocsin.plugin import SECOND, format_time


def in_words(event: Event, silences: Mapping[str, Silence], of_group: bool) -> str:
    """Returns a phrase. `of_group` says that the event is of the group that the alert is in."""
    sink, details = event.sink, event.details
    its, subject = ("its group's", "its group ") if of_group else ("its", "")
    notice = f"{its} {details.get('notice')} {details.get('number', '')}".rstrip()
    match event.kind:
        case "opened":
            return f"{subject}opened{_standing(details)}"
        case "updated" if "members" in details:
            return f"{subject}changed{_standing(details)}"
        case "updated":
            return f"rose to {details.get('severity')}"
        case "ended":
            return f"{subject}ended{_after(details.get('reason'))}"
        case "held":
            what = f"{notice} was " if "notice" in details else subject
            return f"{what}held back from {sink}: {_why_held(details, silences)}"
        case "grouped":
            return f"joined a group for {sink}"
        case "moved":
            return f"{subject}passed on from {sink} to {', '.join(details.get('to', ()))}"
        case "sent":
            return f"{notice} was sent to {sink}"
        case "retrying":
            return f"{notice} didn't get through to {sink}, and is tried again{_after(details.get('error'))}"
        case "failed":
            return f"{notice} for {sink} was given up{_after(details.get('error'))}"
        case "dropped":
            held = f"{details['rule']} inhibited it" if "rule" in details else "it was held back"
            return f"{subject}never sent to {sink}, since it ended while {held}"
        case "acknowledged" | "resolved":
            return f"{subject}{event.kind} by {details['actor']}{_after(details['note'])}"
    return event.kind  # A later version of Tocsin has written it.


def _why_held(details: Mapping[str, Any], silences: Mapping[str, Silence]) -> str:
    match why := str(details.get("why")):
        case "silenced" if silence := silences.get(details.get("silence", "")):
            return f"silenced by {silence.actor} ({silence.reason})"
        case "inhibited":
            return f"inhibited by {details.get('rule')}"
        case "limited":
            return "it waits for room under the sink's rate limit"
        case "cancelled":
            return "its rule was archived, or no longer alerts there"
        case "escalation":
            return f"it escalates at {format_time(details['due'] // SECOND * SECOND)}, unless it is acknowledged"
        case "acknowledged":
            return "it is acknowledged, so it doesn't escalate"
    return why


def _standing(details: Mapping[str, Any]) -> str:
    members = details.get("members")
    severity = f" as {details['severity']}" if details.get("severity") else ""
    return severity if members is None else f"{severity}, with {members:,} alert{'s' * (members != 1)}"


def _after(text: str | None) -> str:
    return f": {text}" if text else ""
