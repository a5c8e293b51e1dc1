"""The rules and output topics that depend on cold state, and so are suspended until it is warm."""

from collections.abc import Collection, Iterable, Iterator

from tocsin.language.analysis.state_parts import Part, parts_of, running_stages, warmable_tasks
from tocsin.language.model.expressions import Expression, FieldValue, VariableValue, Window
from tocsin.language.model.plan import Plan
from tocsin.language.model.relations import Inlet
from tocsin.language.model.rules import Rule
from tocsin.language.model.stages import Stage, output_id
from tocsin.language.model.streams import Select, Stream


def dependents(plan: Plan, cold: Collection[Part], suspended: Collection[str] = ()) -> set[str]:
    """The ids of those that read the cold parts, or that share a variable with such a one or one that is suspended.

    A variable is only right if all who use it see the records in the same order, so they wait together.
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
    """The flow's rules and output topics, each with its id and its stream."""
    yield from ((rule.id, rule.stream, rule) for rule in stage.rules)
    yield from ((output_id(name), plan.streams[name], None) for name in plan.outputs if name in stage.own)


def variables_of(plan: Plan, ids: Collection[str]) -> set[str]:
    """Those that these rules and output topics use, or that go into their streams."""
    names: set[str] = set()
    for id, stream, rule in (reader for stage in plan.stages if plan.variables for reader in readers(plan, stage)):
        if id in ids:
            reads = [*(read for each in upstream(stream) for read in each.reads), *(rule.expressions if rule else ())]
            names |= {node.name for read in reads for node in read.walk() if isinstance(node, VariableValue)}
            names |= {name for step in (rule.steps if rule else ()) for name in step.variables}
    return names


def upstream(stream: Stream) -> list[Stream]:
    """The stream and all that it is derived from, under whatever key."""
    found = dict.fromkeys(stream.lineage)
    waiting = list(found)
    for each in waiting:
        if isinstance(each, Inlet):
            waiting += [parent for parent in each.outlet.lineage if parent not in found]
            found |= dict.fromkeys(each.outlet.lineage)
    return waiting


class _Coldness:
    """Follows cold state down the streams. In a SELECT it goes field by field, so that other rules on it go on."""

    def __init__(self, plan: Plan, cold: Collection[Part], variables: Collection[str]) -> None:
        self._plan, self._variables = plan, variables
        holders = [(part, holder) for part, holder in parts_of(plan).items() if part in cold]
        self._windows = {(part.task_name, part.name) for part, holder in holders if holder.window}
        self._rules = {holder.rule for _, holder in holders if holder.rule}
        self._streams = {
            (p.task_name, holder.stream.name) for p, holder in holders if not (holder.window or holder.rule)
        }
        """Those whose very records are in doubt."""
        self._fields: set[tuple[str, str, int]] = set()
        for stage in running_stages(plan):
            for stream in stage.streams.values():
                self._follow(stage.task_name, stream)

    def of_readers(self, stage: Stage) -> Iterator[tuple[str, bool]]:
        for id, stream, rule in readers(self._plan, stage):
            reads = rule.expressions if rule else [column.value for column in stream.columns]
            sets = any(name in self._variables for step in (rule.steps if rule else ()) for name in step.variables)
            yield (
                id,
                (stage.task_name, stream.name) in self._streams
                or self._any(stage.task_name, reads)
                or rule in self._rules
                or sets,
            )

    def _follow(self, task_name: str, stream: Stream) -> None:
        parents = [(task_name, parent.name) for parent in stream.inputs]
        if isinstance(stream, Inlet):
            parents = [(self._plan.feeder_of(stream).task_name, stream.outlet.name)]
        deciding = stream.reads
        if isinstance(stream, Select):
            deciding = [stream.where] if stream.where else []
            self._fields |= {
                (task_name, stream.name, n) for n, e in enumerate(stream.expressions) if self._any(task_name, [e])
            }
        if not self._streams.isdisjoint(parents) or self._any(task_name, deciding):
            self._streams.add((task_name, stream.name))

    def _any(self, task_name: str, expressions: Iterable[Expression]) -> bool:
        return any(
            (isinstance(node, Window) and (task_name, node.fingerprint) in self._windows)
            or (isinstance(node, VariableValue) and node.name in self._variables)
            or (isinstance(node, FieldValue) and (task_name, node.stream, node.position) in self._fields)
            for expression in expressions
            for node in expression.walk()
        )
