"""What it takes to judge a rule again when no record has come."""

from tocsin.language.model.expressions import Window
from tocsin.language.model.relations import Inlet, LookedUp, Paired, TumblingWindows
from tocsin.language.model.rules import Rule
from tocsin.language.model.streams import Select, Stream


def recomputed(stream: Stream) -> list[Stream]:
    """The stream whose record is kept, and then each that is computed from it on the way to this one."""
    chain = [stream]
    while isinstance(chain[-1], Select | LookedUp | Paired):
        chain.append(chain[-1].inputs[0])
    return chain[::-1]


def tumbling_of(stream: Stream) -> TumblingWindows | None:
    """The GROUP BY ... EVERY whose flushes are this stream's records, under the same key."""
    first = recomputed(stream)[0]
    return first.outlet if isinstance(first, Inlet) and isinstance(first.outlet, TumblingWindows) else None


def comes_from_flushes(stream: Stream) -> bool:
    """Whether any of its records are flushes, even after a UNION or under another key."""
    return any(root.holdback for root in stream.origins)


def time_windows(rule: Rule) -> list[int]:
    """The widths of the time windows that its conditions read, directly or through its stream."""
    reads = [read for stream in recomputed(rule.stream)[1:] for read in stream.reads]
    nodes = (node for read in (*reads, rule.condition, rule.until) if read for node in read.walk())
    return sorted({node.width for node in nodes if isinstance(node, Window) and node.timed})


def waits_for_quiet(rule: Rule) -> bool:
    """Whether time with no record can complete the rule's FOR, or end its episode."""
    stream = rule.stream
    return rule.episodic and bool(
        tumbling_of(stream) or rule.until_hold or (rule.hold and not stream.standing) or time_windows(rule)
    )
