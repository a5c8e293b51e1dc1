"""This module carries open episodes over an edit that adds SHADOW to a rule, or removes it.

Each such episode ends, and a new one of the other kind opens at once. Waiting for the key's next record would not do,
since a dead device has none.
"""

from typing import Any

from tocsin.engine.rules.firing import RuleState, arguments_of
from tocsin.engine.time.timers import in_key_order
from tocsin.plugin import Firing


def follow_shadow(state: RuleState, present: int) -> None:
    """Replaces the episodes that are not of the rule's kind. Call it once the keys are loaded."""
    table, shadow = state.shared.table, state.rule.shadow
    keys = [table.keys[slot] for slot, episode in state.episodes.items() if episode.opening.is_shadow != shadow]
    for key in in_key_order(keys):
        _reopen(state, table.touch(table.slot_of[key]), present)


def _reopen(state: RuleState, slot: int, present: int) -> None:
    rule, episode = state.rule, state.episodes[slot]
    ending = state.ending[slot] if rule.until_hold else None
    time, contents = max(state.time_of(slot), episode.opening.time), _contents(state, episode.opening)
    state.end(slot, time=time, reason=f"SHADOW was {'added to' if rule.shadow else 'removed from'} the rule")
    # The moment for a SET has passed. An alert goes out even if an expression is new, and so NULL.
    skipped = {step.name for step in rule.steps if step.expressions and not step.action.alerts}
    values = tuple(map(episode.values.get, arguments_of(rule)))
    state.fire_for(slot, time, episode.opening.index, lambda: contents, values, present, skipped=skipped)
    state.shared.captures.settle(slot, present)
    if ending is not None:
        state.ending[slot] = ending


def _contents(state: RuleState, opening: Firing) -> dict[str, Any]:
    """Returns the opening record as the stream has it now, since the same edit may have added a field or a MASK."""
    stream, masker = state.rule.stream, state.shared.plan.masker
    record = {field.name: opening.record.get(field.name) for field in stream.fields}
    record |= {name: masker.pseudonym(record[name]) for name in stream.masked_names}
    digits = {name: opening.digits[name] for _, name in stream.decimals if name in opening.digits}
    return {"record": record, "digits": digits}
