"""All the state of one flow in one partition. Operators add their cells to it as they are planned."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from tocsin.engine.groups.early_windows import EarlyPeriods
from tocsin.engine.operators.indexes import Entries
from tocsin.engine.operators.variables import VariableCell
from tocsin.engine.outputs import Outputs
from tocsin.engine.rules.captures import Captures
from tocsin.engine.rules.completions import Completions
from tocsin.engine.rules.firing import RuleState, Shared
from tocsin.engine.rules.judging import Judge, Verdict
from tocsin.engine.rules.newest import Lags, Newest
from tocsin.engine.rules.quiet import Quiet, Wakes
from tocsin.engine.rules.recomputing import compile_again
from tocsin.engine.shuffle.outlets import EntrySender, Sender
from tocsin.engine.signals.algebra import needs_passes
from tocsin.engine.signals.grid import Grid
from tocsin.engine.state.lifetimes import Lifetimes
from tocsin.engine.state.records import NO_CLOCK
from tocsin.engine.state.table import C, KeyTable
from tocsin.engine.state.typed_columns import WholeCell, WordCell
from tocsin.engine.tables.coefficients import Table
from tocsin.engine.tables.lookup_table import Finder, LookupTable
from tocsin.engine.tables.views import view_names
from tocsin.engine.time.timers import Timers
from tocsin.engine.windows.sliding import WindowCell
from tocsin.language.analysis.recomputing import periods_of
from tocsin.language.model.plan import Plan
from tocsin.language.model.relations import Index, LookedUp, Paired
from tocsin.language.model.rules import Rule
from tocsin.language.model.stages import Flow
from tocsin.language.model.streams import Stream

if TYPE_CHECKING:
    from tocsin.engine.groups.tumbling import OpenPeriods


@dataclass(frozen=True)
class Surroundings:
    """What all of an engine's flows share."""

    partition: int
    tables: Mapping[str, Table]
    lookups: Mapping[str, LookupTable]
    outputs: Outputs


class FlowState:
    def __init__(self, plan: Plan, flow: Flow, around: Surroundings) -> None:
        self.plan, self.flow, self.outputs, self.tables = plan, flow, around.outputs, around.tables
        self._lookups = around.lookups
        self.table = table = KeyTable()
        self.timers = Timers()
        self.lifetimes = Lifetimes(flow, max(plan.longest_duration, flow.longest_stored), table, self.timers)
        self.captures = Captures(flow, table, self.timers, plan, around.outputs)
        self.grid: Grid | None = None
        self.writers: dict[str, int] | None = {} if needs_passes(flow) else None
        self.senders: list[Sender | OpenPeriods] = []
        self.periods: list[OpenPeriods] = []
        self.indexes: list[Entries] = []
        self.rules: dict[Rule, RuleState] = {}
        self.partners: dict[Paired, WordCell] = {}
        self.windows: dict[str, WindowCell] = {}
        self.newest: dict[Stream, Newest] = {}
        self.lags: dict[Stream, Lags] = {}
        self.quiet: dict[Rule, Quiet] = {}
        self._completions: dict[Rule, Completions] = {}
        self._wakes = Wakes(self.timers, self.windows)
        self.early_periods: EarlyPeriods | None = None
        if not flow.shuffled and periods_of(flow.roots[0]) and (flow.rules or flow.all_of(Index)):
            self.early_periods = self._wakes.early_periods = EarlyPeriods(flow.roots[0], self.lifetimes)
            self.lifetimes.pinned.append(table.add_cell(self.early_periods))
        self._variables: dict[str, VariableCell] = {}
        salt = [around.partition] if around.partition and not (flow.key_types or flow.shuffled) else []
        self._shared = Shared(plan, table, self.captures, self._variables, around.outputs, salt, self.writers)

    @property
    def has_timers(self) -> bool:
        return bool(self.timers.alarms or self.flow.suspended)

    @property
    def wakes(self) -> Wakes | None:
        """Is known once the rules are planned."""
        return self._wakes if self._wakes.rules else None

    def add(self, cell: C, stream: Stream | None) -> C:
        """The cell is reset when that stream forgets the key."""
        if lifetime := self.lifetimes.of(stream):
            lifetime.cells.append(cell)
        return self.table.add_cell(cell)

    def seal(self) -> None:
        """To be called once all operators are planned."""
        self.table.seal()
        self.lifetimes.arm(self.captures)

    def resume(self) -> None:
        """Works out all that follows from cells that have been filled from elsewhere."""
        for periods in self.periods:
            periods.resume()
        self._wakes.resume()
        self.timers.resume(self.table.keys)

    def retire(self, root: Stream, slot: int, clock: int) -> None:
        """A tombstone takes the key's entries out with no expiry, and leaves it no partner."""
        for paired, cell in self.partners.items():
            if root in paired.inputs[1].origins:
                cell.reset(self.table.touch(slot))
        for entries in (entries for entries in self.indexes if root in entries.index.origins):
            self._leave_groups(entries, 0, self.table.touch(slot), clock)
            entries.reset(slot)
            for rule, state in self.rules.items():
                if entries.index in rule.stream.spine:
                    self.withdraw(rule, "the key was retired", slot, state.time_of(slot))
        self.lifetimes.review(self.table.keys[slot])

    def withdraw(self, rule: Rule, reason: str, slot: int, time: int) -> None:
        """The record that stood has gone, with no other in its place."""
        self.rules[rule].end(slot, time=time, reason=reason)
        self.rules[rule].start_over(slot)
        if rule in self._completions:
            self._completions[rule].reset(slot)

    def timeline(self, stream: Stream) -> WholeCell:
        """Gives the key's latest time, for the stream. For most it is the table's own."""
        if self.flow.tick or set(stream.timeline) == {root.name for root in self.flow.roots}:
            return self.table.latest
        cell = self.table.cells.get(name := f"latest:{'+'.join(stream.timeline)}")
        return cell if isinstance(cell, WholeCell) else self.table.add_cell(WholeCell(name, NO_CLOCK))

    def variable(self, name: str) -> VariableCell:
        if name not in self._variables:
            cell = self._variables[name] = self.table.add_cell(VariableCell(self.plan.variables[name]))
            owners = {self.lifetimes.of(stream) for stream in self.flow.variable_users[name]}
            for owner in () if None in owners else filter(None, owners):
                owner.variables[cell] = [other.seen for other in owners if other]
        return self._variables[name]

    def finder(self, stream: LookedUp) -> Finder:
        table = stream.table.name
        view = view_names(self.plan).get((table, self.plan.origins(self.flow)[0]), table)
        return self._lookups[view if view in self._lookups else table].finder(stream.match)

    def add_entries(self, entries: Entries) -> Entries:
        self.indexes.append(self.add(entries, entries.index))
        entries.early_periods = self.early_periods
        if lifetime := self.lifetimes.of(entries.index):
            lifetime.farewells.append(partial(self._leave_groups, entries, 1))
        return entries

    def add_periods(self, cell: "OpenPeriods") -> "OpenPeriods":
        self.senders.append(self.table.add_cell(cell))
        self.periods.append(cell)
        self.lifetimes.pinned.append(cell)
        if len(cell.folders) < len(cell.totals):
            self.table.add_cell(cell.sketches)
        if cell.periods.has_baselines:
            self.add(cell.baselines, cell.periods)
        return cell

    def add_rule(self, rule: Rule) -> RuleState:
        latest = self.timeline(rule.stream)
        state = self.rules[rule] = RuleState(rule, len(self.rules), self._shared, latest, self._sees_early(rule))
        if lifetime := self.lifetimes.of(rule.stream):
            lifetime.rules.append(state)
            lifetime.cells += state.cells
        return state

    def is_judged(self, rule: Rule) -> bool:
        """Says whether more than its condition and its THROTTLE decides when it fires."""
        return rule.episodic or bool(rule.hold) or rule.has_timer or self._sees_early(rule)

    def judge(self, rule: Rule) -> tuple[Callable[..., Verdict], Quiet | None]:
        state, sequence = self.rules[rule], rule.stream.sequence
        judge = Judge(state, newest := self.newest.get(sequence))
        if newest is None or not (rule.episodic or self._sees_early(rule)):
            return judge.record, None
        again = partial(compile_again, rule, self)
        suspended = rule.id in self.flow.suspended
        wakes = Wakes(Timers(), self.windows) if suspended else self._wakes  # Timers of its own never ring.
        quiet = self.quiet[rule] = Quiet(state, judge, newest, self.lags.get(sequence), wakes, again)
        if quiet.has_timers:
            wakes.rules.append(self.add(quiet, rule.stream))
            if self._wakes.name not in self.table.cells:
                self.table.add_cell(self._wakes)
        if self.early_periods and self._sees_early(rule) and not suspended:
            self.early_periods.rules.append(quiet)
        return judge.record, quiet

    def add_completions(self, rule: Rule) -> Completions:
        opened = self.quiet[rule].after_timer if rule in self.quiet else lambda *_: None
        timers = Timers() if rule.id in self.flow.suspended else self.timers
        self._completions[rule] = self.add(Completions(self.rules[rule], timers, opened), rule.stream)
        return self._completions[rule]

    def _sees_early(self, rule: Rule) -> bool:
        """A rule that only keeps count in a variable must not count a period before it is whole."""
        return bool(self.early_periods and periods_of(rule.stream) and rule.leaves_firing and not rule.is_probe)

    def _leave_groups(self, entries: Entries, ago: int, slot: int, clock: int) -> None:
        """A timer's clock is one past its deadline, which is `ago`."""
        for sender in self.senders:
            if isinstance(sender, EntrySender) and sender.index is entries.index:
                sender.send(slot, clock, entries.time_at(slot, clock - ago))
