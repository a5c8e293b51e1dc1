"""This module finds the stream that a DUMP ... OF names, also where a change of key lies between it and the rule."""

from collections.abc import Sequence
from dataclasses import replace

from tocsin.language.analysis.cold_dependents import upstream
from tocsin.language.check.keys import columns_with_keys
from tocsin.language.errors import Mistake, unknown
from tocsin.language.model.carried import Carried, takes_riders
from tocsin.language.model.expressions import fingerprint
from tocsin.language.model.relations import Index, Inlet, LookedUp, Paired, Union, derived, held_by
from tocsin.language.model.stages import Stage
from tocsin.language.model.streams import Select, Stream
from tocsin.language.syntax import tree


def check_earlier(stream: Stream, name: tree.Name) -> None:
    """Raises Mistake unless a rule on the stream can keep a history of the named one."""
    if earlier(stream, name.text):
        return
    names = [each.name for each in upstream(stream) if each.is_named]
    if name.text not in names:
        raise unknown(name.place, f"{stream.title} is not derived from {name.text}", name.text, names)
    message = f"the records of {name.text} are combined into others before they come to the key of {stream.title}"
    raise Mistake(name.place, message, "name a later stream, or put this action in a rule on an earlier one")


def earlier(stream: Stream, name: str) -> Stream | None:
    """Returns the named stream under this stream's key, or None if its records don't come that far."""
    return _among(stream.lineage, stream.roots, name)


def with_carried(stages: Sequence[Stage]) -> tuple[Stage, ...]:
    """Returns the stages with the `Carried` streams that their rules need, each just after its inlet."""
    wanted: dict[Stage, dict[str, Carried]] = {}
    for stage in stages:
        for stream in (step.dumped for rule in stage.rules for step in rule.steps):
            holder = stage
            while isinstance(stream, Carried):
                wanted.setdefault(holder, {})[stream.name] = stream
                holder = next(other for other in stages if stream.inlet.outlet.name in other.own)
                stream = stream.origin
    return tuple(_with(stage, wanted[stage]) if stage in wanted else stage for stage in stages)


def _with(stage: Stage, carried: dict[str, Carried]) -> Stage:
    streams: dict[str, Stream] = {}
    for name, stream in stage.streams.items():
        streams[name] = stream
        streams |= {own: each for own, each in carried.items() if each.inlet.name == name and own not in stage.streams}
    return replace(stage, streams=streams, own=stage.own | set(carried))


def _among(streams: Sequence[Stream], roots: Sequence[Stream], name: str) -> Stream | None:
    if found := next((stream for stream in streams if stream.name == name), None):
        return found
    for inlet in (root for root in roots if isinstance(root, Inlet) and takes_riders(root)):
        before = _passed_on_by(inlet.outlet.inputs[0])
        if origin := _among(before, before, name):
            return _carried(origin, inlet)
    return None


def _passed_on_by(last: Stream) -> list[Stream]:
    """Returns the stream, and those whose records become its own in the same turn."""
    found = [last]
    for stream in found:
        if isinstance(stream, Select | LookedUp | Paired | Union | Index):
            found += [parent for parent in stream.record_inputs if parent not in found]
    return found


def _carried(origin: Stream, inlet: Inlet) -> Carried:
    name = f'"{origin.title} through {inlet.name[1:]}'
    if origin is inlet.outlet.inputs[0]:
        return Carried(**derived(name, inlet, columns=held_by(name, inlet.columns)), origin=origin, sent=())
    columns = origin.columns if isinstance(origin, Carried) else columns_with_keys(origin)
    arguments = derived(name, inlet, columns=held_by(name, columns), records=fingerprint(name, inlet.records))
    return Carried(**arguments, origin=origin, sent=tuple(column.value for column in columns))
