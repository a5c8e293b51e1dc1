"""Sorts a plan's streams into flows, by the sources that each waits for."""

from collections.abc import Callable, Sequence
from graphlib import TopologicalSorter

from tocsin.language import limits
from tocsin.language.errors import Mistake, Place
from tocsin.language.plan import Flow, Rule
from tocsin.language.streams import Stream

PlaceOf = Callable[[Stream], Place]


def check_flows(streams: Sequence[Stream], rules: Sequence[Rule], place_of: PlaceOf) -> tuple[Flow, ...]:
    groups: dict[frozenset[str], list[Stream]] = {}
    for stream in streams:
        # Signals that read only plain files share one time grid, as all streams do in RQL.
        groups.setdefault(frozenset(s.name for s in stream.sources if not s.can_repeat), []).append(stream)
    flows: list[Flow] = []
    for members in groups.values():
        flow = _flow(members, rules)
        for other in [other for other in flows if other.variable_users.keys() & flow.variable_users.keys()]:
            _check_sharing(other, flow, place_of)
            flows.remove(other)
            flow = _flow([s for s in streams if s.name in flow.own | other.own], rules)
        # State goes by the flow's name, and sharing a variable can give a flow the name of another.
        for other in [other for other in flows if other.name == flow.name]:
            flows.remove(other)
            flow = _flow([s for s in streams if s.name in flow.own | other.own], rules)
        _check_rates(flow, streams, place_of)
        flows.append(flow)
    return tuple(flows)


def _flow(members: Sequence[Stream], rules: Sequence[Rule]) -> Flow:
    needed = {stream: stream.inputs for member in members for stream in reversed(member.lineage)}
    ordered = list(TopologicalSorter(needed).static_order())
    own = frozenset(member.name for member in members)
    waited_for = sorted({source.name for member in members for source in member.sources if not source.can_repeat})
    return Flow(
        "+".join(waited_for), {s.name: s for s in ordered}, own, tuple(r for r in rules if r.stream.name in own)
    )


def _check_sharing(first: Flow, second: Flow, place_of: PlaceOf) -> None:
    """Signals of one key can share a variable, since their slots are those of one grid."""
    if not (first.tick and second.tick and first.key_types == second.key_types):
        name = next(name for name in second.variable_users if name in first.variable_users)
        one, other = first.variable_users[name][0], second.variable_users[name][0]
        message = f"?{name} is kept per key, but {one.name} and {other.name} don't share their keys"
        raise Mistake(place_of(other), message, "give each a variable of its own")


def _check_rates(flow: Flow, named: Sequence[Stream], place_of: PlaceOf) -> None:
    if flow.tick is None:
        return
    place = place_of([stream for stream in named if stream.name in flow.own][-1])
    fastest = min(stream.interval for stream in flow.streams.values() if stream.interval)
    if max(source.interval or fastest for source in flow.sources) > fastest * limits.SPEED_RATIO:
        raise Mistake(
            place, f"a signal is at most {limits.SPEED_RATIO:,} times as fast as the slowest source beside it"
        )
    if flow.tick.denominator > limits.GRID**2:
        raise Mistake(place, "the intervals of these signals have no common grid of a usable size")
