"""This module holds all the state of one task. Operators add their state columns to it as they are planned."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from tocsin.engine.groups.early_windows import EarlyWindows
from tocsin.engine.groups.open_sessions import OpenSessions
from tocsin.engine.groups.open_windows import OpenWindows
from tocsin.engine.joins.waiting import Waiting
from tocsin.engine.operators.entries import Entries
from tocsin.engine.operators.rosters import Roster
from tocsin.engine.operators.variables import VariableColumn
from tocsin.engine.outputs import Count, Outputs
from tocsin.engine.rehearsal.results import Results
from tocsin.engine.rules.captures import Captures
from tocsin.engine.rules.completions import Completions
from tocsin.engine.rules.firing import RuleState, Shared
from tocsin.engine.rules.judging import FAILS_HAVING, Again, Judge
from tocsin.engine.rules.newest import Lags, Newest
from tocsin.engine.rules.quiet import Quiet, Wakes
from tocsin.engine.sequences.watching import Watched
from tocsin.engine.shuffle.senders import EntrySender, Sender
from tocsin.engine.state.lifetimes import Lifetimes
from tocsin.engine.state.table import C, KeyTable
from tocsin.engine.state.typed_columns import WholeColumn, WordColumn
from tocsin.engine.tables.coefficients import Table
from tocsin.engine.tables.lookup_table import Finder, LookupTable
from tocsin.engine.tables.views import view_names
from tocsin.engine.time.bounds import NO_WATERMARK
from tocsin.engine.time.calendars import calendar_of
from tocsin.engine.time.timers import Timers
from tocsin.engine.windows.sliding import WindowColumn
from tocsin.guards.batches import BatchCode
from tocsin.language.analysis.recomputing import tumbling_of
from tocsin.language.model.expressions import FunctionCall
from tocsin.language.model.plan import Plan
from tocsin.language.model.relations import Index, Inlet, LookedUp, Paired, Sessions, TumblingWindows
from tocsin.language.model.rules import Rule
from tocsin.language.model.stages import Stage
from tocsin.language.model.streams import Stream

_RETIRED = "the key was retired"


@dataclass(frozen=True)
class Surroundings:
    """What all of an engine's tasks share."""

    partition: int
    tables: Mapping[str, Table]
    lookups: Mapping[str, LookupTable]
    outputs: Outputs
    partitions: int = 1


class TaskState:
    """The state of one task. `has_passes` says whether a turn may go through the operators more than once."""

    def __init__(self, plan: Plan, stage: Stage, around: Surroundings, has_passes: bool) -> None:
        self.plan, self.stage, self.outputs, self.tables = plan, stage, around.outputs, around.tables
        self._lookups, self._place = around.lookups, (around.partition, around.partitions)
        self.table = table = KeyTable()
        self.timers = Timers()
        self.lifetimes = Lifetimes(stage, max(plan.longest_duration, stage.longest_stored), table, self.timers)
        self.captures = Captures(stage, table, self.timers, plan, around.outputs)
        self.writers: dict[str, int] | None = {} if has_passes else None
        self.senders: list[Sender | OpenWindows | OpenSessions] = []
        self.sessions: list[OpenSessions] = []
        self.tumbling: list[OpenWindows] = []
        self.joins: list[Waiting] = []
        self.indexes: list[Entries] = []
        self.rosters: list[Roster] = []
        self.rules: dict[Rule, RuleState] = {}
        self.partners: dict[Paired, WordColumn] = {}
        self.sequences: dict[Stream, Watched] = {}
        self.windows: dict[str, WindowColumn] = {}
        self.batch_results: dict[BatchCode, Results] = {}
        self.newest: dict[Stream, Newest] = {}
        self.lags: dict[Stream, Lags] = {}
        self.quiet: dict[Rule, Quiet] = {}
        self._completions: dict[Rule, Completions] = {}
        self._wakes = Wakes(self.timers, self.windows)
        self.early_windows: EarlyWindows | None = None
        if not stage.shuffled and (flushed := tumbling_of(stage.roots[0])) and (stage.rules or stage.all_of(Index)):
            self.early_windows = EarlyWindows(stage.roots[0], calendar_of(flushed.periods), self.lifetimes)
            self._wakes.early_windows = self.early_windows
            self.lifetimes.pinned.append(table.add_column(self.early_windows))
        self._variables: dict[str, VariableColumn] = {}
        salt = [around.partition] if around.partition and not (stage.key_types or stage.shuffled) else []
        self._shared = Shared(plan, table, self.captures, self._variables, around.outputs, salt, self.writers)

    @property
    def has_timers(self) -> bool:
        return bool(self.timers.handlers or self.stage.suspended)

    @property
    def wakes(self) -> Wakes | None:
        """The next quiet moment of each key, if any rule has such moments. Read it once the rules are planned."""
        return self._wakes if self._wakes.rules else None

    def add(self, column: C, stream: Stream | None) -> C:
        """Adds a state column, in which a key's value is reset when the stream forgets the key."""
        if lifetime := self.lifetimes.of(stream):
            lifetime.state_columns.append(column)
        return self.table.add_column(column)

    def seal(self) -> None:
        """Fixes the layout of the state. Call it once all operators are planned."""
        self.table.seal()
        self.lifetimes.arm(self.captures)
        for waiting in self.joins:
            waiting.ending.keepers = self.lifetimes.keepers

    def resume(self) -> None:
        """Rebuilds the timers and all else that isn't saved, after a restore, a handover or a backfill."""
        for tumbling in self.tumbling:
            tumbling.resume()
        self._wakes.resume()
        self.timers.resume(self.table.keys)

    def retire(self, root: Stream, slot: int, watermark: int) -> None:
        """Takes a tombstone, which removes the key's index entries with no expiry, and leaves it no partner.

        After a group with FILL, it also ends the key's episodes, since no further window will.
        """
        if isinstance(root, Inlet) and root.is_filled:
            if self.early_windows:
                self.early_windows.reset(self.table.touch(slot))
            for rule, state in self.rules.items():
                if root in rule.stream.roots:
                    self.withdraw(rule, _RETIRED, self.table.touch(slot), state.time_of(slot))
        for paired, column in self.partners.items():
            if root in paired.inputs[1].origins:
                column.reset(self.table.touch(slot))
        for entries in (entries for entries in self.indexes if root in entries.index.origins):
            self.remove_entry(entries, slot, watermark, _RETIRED)
        self.lifetimes.review(self.table.keys[slot])

    def remove_entry(self, entries: Entries, slot: int, watermark: int, reason: str) -> None:
        """Removes the key's entry with no expiry, and ends the episodes that stand on it."""
        self._leave_groups(entries, 0, self.table.touch(slot), watermark)
        entries.reset(slot)
        for rule, state in self.rules.items():
            if entries.index in rule.stream.spine:
                self.withdraw(rule, reason, slot, state.time_of(slot))

    def withdraw(self, rule: Rule, reason: str, slot: int, time: int) -> None:
        """Ends the rule's episode and its FOR, since the record that stood has gone with no other in its place."""
        self.rules[rule].end(slot, time=time, reason=reason)
        self.rules[rule].start_over(slot)
        if rule in self._completions:
            self._completions[rule].reset(slot)

    def withdraw_group(self, rule: Rule, slot: int, time: int) -> None:
        """Withdraws a group that has failed its HAVING, unless idle time has opened the episode on a later window."""
        episode = self.rules[rule].episodes[slot] if rule.episodic else None
        if not (episode and tumbling_of(rule.stream) and time < episode.opening.time):
            self.withdraw(rule, FAILS_HAVING, slot, time)

    def timeline(self, stream: Stream) -> WholeColumn:
        """Returns the column of each key's latest time as the stream sees it. Most streams share the table's."""
        if self.stage.tick or set(stream.timeline) == {root.name for root in self.stage.roots}:
            return self.table.latest
        column = self.table.state_columns.get(name := f"latest:{'+'.join(stream.timeline)}")
        return column if isinstance(column, WholeColumn) else self.table.add_column(WholeColumn(name, NO_WATERMARK))

    def variable(self, name: str) -> VariableColumn:
        if name not in self._variables:
            column = self._variables[name] = self.table.add_column(VariableColumn(self.plan.variables[name]))
            owners = {self.lifetimes.of(stream) for stream in self.stage.variable_users[name]}
            if None not in owners:  # Or some stream keeps the variable for good.
                for owner in filter(None, owners):
                    owner.variables[column] = [other.seen for other in owners if other]
        return self._variables[name]

    def results_of(self, call: FunctionCall) -> Results:
        """Returns the results that all uses of this batch function share."""
        assert isinstance(call.code, BatchCode)
        if call.code not in self.batch_results:
            self.batch_results[call.code] = Results(call.code)
        return self.batch_results[call.code]

    def finder(self, stream: LookedUp, lookalikes: Count | None = None) -> Finder:
        return self._table_of(stream).finder(stream.match, lookalikes)

    def add_roster(self, entries: Entries, stream: LookedUp) -> Roster:
        self.rosters.append(
            Roster(entries, self._table_of(stream), self.table, self.timers, self.lifetimes, self._place)
        )
        return self.rosters[-1]

    def _table_of(self, stream: LookedUp) -> LookupTable:
        """Returns the stream's table as this task sees it."""
        table = stream.table.name
        view = view_names(self.plan).get((table, self.plan.origins(self.stage)[0]), table)
        return self._lookups[view if view in self._lookups else table]

    def add_entries(self, entries: Entries) -> Entries:
        self.indexes.append(self.add(entries, entries.index))
        if self.early_windows:
            entries.early_times = self.early_windows.times
        if lifetime := self.lifetimes.of(entries.index):
            lifetime.eviction_callbacks.append(partial(self._leave_groups, entries, 1))
        return entries

    def add_tumbling(self, tumbling: TumblingWindows) -> OpenWindows:
        column = OpenWindows(tumbling, self.plan, self.table, self.timers, self.lifetimes, self.outputs)
        self.senders.append(self.table.add_column(column))
        self.tumbling.append(column)
        self.lifetimes.pinned.append(column)
        if column.has_sketches:
            self.table.add_column(column.sketches)
        if tumbling.periods.fill:
            self.table.add_column(column.retired)
        if tumbling.has_baselines:
            self.add(column.baselines, tumbling)
        return column

    def add_sessions(self, sessions: Sessions) -> OpenSessions:
        column = OpenSessions(sessions, self.plan, self.table, self.timers, self.outputs)
        self.senders.append(column)
        self.sessions.append(column)
        self.lifetimes.pinned.append(column)
        return column

    def add_waiting(self, waiting: Waiting) -> Waiting:
        self.joins.append(waiting)
        self.lifetimes.pinned += waiting.logs
        return waiting

    def add_rule(self, rule: Rule) -> RuleState:
        latest = self.timeline(rule.stream)
        state = self.rules[rule] = RuleState(rule, len(self.rules), self._shared, latest, self._sees_early(rule))
        if lifetime := self.lifetimes.of(rule.stream):
            lifetime.rules.append(state)
            lifetime.state_columns += state.state_columns
        return state

    def is_judged(self, rule: Rule) -> bool:
        """Returns whether more than its condition and its THROTTLE decides when the rule fires."""
        return rule.episodic or bool(rule.hold) or rule.has_timer or self._sees_early(rule)

    def judge(self, rule: Rule, compile_again: Callable[[], Again]) -> tuple[Judge, Quiet | None]:
        """Returns what judges the rule's records, and what judges its quiet moments, if it has any."""
        state, sequence = self.rules[rule], rule.stream.sequence
        judge = Judge(state, newest := self.newest.get(sequence))
        if newest is None or not (rule.episodic or self._sees_early(rule)):
            return judge, None
        suspended = rule.id in self.stage.suspended
        wakes = Wakes(Timers(), self.windows) if suspended else self._wakes  # Nothing fires these timers.
        quiet = self.quiet[rule] = Quiet(judge, newest, self.lags.get(sequence), wakes, compile_again)
        if quiet.has_timers:
            wakes.rules.append(self.add(quiet, rule.stream))
            if self._wakes.name not in self.table.state_columns:
                self.table.add_column(self._wakes)
        if self.early_windows and self._sees_early(rule) and not suspended:
            self.early_windows.rules.append(quiet)
        return judge, quiet

    def add_completions(self, rule: Rule) -> Completions:
        opened = self.quiet[rule].after_timer if rule in self.quiet else lambda *_: None
        timers = Timers() if rule.id in self.stage.suspended else self.timers
        self._completions[rule] = self.add(Completions(self.rules[rule], timers, opened), rule.stream)
        return self._completions[rule]

    def _sees_early(self, rule: Rule) -> bool:
        """Returns whether the rule judges tumbling windows ahead of their flush.

        A rule that only keeps count in a variable must not count a window before it is whole.
        """
        return bool(self.early_windows and tumbling_of(rule.stream) and rule.leaves_firing and not rule.is_probe)

    def _leave_groups(self, entries: Entries, ago: int, slot: int, watermark: int) -> None:
        """Takes an entry out of its live groups, `ago` before the watermark. A timer fires one past its deadline."""
        for sender in self.senders:
            if isinstance(sender, EntrySender) and sender.index is entries.index:
                sender.send(slot, watermark, entries.time_at(slot, watermark - ago))
