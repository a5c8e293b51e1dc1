"""This module lists the parts of a plan's state that a backfill can rebuild from input.

Comparing the parts of two plans tells what an edit makes cold.
"""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from tocsin.language.model.expressions import KEY, Window, nodes_in
from tocsin.language.model.joins import Join
from tocsin.language.model.plan import Plan
from tocsin.language.model.relations import EntryOutlet, Index, Inlet, LiveGroups, Paired, Sessions, TumblingWindows
from tocsin.language.model.rules import Rule
from tocsin.language.model.sequences import EventSequence
from tocsin.language.model.stages import Stage
from tocsin.language.model.streams import Rearranged, Stream

Kind = Literal[
    "window", "entry", "attempts", "partner", "waiting", "periods", "sessions", "member", "members", "for", "episodes"
]


class Part(NamedTuple):
    """A part names one piece of state. It is equal in two plans if what one has built is right for the other."""

    task_name: str
    kind: Kind
    name: str
    """Together with the kind, this names the state columns."""
    meaning: str = ""
    """This is the fingerprint of one of the values in those columns."""


@dataclass(frozen=True)
class Holder:
    """A holder says where in its plan a part is."""

    stage: Stage
    stream: Stream
    window: Window | None = None
    rule: Rule | None = None


def running_stages(plan: Plan) -> list[Stage]:
    """Returns the stages that a worker runs, each with only the streams that it computes."""
    return plan.stages_for(plan.outputs)


def parts_of(plan: Plan) -> dict[Part, Holder]:
    return {part: holder for stage in running_stages(plan) for part, holder in _of_stage(plan, stage)}


def new_parts(old: Plan | None, new: Plan) -> dict[Part, Holder]:
    """Returns the parts of the new plan that the old one has not built, and that can be warmed."""
    built, warmable = parts_of(old) if old else {}, warmable_tasks(new)
    parts = {part: holder for part, holder in parts_of(new).items() if part.task_name in warmable}
    return {part: holder for part, holder in parts.items() if not is_built(part, holder, built)}


def is_built(part: Part, holder: Holder, built: Container[Part]) -> bool:
    """Returns whether the part is among an earlier plan's parts, if only under its rule's former name."""
    if part not in built and holder.rule and holder.rule.renamed_from:
        part = part._replace(name=replace(holder.rule, name=holder.rule.renamed_from).id)
    return part in built


def to_warm(new: Iterable[Part], warm_up: int | None) -> list[Part]:
    """Returns the parts to backfill.

    A warm-up of 0 turns backfill off. If none is given, a rule that has no FOR has no past to look at.
    """
    return [part for part in new if part.kind != "episodes" or warm_up] if warm_up != 0 else []


def windows_of(plan: Plan, name: str) -> list[Part]:
    """Returns the parts for the windows in a stored rule's own text, if those can be warmed."""
    own = {w.fingerprint for rule in plan.rules if rule.name == name for w in nodes_in(rule.expressions, Window)}
    return [part for part in new_parts(None, plan) if part.kind == "window" and part.name in own]


def warmable_tasks(plan: Plan) -> set[str]:
    """Returns the names of the tasks whose state a backfill can rebuild.

    A task that combines signals is left out, and so is all that it feeds. Signals are combined by the numbers of their
    records, which a read that starts elsewhere would get wrong.
    """
    tasks: set[str] = set()
    for stage in plan.stages:
        by_number = stage.tick and (len(stage.roots) > 1 or stage.all_of(Rearranged))
        if not by_number and all(plan.feeder_of(r).task_name in tasks for r in stage.roots if isinstance(r, Inlet)):
            tasks.add(stage.task_name)
    return tasks


def _of_stage(plan: Plan, stage: Stage) -> Iterator[tuple[Part, Holder]]:
    for name, window in stage.windows.items():
        yield Part(stage.task_name, "window", name), Holder(stage, stage.streams[window.stream], window)
    for stream in stage.streams.values():
        for kind, name, meaning in _of_stream(plan, stream):
            yield Part(stage.task_name, kind, name, meaning), Holder(stage, stream)
    for rule in stage.rules:
        if rule.hold or rule.episodic:
            part = Part(stage.task_name, "for" if rule.hold else "episodes", rule.id)
            yield part, Holder(stage, rule.stream, rule=rule)


def _of_stream(plan: Plan, stream: Stream) -> list[tuple[Kind, str, str]]:
    match stream:
        case Index():
            return [("entry", stream.name, meaning) for meaning in _of_record(stream.inputs[0])]
        case EventSequence():
            return [("attempts", stream.name, meaning) for meaning in _of_record(stream)]
        case Paired():
            return [("partner", stream.name, meaning) for meaning in _of_record(stream.inputs[1])]
        case Join():
            kept = [
                f"{n} {value.fingerprint}"
                for n, side in enumerate(stream.sides)
                for value in side
                if value.stream != KEY
            ]
            return [("waiting", stream.name, meaning) for meaning in (stream.meaning, *kept)]
        case TumblingWindows():
            meanings = [stream.records, *(total.fingerprint for total in stream.totals)]
            return [("periods", f"{stream.owner}:{stream.periods.id}", meaning) for meaning in meanings]
        case Sessions():
            meanings = [stream.inputs[0].records, *(total.fingerprint for total in stream.totals)]
            return [("sessions", f"{stream.owner}:{stream.gap}", meaning) for meaning in meanings]
        case EntryOutlet():
            # The groups and the entries that remember being in them have to be warmed together.
            inlet = plan.inlets[stream]
            groups = [g for stage in plan.stages for g in stage.all_of(LiveGroups) if inlet in g.inputs]
            return [("member", inlet.name, meaning) for group in groups for meaning in _of_groups(group)]
        case LiveGroups():
            return [("members", stream.owner, meaning) for meaning in _of_groups(stream)]
    return []


def _of_record(stream: Stream) -> list[str]:
    return [stream.records, *(column.value.fingerprint for column in stream.columns)]


def _of_groups(groups: LiveGroups) -> list[str]:
    """Returns the meanings in live groups' state.

    Each entry's operands are kept, so a new total of a known operand is right at once.
    """
    inlet = groups.inputs[0]
    assert isinstance(inlet, Inlet) and isinstance(inlet.outlet, EntryOutlet)
    chosen = [*inlet.outlet.key_values, *filter(None, [inlet.outlet.where])]
    selection = " ".join([groups.records, *(value.fingerprint for value in chosen)])
    selection += " and expired" if inlet.outlet.keeps_expired else ""
    return [selection, *(total.operands[0].fingerprint for total in groups.totals)]
