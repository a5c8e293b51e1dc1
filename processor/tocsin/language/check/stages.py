"""This module sorts a plan's streams into stages, by the roots that each stream waits for."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from tocsin.language import limits
from tocsin.language.errors import Mistake, Place
from tocsin.language.model.expressions import fingerprint
from tocsin.language.model.joins import Join
from tocsin.language.model.relations import EntryOutlet, Inlet, Paired, Union
from tocsin.language.model.rules import Rule
from tocsin.language.model.stages import Stage
from tocsin.language.model.streams import Stream, roots_of

PlaceOf = Callable[[Stream], Place]
_MERGES = Union | Paired | Join


def check_stages(named: Sequence[Stream], rules: Sequence[Rule], place_of: PlaceOf) -> tuple[Stage, ...]:
    """Returns the stages, each after those that feed it. Stages that share a variable are merged into one."""
    streams = _with_outlets(named)
    groups: dict[frozenset[str], list[Stream]] = {}
    for stream in streams:
        # Signals that read only plain files share one time grid, as all streams do in RQL.
        groups.setdefault(frozenset(s.name for s in stream.roots if not s.can_repeat), []).append(stream)
    stages: list[Stage] = []
    for members in groups.values():
        stage = _stage(members, rules, streams)
        for other in [other for other in stages if other.variable_users.keys() & stage.variable_users.keys()]:
            mistake = _sharing_mistake(other, stage, place_of)
            if bool(other.tick) != bool(stage.tick) or not _have_one_key(other, stage):
                raise mistake
            stages.remove(other)
            stage = _stage([s for s in streams if s.name in stage.own | other.own], rules, streams)
            try:
                _in_order([*stages, stage])
            except CycleError:
                raise mistake from None
        # State is stored under the stage's name, and sharing a variable can give a stage the name of another.
        for other in [other for other in stages if other.name == stage.name]:
            stages.remove(other)
            stage = _stage([s for s in streams if s.name in stage.own | other.own], rules, streams)
        _check_rates(stage, streams, place_of)
        stages.append(stage)
    try:
        return _named_by_place(_in_order(stages))
    except CycleError as error:
        user = next(users[0] for stage in error.args[1] for users in stage.variable_users.values())
        message = f"{user.name} shares a variable with a stream that it feeds through another key"
        raise Mistake(place_of(user), message, "give each a variable of its own") from None


def _with_outlets(named: Sequence[Stream]) -> list[Stream]:
    """Returns the named streams, each preceded by the outlets that feed it and are not yet listed."""
    found: dict[Stream, None] = {}
    for stream in named:
        waiting = [stream]
        for each in waiting:
            waiting += [r.outlet for r in each.roots if isinstance(r, Inlet) and r.outlet not in found]
        found |= dict.fromkeys(reversed(waiting))
    return list(found)


def _stage(members: Sequence[Stream], rules: Sequence[Rule], streams: Sequence[Stream]) -> Stage:
    needed = {stream: stream.inputs for member in members for stream in reversed(member.lineage)}
    ordered = list(TopologicalSorter(needed).static_order())
    own = frozenset(member.name for member in members)
    united = [root for stream in reversed(ordered) if isinstance(stream, _MERGES) for root in _by_rank(stream)]
    declared = [root for stream in streams for root in stream.roots if root in needed]
    roots = tuple(dict.fromkeys([*united, *declared]))
    is_signal = any(stream.interval for stream in ordered)
    return Stage(
        "+".join(sorted(root.name for root in roots if not root.can_repeat)),
        {stream.name: stream for stream in ordered},
        own,
        tuple(rule for rule in rules if rule.stream.name in own),
        roots,
        shuffled=not is_signal and (len(roots) > 1 or (isinstance(roots[0], Inlet) and not roots[0].local)),
    )


def _by_rank(join: Stream) -> list[Stream]:
    """Returns the roots of a join, in the order that breaks ties in time.

    A UNION's ties go to its left side, and `a + b` sees the b of the same time.
    """
    return roots_of(join, lambda stream: stream.inputs[::-1] if isinstance(stream, Paired) else stream.inputs)


def _feeders(stage: Stage, stages: Sequence[Stage]) -> list[Stage]:
    outlets = {root.outlet.name for root in stage.roots if isinstance(root, Inlet)}
    return [other for other in stages if other.own & outlets]


def _in_order(stages: Sequence[Stage]) -> list[Stage]:
    return list(TopologicalSorter({stage: _feeders(stage, stages) for stage in stages}).static_order())


def _named_by_place(stages: Sequence[Stage]) -> tuple[Stage, ...]:
    """Returns the stages under their final names.

    State is stored under its stage's name, so that has to change whenever an edit moves keys to other partitions.
    """
    named: list[Stage] = []
    for stage in stages:
        name, feeders = stage.name, _feeders(stage, named)
        if stage.shuffled:
            name = f"~{name}"
        elif feeders:
            name = f"{feeders[0].name}>{name}"
        # A group's members are only right for as long as their index keeps its entries.
        if any(isinstance(root, Inlet) and isinstance(root.outlet, EntryOutlet) for root in stage.roots):
            name += "<" + fingerprint(*(feeder.task_name for feeder in feeders))
        named.append(replace(stage, name=name.replace('"', "")))
    return tuple(named)


def _have_one_key(first: Stage, second: Stage) -> bool:
    names = [max((list(root.keys) for root in stage.roots), key=len) for stage in (first, second)]
    joined = set(first.roots) & set(second.roots)
    return first.key_types == second.key_types and bool(first.tick or joined or names[0] == names[1])


def _sharing_mistake(first: Stage, second: Stage, place_of: PlaceOf) -> Mistake:
    name = next(name for name in second.variable_users if name in first.variable_users)
    one, other = first.variable_users[name][0], second.variable_users[name][0]
    message = f"?{name} is kept per key, but {one.title} and {other.title} don't share their keys"
    return Mistake(place_of(other), message, "give each a variable of its own")


def _check_rates(stage: Stage, named: Sequence[Stream], place_of: PlaceOf) -> None:
    if stage.tick is None:
        return
    place = place_of([stream for stream in named if stream.name in stage.own and stream.is_named][-1])
    fastest = min(stream.interval for stream in stage.streams.values() if stream.interval)
    if max(source.interval or fastest for source in stage.sources) > fastest * limits.SPEED_RATIO:
        message = f"a signal is at most {limits.SPEED_RATIO:,} times as fast as the slowest source beside it"
        raise Mistake(place, message)
    if stage.tick.denominator > limits.GRID**2:
        raise Mistake(place, "the intervals of these signals have no common grid of a usable size")
