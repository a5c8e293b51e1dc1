"""A side engine is one partition of a backfill. It runs beside the app's own engine, on the cold part of the plan."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from tocsin.engine.backfill.cuts import cut_of, origins_of, tasks_of
from tocsin.engine.backfill.graft import Graft, WarmTask, manners_of, warm_keys
from tocsin.engine.backfill.suspensions import Suspension
from tocsin.engine.backfill.verdicts import VerdictRecorder
from tocsin.engine.backfill.waking import Seeds, SuspendedRule, load_seeds, open_episodes, stand_ins
from tocsin.engine.engine import Engine
from tocsin.engine.rules.firing import life_of
from tocsin.engine.state.blocks import SavedKeyStates
from tocsin.engine.state.loading import saved_key_states
from tocsin.engine.state.records import tasks_in
from tocsin.engine.tables.coefficients import Table
from tocsin.engine.tables.history import TableHistory
from tocsin.engine.tables.lookup_table import LookupTable
from tocsin.engine.task import Task
from tocsin.language.analysis.cold_dependents import readers, variables_of
from tocsin.language.analysis.lookback import Lookback
from tocsin.language.analysis.state_parts import parts_of
from tocsin.language.model.plan import Plan
from tocsin.language.model.relations import Inlet
from tocsin.language.model.sources import sources_of
from tocsin.language.model.stages import Stage, output_id


class SidePlan:
    """The stages of a plan that are cold, and those that feed them. Rules that the app still judges are suspended."""

    def __init__(self, plan: Plan, suspensions: Sequence[Suspension]) -> None:
        """`plan` has the app's stored rules, and `suspensions` are those of all partitions."""
        holders = parts_of(plan)
        self.whole, self.causes = plan, sorted({each.cause for each in suspensions})
        self.cold = {part for each in suspensions for part in each.parts if part in holders}
        everyone = {id: stage.task_name for stage in plan.stages for id, _, _ in readers(plan, stage)}
        self.waiting = {id for each in suspensions for id in each.waiting if id in everyone}
        wanted = {part.task_name for part in self.cold} | {everyone[id] for id in self.waiting}
        inlets = {plan.inlets.get(holders[part].stream) for part in self.cold}  # Windows flush into a stage.
        wanted |= {stage.task_name for stage in plan.stages if not inlets.isdisjoint(stage.roots)}
        self.plan = replace(plan, stages=_with_feeders(plan, wanted))
        roots = [root for stage in self.plan.stages for root in stage.roots]
        self.sources = list(dict.fromkeys(source for root in roots for source in sources_of(root)))
        unread = {source.name for source in plan.sources if source not in self.sources}
        self.origins = [origin for origin in origins_of(self.plan) if origin not in unread]
        self.variables = [plan.variables[name].column_name for name in variables_of(plan, self.waiting)]
        self.others = frozenset(everyone.keys() - self.waiting)
        lookback = Lookback(plan, lambda _: 1)
        waiting = [rule for rule in plan.rules if rule.id in self.waiting]
        self.stand_ins = {rule: stand_ins(rule, lookback.of_rule(rule) > 0) for rule in waiting}
        self.with_awake = cache(self._with_awake)
        self.seed_marks = [*map(life_of, self.stand_ins), *self.variables]
        """The name of each state column that the backfill needs from the app has one of these in it."""

    def seeds_in(self, records: Mapping[bytes, bytes]) -> dict[str, Seeds]:
        """Takes some of a partition's state records, and returns what the backfill needs of them for each task."""
        is_wanted = cache(lambda name: any(part in name for part in self.seed_marks))
        tasks = tasks_in(records)
        return {name: saved_key_states(saved, SavedKeyStates(is_wanted)) for name, saved in tasks.items()}

    def _with_awake(self, awake: frozenset[str]) -> Plan:
        asleep = {rule: pair for rule, pair in self.stand_ins.items() if rule.id not in awake}
        stages = []
        for stage in self.plan.stages:
            stages.append(replace(stage, rules=tuple(r for rule in stage.rules for r in asleep.get(rule, [rule]))))
        return replace(self.plan, stages=tuple(stages))


class SideEngine:
    def __init__(
        self,
        plan: SidePlan,
        partition: int,
        partitions: int,
        seeds: Mapping[str, Seeds],
        tables: Mapping[str, Table],
        lookups: Mapping[str, LookupTable],
        history: TableHistory | None,
    ) -> None:
        """`seeds` has each task's saved state columns of the rules that wait, and of their variables."""
        self._plan, self._seeds = plan, seeds
        self._awake = frozenset[str]()
        self._suspended = {rule: SuspendedRule() for rule in plan.stand_ins}
        self._recorders: dict[str, VerdictRecorder] = {}
        self._records: dict[str, list[tuple[Any, dict[str, Any]]]] = {}
        first = plan.with_awake(self._awake)
        self.engine = Engine(first, partition, first.outputs, tables, lookups, partitions, plan.others, history)
        for task in self.engine.tasks:
            load_seeds(task, seeds.get(task.name, {}), plan.variables)
            self._watch(task)

    def wake(self, origin: str, epoch: int, ids: Collection[str]) -> None:
        """Takes the origin through a barrier. From there on, those of its rules and output topics count."""
        self.take_outputs()
        engine, plan = self.engine, self._plan
        own = {id for task in tasks_of(engine, origin) for id, _, _ in readers(plan.whole, self._whole(task))}
        woken, variables = own & plan.waiting & set(ids) - self._awake, variables_of(plan.whole, self._awake)
        self._awake |= woken
        engine.take_rules(origin, epoch, plan.with_awake(self._awake))
        names = [plan.whole.variables[name].column_name for name in variables_of(plan.whole, woken) - variables]
        for task in tasks_of(engine, origin):
            seeds = self._seeds.get(task.name, {})
            load_seeds(task, seeds, names)  # Again, since history may have forgotten some keys.
            states = [state for rule, state in task.state.rules.items() if rule.id in woken]
            openings = [self._suspended.pop(state.rule).wake(task, state, seeds) for state in states]
            self._watch(task)
            for state, records in zip(states, openings, strict=True):
                open_episodes(task, state, records)
            if states:
                task.state.resume()
                if task.state.early_windows:
                    task.state.early_windows.show_again(task.present)

    def take_outputs(self) -> None:
        """Empties the engine's outputs, and keeps only the records of output topics that are awake."""
        for name, rows in self.engine.outputs.take().records.items():
            if output_id(name) in self._awake:
                fields = [field.name for field in self.engine.plan.streams[name].fields]
                records = self._records.setdefault(name, [])
                records += [(key, dict(zip(fields, row, strict=True))) for key, row in rows]

    def graft(self) -> Graft:
        """Returns all that the running engine needs from this one. Call it when both stand at the same cut."""
        self.take_outputs()
        tasks = {}
        for task in self.engine.tasks:
            awake = [state for rule, state in task.state.rules.items() if rule.id in self._awake]
            manners, verdicts = manners_of(task, self._plan.cold, awake), self._recorders[task.name].counted_back()
            tasks[task.name] = WarmTask(manners, warm_keys(task, manners), verdicts)
        return Graft({origin: cut_of(self.engine, origin) for origin in self._plan.origins}, tasks, self._records)

    def _whole(self, task: Task) -> Stage:
        return next(stage for stage in self._plan.whole.stages if stage.task_name == task.name)

    def _watch(self, task: Task) -> None:
        recorder = self._recorders.setdefault(task.name, VerdictRecorder(task))
        recorder.task, states = task, task.state.rules
        for rule, (_, witness) in self._plan.stand_ins.items():
            if rule in states:
                states[rule].recorder = recorder
            elif witness in states:
                self._suspended[rule].watch(task, states[witness])


def _with_feeders(plan: Plan, task_names: Collection[str]) -> tuple[Stage, ...]:
    """Returns those tasks' stages and all that feed them, without the outlets that lead to any other."""
    kept: list[Stage] = []
    for stage in reversed(plan.stages):
        outlets = {root.outlet.name for later in kept for root in later.roots if isinstance(root, Inlet)}
        if stage.task_name in task_names or stage.own & outlets:
            unused = {stream.name for stream in stage.streams.values() if stream in plan.inlets} - outlets
            kept.append(replace(stage, streams={name: s for name, s in stage.streams.items() if name not in unused}))
    return tuple(reversed(kept))
