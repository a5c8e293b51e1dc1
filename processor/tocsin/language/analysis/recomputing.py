"""This module finds what it takes to judge a rule again when time has passed and no record has come."""

from tocsin.language.model.expressions import Window, nodes_in
from tocsin.language.model.relations import Inlet, LookedUp, Paired, Sessions, TumblingWindows
from tocsin.language.model.rules import Rule
from tocsin.language.model.streams import Select, Stream


def recomputed(stream: Stream) -> list[Stream]:
    """Returns the stream whose newest record is kept, then each that is computed from it on the way to this one."""
    chain = [stream]
    while isinstance(chain[-1], Select | LookedUp | Paired):
        chain.append(chain[-1].inputs[0])
    return chain[::-1]


def tumbling_of(stream: Stream) -> TumblingWindows | None:
    """Returns the GROUP BY ... EVERY whose flushes are this stream's records under the same key, if any."""
    first = recomputed(stream)[0]
    return first.outlet if isinstance(first, Inlet) and isinstance(first.outlet, TumblingWindows) else None


def having_of(stream: Stream) -> Select | None:
    """Returns the SELECT with a HAVING that this stream's records have passed under the same key, if any."""
    return next((each for each in recomputed(stream) if isinstance(each, Select) and each.is_having), None)


def sessions_of(stream: Stream) -> Sessions | None:
    """Returns the GROUP BY ... SESSION whose sessions are this stream's records, still dated by their starts."""
    outlets = (root.outlet for root in stream.origins if isinstance(root, Inlet))
    return next((outlet for outlet in outlets if isinstance(outlet, Sessions)), None)


def comes_from_flushes(stream: Stream) -> bool:
    """Returns whether any of the stream's records are flushes, even after a UNION or under another key."""
    return any(root.waits_for_flushes for root in stream.origins)


def time_windows(rule: Rule) -> set[tuple[int, int]]:
    """Returns the width and the delay of each time window that the rule's conditions read, or its stream does."""
    reads = [read for stream in recomputed(rule.stream)[1:] for read in stream.reads]
    windows = nodes_in([*reads, rule.condition, rule.until], Window)
    return {(window.width, window.delay) for window in windows if window.empties or window.delay}


def waits_for_quiet(rule: Rule) -> bool:
    """Returns whether time with no record can complete the rule's FOR, or end its episode."""
    stream = rule.stream
    return rule.episodic and bool(
        tumbling_of(stream) or rule.until_hold or (rule.hold and not stream.standing) or time_windows(rule)
    )
