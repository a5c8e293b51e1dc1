"""Sorts a plan's streams into flows, by the roots that each waits for."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from tocsin.language import limits
from tocsin.language.errors import Mistake, Place
from tocsin.language.model.expressions import fingerprint
from tocsin.language.model.relations import EntryOutlet, Inlet, Paired, Union
from tocsin.language.model.rules import Rule
from tocsin.language.model.stages import Flow
from tocsin.language.model.streams import Stream

PlaceOf = Callable[[Stream], Place]


def check_flows(named: Sequence[Stream], rules: Sequence[Rule], place_of: PlaceOf) -> tuple[Flow, ...]:
    """Each comes after those that feed it."""
    streams = _with_outlets(named)
    groups: dict[frozenset[str], list[Stream]] = {}
    for stream in streams:
        # Signals that read only plain files share one time grid, as all streams do in RQL.
        groups.setdefault(frozenset(s.name for s in stream.roots if not s.can_repeat), []).append(stream)
    flows: list[Flow] = []
    for members in groups.values():
        flow = _flow(members, rules, streams)
        for other in [other for other in flows if other.variable_users.keys() & flow.variable_users.keys()]:
            mistake = _sharing_mistake(other, flow, place_of)
            if bool(other.tick) != bool(flow.tick) or not _have_one_key(other, flow):
                raise mistake
            flows.remove(other)
            flow = _flow([s for s in streams if s.name in flow.own | other.own], rules, streams)
            try:
                _in_order([*flows, flow])
            except CycleError:
                raise mistake from None
        # State goes by the flow's name, and sharing a variable can give a flow the name of another.
        for other in [other for other in flows if other.name == flow.name]:
            flows.remove(other)
            flow = _flow([s for s in streams if s.name in flow.own | other.own], rules, streams)
        _check_rates(flow, streams, place_of)
        flows.append(flow)
    try:
        return _named_by_place(_in_order(flows))
    except CycleError as error:
        user = next(users[0] for flow in error.args[1] for users in flow.variable_users.values())
        message = f"{user.name} shares a variable with a stream that it feeds through another key"
        raise Mistake(place_of(user), message, "give each a variable of its own") from None


def _with_outlets(named: Sequence[Stream]) -> list[Stream]:
    found: dict[Stream, None] = {}
    for stream in named:
        waiting = [stream]
        for each in waiting:
            waiting += [r.outlet for r in each.roots if isinstance(r, Inlet) and r.outlet not in found]
        found |= dict.fromkeys(reversed(waiting))
    return list(found)


def _flow(members: Sequence[Stream], rules: Sequence[Rule], streams: Sequence[Stream]) -> Flow:
    needed = {stream: stream.inputs for member in members for stream in reversed(member.lineage)}
    ordered = list(TopologicalSorter(needed).static_order())
    own = frozenset(member.name for member in members)
    united = [root for stream in reversed(ordered) if isinstance(stream, Union | Paired) for root in _by_rank(stream)]
    declared = [root for stream in streams for root in stream.roots if root in needed]
    roots = tuple(dict.fromkeys([*united, *declared]))
    is_signal = any(stream.interval for stream in ordered)
    return Flow(
        "+".join(sorted(root.name for root in roots if not root.can_repeat)),
        {stream.name: stream for stream in ordered},
        own,
        tuple(rule for rule in rules if rule.stream.name in own),
        roots,
        shuffled=not is_signal and (len(roots) > 1 or (isinstance(roots[0], Inlet) and not roots[0].local)),
    )


def _by_rank(join: Stream) -> list[Stream]:
    """This order breaks ties in time. A UNION's go to its left side, and `a + b` sees the b of the same time."""
    found: dict[Stream, None] = {}
    waiting = [join]
    while waiting:
        if (stream := waiting.pop()) not in found:
            found[stream] = None
            waiting += stream.inputs if isinstance(stream, Paired) else reversed(stream.inputs)
    return [stream for stream in found if not stream.inputs]


def _feeders(flow: Flow, flows: Sequence[Flow]) -> list[Flow]:
    outlets = {root.outlet.name for root in flow.roots if isinstance(root, Inlet)}
    return [other for other in flows if other.own & outlets]


def _in_order(flows: Sequence[Flow]) -> list[Flow]:
    return list(TopologicalSorter({flow: _feeders(flow, flows) for flow in flows}).static_order())


def _named_by_place(flows: Sequence[Flow]) -> tuple[Flow, ...]:
    """State goes by its flow's name, so that has to change whenever an edit moves keys to other partitions."""
    named: list[Flow] = []
    for flow in flows:
        feeders = [] if flow.shuffled else _feeders(flow, named)
        name = f"{feeders[0].name}>{flow.name}" if feeders else f"~{flow.name}" if flow.shuffled else flow.name
        # A group's members are only right for as long as their index keeps its entries.
        if any(isinstance(root, Inlet) and isinstance(root.outlet, EntryOutlet) for root in flow.roots):
            name += "<" + fingerprint(*(feeder.space for feeder in _feeders(flow, named)))
        named.append(replace(flow, name=name.replace('"', "")))
    return tuple(named)


def _have_one_key(first: Flow, second: Flow) -> bool:
    names = [max((list(root.keys) for root in flow.roots), key=len) for flow in (first, second)]
    joined = set(first.roots) & set(second.roots)
    return first.key_types == second.key_types and bool(first.tick or joined or names[0] == names[1])


def _sharing_mistake(first: Flow, second: Flow, place_of: PlaceOf) -> Mistake:
    name = next(name for name in second.variable_users if name in first.variable_users)
    one, other = first.variable_users[name][0], second.variable_users[name][0]
    message = f"?{name} is kept per key, but {one.title} and {other.title} don't share their keys"
    return Mistake(place_of(other), message, "give each a variable of its own")


def _check_rates(flow: Flow, named: Sequence[Stream], place_of: PlaceOf) -> None:
    if flow.tick is None:
        return
    place = place_of([stream for stream in named if stream.name in flow.own and stream.is_named][-1])
    fastest = min(stream.interval for stream in flow.streams.values() if stream.interval)
    if max(source.interval or fastest for source in flow.sources) > fastest * limits.SPEED_RATIO:
        raise Mistake(
            place, f"a signal is at most {limits.SPEED_RATIO:,} times as fast as the slowest source beside it"
        )
    if flow.tick.denominator > limits.GRID**2:
        raise Mistake(place, "the intervals of these signals have no common grid of a usable size")
