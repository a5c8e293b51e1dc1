"""This module finds the rules and output topics that read cold state, and so are suspended until it is warm."""

from collections.abc import Collection, Iterable, Iterator

from tocsin.language.analysis.state_parts import Part, parts_of, running_stages, warmable_tasks
from tocsin.language.model.expressions import Expression, FieldValue, VariableValue, Window, nodes_in
from tocsin.language.model.plan import Plan
from tocsin.language.model.relations import Inlet
from tocsin.language.model.rules import Rule
from tocsin.language.model.stages import Stage, output_id
from tocsin.language.model.streams import Select, Stream


def dependents(plan: Plan, cold: Collection[Part], suspended: Collection[str] = ()) -> set[str]:
    """Returns the ids of the rules and output topics that read the cold parts.

    It includes those that share a variable with one of them, or with one that is `suspended`. A variable is only right
    if all its users see the records in the same order, so they wait together.
    """
    warmable, variables = warmable_tasks(plan), set[str]()
    stages = [stage for stage in running_stages(plan) if stage.task_name in warmable]
    while True:
        coldness = _Coldness(plan, cold, variables)
        found = {id for stage in stages for id, is_cold in coldness.of_readers(stage) if is_cold}
        if (used := variables_of(plan, found | set(suspended))) <= variables:
            return found
        variables |= used


def readers(plan: Plan, stage: Stage) -> Iterator[tuple[str, Stream, Rule | None]]:
    """Yields the id and the stream of each rule and output topic of a stage, and the rule if it is one."""
    yield from ((rule.id, rule.stream, rule) for rule in stage.rules)
    yield from ((output_id(name), plan.streams[name], None) for name in plan.outputs if name in stage.own)


def variables_of(plan: Plan, ids: Collection[str]) -> set[str]:
    """Returns the variables that these rules and output topics use, or that go into their streams."""
    names: set[str] = set()
    if not plan.variables:
        return names
    for id, stream, rule in (reader for stage in plan.stages for reader in readers(plan, stage)):
        if id in ids:
            reads = [read for each in upstream(stream) for read in each.reads] + (rule.expressions if rule else [])
            names.update(node.name for node in nodes_in(reads, VariableValue))
            names.update(rule.written_variables if rule else ())
    return names


def upstream(stream: Stream) -> list[Stream]:
    """Returns the stream and all that it is derived from, under whatever key."""
    found = dict.fromkeys(stream.lineage)
    waiting = list(found)
    for each in waiting:
        if isinstance(each, Inlet):
            waiting += [parent for parent in each.outlet.lineage if parent not in found]
            found |= dict.fromkeys(each.outlet.lineage)
    return waiting


class _Coldness:
    """This class follows cold state down the streams.

    In a SELECT it goes field by field, so that rules on the other fields keep running.
    """

    def __init__(self, plan: Plan, cold: Collection[Part], variables: Collection[str]) -> None:
        self._plan, self._variables = plan, variables
        holders = [(part, holder) for part, holder in parts_of(plan).items() if part in cold]
        self._windows = {(part.task_name, part.name) for part, holder in holders if holder.window}
        self._rules = {holder.rule for _, holder in holders if holder.rule}
        self._streams = {(part.task_name, h.stream.name) for part, h in holders if not (h.window or h.rule)}
        """In these streams, cold state decides which records there are, and not just the values of some fields."""
        self._fields: set[tuple[str, str, int]] = set()
        for stage in running_stages(plan):
            for stream in stage.streams.values():
                self._follow(stage.task_name, stream)

    def of_readers(self, stage: Stage) -> Iterator[tuple[str, bool]]:
        """Yields the id of each rule and output topic of the stage, and whether it depends on cold state."""
        for id, stream, rule in readers(self._plan, stage):
            reads = rule.expressions if rule else [column.value for column in stream.columns]
            reads_cold = (stage.task_name, stream.name) in self._streams or self._any_cold(stage.task_name, reads)
            sets_cold = rule is not None and any(name in self._variables for name in rule.written_variables)
            yield id, reads_cold or sets_cold or rule in self._rules

    def _follow(self, task_name: str, stream: Stream) -> None:
        parents = [(task_name, parent.name) for parent in stream.inputs]
        if isinstance(stream, Inlet):
            parents = [(self._plan.feeder_of(stream).task_name, stream.outlet.name)]
        deciding = stream.reads
        if isinstance(stream, Select):
            deciding = [stream.where] if stream.where else []
            cold = [n for n, expression in enumerate(stream.expressions) if self._any_cold(task_name, [expression])]
            self._fields.update((task_name, stream.name, n) for n in cold)
        if not self._streams.isdisjoint(parents) or self._any_cold(task_name, deciding):
            self._streams.add((task_name, stream.name))

    def _any_cold(self, task_name: str, expressions: Iterable[Expression]) -> bool:
        return any(
            (isinstance(node, Window) and (task_name, node.fingerprint) in self._windows)
            or (isinstance(node, VariableValue) and node.name in self._variables)
            or (isinstance(node, FieldValue) and (task_name, node.stream, node.position) in self._fields)
            for node in nodes_in(expressions, Expression)
        )
