"""This module changes a running task over to other stored rules. Its keys keep all state that still has a use."""

from tocsin.engine.state.columns import SparseColumn
from tocsin.engine.task_state import TaskState
from tocsin.engine.time.timers import in_key_order


def hand_over(old: TaskState, new: TaskState) -> None:
    """Ends the episodes and dumps that the new state has no place for, and then moves the keys to it."""
    before, after = old.table, new.table
    kept = after.state_columns
    dropped = [column for name, column in before.state_columns.items() if name not in kept and column.is_saved]
    holders = {slot for column in dropped if isinstance(column, SparseColumn) for slot in column.values}
    remaining = {rule.name for rule in new.rules}
    ended = [state for state in old.rules.values() if state.episode_column not in kept]
    lost = old.captures.histories.keys() - new.captures.histories.keys()
    if lost:
        holders |= old.captures.open.keys()
    for key in in_key_order([before.keys[slot] for slot in holders]):
        slot = before.touch(before.slot_of[key])
        for state in ended:
            reason = "the rule was changed" if state.rule.name in remaining else "the rule was archived"
            state.end(slot, time=state.latest[slot], reason=reason)
        old.captures.flush(slot, lambda capture: capture.stream in lost, keep=False)
    if not all(isinstance(column, SparseColumn) for column in dropped):
        before.touch_all(before.slots)  # Or a rule that brings the column back would find it after a restart.
    after.take_over(before)
