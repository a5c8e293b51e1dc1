"""This module runs a rule over history with no actions, and wakes it where the running engine suspended it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tocsin.columns import Key
from tocsin.engine.backfill.graft import condition_columns
from tocsin.engine.rules.firing import RuleState, arguments_of
from tocsin.engine.state.columns import SparseColumn
from tocsin.engine.task import Task
from tocsin.engine.time.bounds import NO_WATERMARK
from tocsin.language.analysis.cold_dependents import upstream
from tocsin.language.analysis.recomputing import time_windows, tumbling_of
from tocsin.language.check.index import EXPIRED
from tocsin.language.model.joins import Join
from tocsin.language.model.relations import Index
from tocsin.language.model.rules import Rule

Seeds = Mapping[Key, Mapping[str, Any]]
"""The saved state of one of the running engine's tasks. A suspended rule's has stood still since its cut."""

_Record = tuple[int, int, tuple[Any, ...], tuple[Any, ...]]


def stand_ins(rule: Rule, reads_state: bool) -> tuple[Rule, Rule]:
    """Returns the two rules that stand in for this one over history.

    The first has its state, and tells whether an episode would be open. UNTIL is left out if the rule reads state,
    since it could keep an episode open that only a half-filled window had opened. The second fires nothing: it is shown
    each record for which the condition holds.
    """
    silent = replace(rule, steps=(), throttle=0)
    silent = replace(silent, until=None, until_hold=0) if reads_state else silent
    return silent, replace(rule, name=f'"{rule.name}', episodic=False, hold=0, until_hold=0, throttle=0)


class SuspendedRule:
    """One rule in one task, from the start of the history until it is woken."""

    def __init__(self) -> None:
        self._met: dict[Key, _Record] = {}
        """Each key's newest record for which the condition held."""

    def watch(self, task: Task, second_stand_in: RuleState) -> None:
        """Follows the records that the second stand-in is shown. Call it whenever the task has been planned again."""
        second_stand_in.witness = partial(self._note, task.table.keys)

    def wake(self, task: Task, state: RuleState, seeds: Seeds) -> list[tuple[Key, _Record]]:
        """Gives the rule the running engine's episodes. Returns the records that are to open those which it lacks."""
        table, rule, openings = task.table, state.rule, []
        waits = table.state_columns.get(f"waits:{state.name}")  # The stand-in put no actions' values there.
        for slot, key in enumerate(table.keys):
            record = self._met.get(key)
            if record and self._has_expired(task, state, slot, record):
                for name in condition_columns(task, state):
                    table.state_columns[name].reset(table.touch(slot))
                    load_seeds(task, {key: seeds[key]} if key in seeds else {}, [name])
            elif record and state.is_open(slot):
                openings.append((key, (max(record[0], state.episodes[slot].opening.time), *record[1:])))
            elif record and isinstance(waits, SparseColumn) and (waiting := waits.values[slot]):
                waits.values[slot] = *waiting[:-1], dict(zip(arguments_of(rule), record[3], strict=True))
            for name in state.firing_columns:
                table.state_columns[name].reset(slot)
        load_seeds(task, seeds, [*state.firing_columns, f"early:{state.life}"])
        task.state.resume()
        return openings if rule.episodic else []

    def _note(self, keys: Sequence[Key], slot: int, time: int, index: int, row: Any, values: Any) -> None:
        if time >= self._met.get(keys[slot], (time,))[0]:
            self._met[keys[slot]] = time, index, row, values

    @staticmethod
    def _has_expired(task: Task, state: RuleState, slot: int, record: _Record) -> bool:
        """Returns whether the key fell silent before the rule began. It may have been out of service for long.

        A LEFT JOIN's record counts as such too, since its partner may have come just before the history starts. A time
        window or a group of such records has had enough history.
        """
        stream = state.rule.stream
        is_summed = time_windows(state.rule) or tumbling_of(stream)
        if not is_summed and any(isinstance(each, Join) and each.is_left for each in upstream(stream)):
            return True
        if any(roster.expected.values[slot] for roster in task.state.rosters if roster.entries.index in stream.spine):
            return False  # The roster says that it is in service.
        if isinstance(index := stream.standing, Index):
            return not any(entries.is_used(slot) for entries in task.state.indexes if entries.index is index)
        of_an_index = any(isinstance(each, Index) for each in upstream(stream))
        return of_an_index and state.contents(record[2])["record"].get(EXPIRED) is True


def open_episodes(task: Task, state: RuleState, openings: list[tuple[Key, _Record]]) -> None:
    for key, (time, index, row, values) in openings:
        slot = task.table.add(key)
        if not state.is_open(slot) and max(state.time_of(slot), time) >= state.throttled_until(slot):
            state.fire_for(slot, time, index, partial(state.contents, row), values, task.present, at=time)


def load_seeds(task: Task, seeds: Seeds, names: Collection[str]) -> None:
    """Loads the running engine's values of these state columns."""
    table = task.table
    for name in (name for name in names if name in table.state_columns):
        if values := {table.add(key, NO_WATERMARK): saved[name] for key, saved in seeds.items() if name in saved}:
            table.state_columns[name].load_values(list(values), list(values.values()))
