"""A running flow changes over to other stored rules. Its keys keep all the state that still has a use."""

from tocsin.engine.state import FlowState
from tocsin.engine.timers import in_key_order


def hand_over(old: FlowState, new: FlowState, clock: int) -> None:
    before, after = old.table, new.table
    dropped = [cell for name, cell in before.cells.items() if name not in after.cells]
    remaining = {rule.name for rule in new.rules}
    ended = [state for state in old.rules.values() if state.episode_cell not in after.cells]
    lost = old.captures.histories.keys() - new.captures.histories.keys()
    for key in in_key_order(before.numbers) if dropped else ():
        number = before.numbers[key]
        for state in ended:
            reason = "the rule was changed" if state.rule.name in remaining else "the rule was archived"
            state.end(number, time=state.latest[number], reason=reason)
        old.captures.flush(number, lambda capture: capture.stream in lost, keep=False)
        if any(cell.is_used(number) for cell in dropped):
            before.touch(key)
            for cell in dropped:
                cell.reset(number, key)
    after.take_over(before)
    for lifetime in new.lifetimes.by_name.values():
        if lifetime.seen.name not in before.cells:
            lifetime.seen.values[:] = [clock] * len(after.keys)
    new.resume(range(len(after.keys)))
