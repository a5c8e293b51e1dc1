"""A running flow changes over to other stored rules. Its keys keep all the state that still has a use."""

from tocsin.engine.state.columns import Cell
from tocsin.engine.task_state import FlowState
from tocsin.engine.time.timers import in_key_order


def hand_over(old: FlowState, new: FlowState) -> None:
    before, after = old.table, new.table
    dropped = [cell for name, cell in before.cells.items() if name not in after.cells and cell.is_saved]
    holders = {slot for cell in dropped if isinstance(cell, Cell) for slot in cell.values}
    remaining = {rule.name for rule in new.rules}
    ended = [state for state in old.rules.values() if state.episode_cell not in after.cells]
    lost = old.captures.histories.keys() - new.captures.histories.keys()
    for key in in_key_order([before.keys[slot] for slot in holders | (old.captures.open.keys() if lost else set())]):
        slot = before.touch(before.slot_of[key])
        for state in ended:
            reason = "the rule was changed" if state.rule.name in remaining else "the rule was archived"
            state.end(slot, time=state.latest[slot], reason=reason)
        old.captures.flush(slot, lambda capture: capture.stream in lost, keep=False)
    if not all(isinstance(cell, Cell) for cell in dropped):
        before.touch_all(before.slots)  # Or a rule that brings such a cell back would find it after a restart.
    after.take_over(before)
