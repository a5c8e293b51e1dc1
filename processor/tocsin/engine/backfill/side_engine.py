"""One partition of a backfill: an engine that runs beside the app's own, on the cold part of its plan."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from tocsin.engine.backfill.cuts import cut_of, origins_of, spaces_of
from tocsin.engine.backfill.graft import Graft, WarmSpace, manners_of, warm_keys
from tocsin.engine.backfill.suspensions import Suspension
from tocsin.engine.backfill.verdicts import Scribe
from tocsin.engine.backfill.waking import Seeds, Sleeper, open_episodes, plant, understudies
from tocsin.engine.engine import Engine
from tocsin.engine.rules.firing import life_of
from tocsin.engine.state.blocks import SavedCells
from tocsin.engine.state.loading import saved_cells
from tocsin.engine.state.records import spaces_in
from tocsin.engine.tables.coefficients import Table
from tocsin.engine.tables.history import TableHistory
from tocsin.engine.tables.lookup_table import LookupTable
from tocsin.engine.task import KeySpace
from tocsin.language.analysis.cold_dependents import readers, variables_of
from tocsin.language.analysis.lookback import Lookback
from tocsin.language.analysis.state_parts import parts_of
from tocsin.language.model.plan import Plan
from tocsin.language.model.relations import Inlet, Outlet, Periods
from tocsin.language.model.stages import Flow, output_id


class SidePlan:
    """The flows of a plan that are cold, and those that feed them. Rules that the app still judges are suspended."""

    def __init__(self, plan: Plan, suspensions: Sequence[Suspension]) -> None:
        """`plan` has the app's stored rules, and `suspensions` are those of all partitions."""
        holders = parts_of(plan)
        self.whole, self.causes = plan, sorted({each.cause for each in suspensions})
        self.cold = {part for each in suspensions for part in each.parts if part in holders}
        everyone = {id: flow.space for flow in plan.flows for id, _, _ in readers(plan, flow)}
        self.waiting = {id for each in suspensions for id in each.waiting if id in everyone}
        wanted = {part.space for part in self.cold} | {everyone[id] for id in self.waiting}
        inlets = {plan.inlets.get(holders[part].stream) for part in self.cold}  # Periods need a flow to flush into.
        wanted |= {flow.space for flow in plan.flows if not inlets.isdisjoint(flow.roots)}
        self.plan = replace(plan, flows=_with_feeders(plan, wanted))
        self.sources = list(dict.fromkeys(s for flow in self.plan.flows for root in flow.roots for s in root.sources))
        self.origins = [
            origin
            for origin in origins_of(self.plan)
            if origin not in plan.streams or plan.streams[origin] in self.sources
        ]
        self.variables = [plan.variables[name].cell_name for name in variables_of(plan, self.waiting)]
        self.others = frozenset(everyone.keys() - self.waiting)
        lookback = Lookback(plan, lambda _: 1)
        self.understudies = {
            rule: understudies(rule, lookback.of_rule(rule) > 0) for rule in plan.rules if rule.id in self.waiting
        }
        self.with_awake = cache(self._with_awake)
        self.seed_marks = [*map(life_of, self.understudies), *self.variables]
        """The name of each cell that it needs of the app's state has one of these in it."""

    def seeds_in(self, records: Mapping[bytes, bytes]) -> dict[str, Seeds]:
        """Takes some of a partition's state records. Gives those cells, for each space."""
        is_wanted = cache(lambda name: any(mark in name for mark in self.seed_marks))
        spaces = spaces_in(records)
        return {space: saved_cells(saved, SavedCells(is_wanted)) for space, saved in spaces.items()}

    def _with_awake(self, awake: frozenset[str]) -> Plan:
        asleep = {rule: pair for rule, pair in self.understudies.items() if rule.id not in awake}
        flows = [
            replace(f, rules=tuple(r for rule in f.rules for r in asleep.get(rule, [rule]))) for f in self.plan.flows
        ]
        return replace(self.plan, flows=tuple(flows))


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
        """`seeds` has each space's saved cells of the rules that wait, and of their variables."""
        self._plan, self._seeds = plan, seeds
        self._awake = frozenset[str]()
        self._sleepers = {rule: Sleeper() for rule in plan.understudies}
        self._scribes: dict[str, Scribe] = {}
        self._records: dict[str, list[tuple[Any, dict[str, Any]]]] = {}
        first = plan.with_awake(self._awake)
        self.engine = Engine(first, partition, first.outputs, tables, lookups, partitions, plan.others, history)
        for space in self.engine.spaces:
            plant(space, seeds.get(space.name, {}), plan.variables)
            self._watch(space)

    def wake(self, origin: str, epoch: int, ids: Collection[str]) -> None:
        """Takes the origin through a barrier. From there on, those of its rules and output topics count."""
        self.take_outputs()
        engine, plan = self.engine, self._plan
        own = {id for space in spaces_of(engine, origin) for id, _, _ in readers(plan.whole, self._whole(space))}
        woken, variables = own & plan.waiting & set(ids) - self._awake, variables_of(plan.whole, self._awake)
        self._awake |= woken
        engine.take_rules(origin, epoch, plan.with_awake(self._awake))
        cells = [plan.whole.variables[name].cell_name for name in variables_of(plan.whole, woken) - variables]
        for space in spaces_of(engine, origin):
            seeds = self._seeds.get(space.name, {})
            plant(space, seeds, cells)  # Again, since history may have forgotten some keys.
            states = [state for rule, state in space.state.rules.items() if rule.id in woken]
            openings = [self._sleepers.pop(state.rule).wake(space, state, seeds) for state in states]
            self._watch(space)
            for state, records in zip(states, openings, strict=True):
                open_episodes(space, state, records)
            if states:
                space.state.resume()
                if space.state.early_periods:
                    space.state.early_periods.show_again(space.present)

    def take_outputs(self) -> None:
        """Of all that the engine gives, only the records of output topics that are awake are kept."""
        for name, rows in self.engine.outputs.take().records.items():
            if output_id(name) in self._awake:
                fields = [field.name for field in self.engine.plan.streams[name].fields]
                self._records.setdefault(name, []).extend(
                    (key, dict(zip(fields, row, strict=True))) for key, row in rows
                )

    def graft(self) -> Graft:
        self.take_outputs()
        spaces = {}
        for space in self.engine.spaces:
            awake = [state for rule, state in space.state.rules.items() if rule.id in self._awake]
            manners, verdicts = manners_of(space, self._plan.cold, awake), self._scribes[space.name].counted_back()
            spaces[space.name] = WarmSpace(manners, warm_keys(space, manners), verdicts)
        return Graft({origin: cut_of(self.engine, origin) for origin in self._plan.origins}, spaces, self._records)

    def _whole(self, space: KeySpace) -> Flow:
        return next(flow for flow in self._plan.whole.flows if flow.space == space.name)

    def _watch(self, space: KeySpace) -> None:
        scribe = self._scribes.setdefault(space.name, Scribe(space))
        scribe.space, states = space, space.state.rules
        for rule, (_, witness) in self._plan.understudies.items():
            if rule in states:
                states[rule].scribe = scribe
            elif witness in states:
                self._sleepers[rule].watch(space, states[witness])


def _with_feeders(plan: Plan, spaces: Collection[str]) -> tuple[Flow, ...]:
    """Those flows and all that feed them, without the outlets that lead to any other."""
    kept: list[Flow] = []
    for flow in reversed(plan.flows):
        outlets = {root.outlet.name for later in kept for root in later.roots if isinstance(root, Inlet)}
        if flow.space in spaces or flow.own & outlets:
            streams = {n: s for n, s in flow.streams.items() if n in outlets or not isinstance(s, Outlet | Periods)}
            kept.append(replace(flow, streams=streams))
    return tuple(reversed(kept))
