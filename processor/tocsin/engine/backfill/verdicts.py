"""A verdict is what a rule decided in a backfill about a record it had missed. The running engine carries it out.

So the actions run only once, in the engine that has the rule's episodes, variables and dumps. The two engines began to
count a key's records at different places, which is why a record goes by how many have come since.
"""

from collections.abc import Iterable
from typing import Any

import msgspec

from tocsin.columns import Key
from tocsin.engine.rules.captures import Moment
from tocsin.engine.rules.firing import RuleState, arguments_of
from tocsin.engine.state.typed_columns import WholeColumn
from tocsin.engine.task import Task
from tocsin.language.model.rules import Rule
from tocsin.language.model.streams import Stream


class Verdict(msgspec.Struct, array_like=True):
    rule: str
    key: Any
    latest: int
    """The rule's time for the key."""
    fields: dict[str, Any]
    """The fields of the firing that come from its record."""
    values: dict[str, Any] | None = None
    """For a start or a rise, what its actions are given, by fingerprint. An end has None."""
    present: int = 0
    ahead: int = 0
    counts: dict[str, int] = {}
    """For each stream that it dumps: how many records that had had, and later how many it has had since."""


class VerdictRecorder:
    """Records the verdicts of one task's rules."""

    def __init__(self, task: Task) -> None:
        self.task = task
        """The caller replaces this whenever the task is planned again."""
        self._verdicts: list[tuple[Rule, Verdict]] = []

    def fired(self, rule: Rule, slot: int, fields: dict[str, Any], values: tuple[Any, ...], moment: Moment) -> None:
        task, given = self.task, dict(zip(arguments_of(rule), values, strict=True))
        dumped = [task.stage.streams[step.needs.history.stream] for step in rule.steps if step.needs.history]
        counts = {stream.name: count_of(task, stream, slot) for stream in dumped}
        latest, present, ahead, _ = moment
        verdict = Verdict(rule.id, task.table.keys[slot], latest, fields, given, present, ahead, counts)
        self._verdicts.append((rule, verdict))

    def ended(self, rule: Rule, slot: int, fields: dict[str, Any], latest: int) -> None:
        self._verdicts.append((rule, Verdict(rule.id, self.task.table.keys[slot], latest, fields)))

    def counted_back(self) -> list[Verdict]:
        """Returns the verdicts so far, with their records counted back from the task's newest."""
        task, verdicts = self.task, []
        for rule, verdict in self._verdicts:
            slot, fields = task.table.slot_of.get(verdict.key), dict(verdict.fields)
            if "index" in fields:
                fields["index"] = count_of(task, rule.stream, slot) - fields["index"]
            counts = {name: count_of(task, task.stage.streams[name], slot) - n for name, n in verdict.counts.items()}
            verdicts.append(msgspec.structs.replace(verdict, fields=fields, counts=counts))
        return verdicts


def carry_out(task: Task, verdicts: Iterable[Verdict]) -> None:
    """Runs the verdicts' actions. An episode that has ended meanwhile, as by a tombstone, is not ended again."""
    states = {rule.id: state for rule, state in task.state.rules.items()}
    for verdict in verdicts:
        if state := states.get(verdict.rule):
            slot, latest = task.table.add(as_key(verdict.key), verdict.latest), state.latest
            state.latest = {slot: verdict.latest}  # type: ignore[assignment]  # The key's own time has gone on since.
            _carry_out(task, state, slot, verdict)
            state.latest = latest


def count_of(task: Task, stream: Stream, slot: int | None) -> int:
    """Returns how many records the stream has had for a key."""
    sequence = stream.sequence
    if slot is None:
        return 0
    if task.grid and task.stage.tick and sequence.interval:
        return int(task.grid.ticks.get(slot, -1) // (sequence.interval / task.stage.tick)) + 1
    counts = task.table.state_columns.get(f"count:{sequence.name}")
    return int(counts[slot]) if isinstance(counts, WholeColumn) else 0


def as_key(unpacked: Any) -> Key:
    return tuple(unpacked) if isinstance(unpacked, list) else unpacked


def _carry_out(task: Task, state: RuleState, slot: int, verdict: Verdict) -> None:
    fields = dict(verdict.fields)
    if "index" in fields:
        fields["index"] = max(count_of(task, state.rule.stream, slot) - fields["index"], 0)
    if verdict.values is None:
        state.end(slot, **fields)
        return
    time, index, present = fields.pop("time"), fields.pop("index"), verdict.present
    values = tuple(map(verdict.values.get, arguments_of(state.rule)))
    if state.is_open(slot):
        state.rise_for(slot, time, index, fields, values)
    else:
        state.fire_for(slot, time, index, lambda: fields, values, present, ahead=verdict.ahead, behind=verdict.counts)
        task.state.captures.settle(slot, present)
