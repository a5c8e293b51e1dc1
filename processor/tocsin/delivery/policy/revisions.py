"""Turns an effect of one version of a stored rule into the effect that a later version would have made.

The action's pure half is run again on the firing. If it needs more than that, the effect stays as it is.
"""

from dataclasses import replace
from typing import Any

from tocsin.delivery.correlation.effects import is_correlated, released
from tocsin.delivery.policy.policy import Revision
from tocsin.delivery.scheduling.state import Alert
from tocsin.engine.outputs import Address, Outputs
from tocsin.engine.rules.contexts import ActionContext
from tocsin.language.catalog import Catalog
from tocsin.language.model.rules import Rule, Step
from tocsin.plugin import Action, Firing


def address_of(step: Step) -> Address | None:
    return None if step.needs.target is None else Address(step.action.name, step.needs.target)


def successors(old: Rule, new: Rule) -> dict[tuple[Address, int], Step | None]:
    """Returns the new step that replaces each old one, or None, by the old step's address and its index there.

    Steps that keep their target pair up first, and then the other steps of each action, in order.
    """
    free = [step for step in new.steps if address_of(step) and not new.shadow]
    found: dict[tuple[Address, int], Step | None] = {}
    for address in filter(None, map(address_of, old.steps)):
        place = sum(other == address for other, _ in found)
        found[address, place] = _take(free, [step for step in free if address_of(step) == address])
    for address, place in [key for key, step in found.items() if step is None]:
        found[address, place] = _take(free, [step for step in free if step.action.name == address.action])
    return found


def revise(step: Step, firing: Firing, version: int | None) -> Revision | None:
    """Runs a step of a later version on the firing. Returns None unless that makes exactly one effect."""
    rerun = _Rerun(replace(firing, rule_version=version))
    effects = rerun.effects_of(step.action, step.action.fire, step.call)
    return Revision(effects[0][0].target, rerun.firing, effects[0][1], rerun.memos) if len(effects) == 1 else None


def end_of(start: Alert, catalog: Catalog, address: Address, end: Alert) -> tuple[Firing, Any]:
    """Returns the firing and the payload of an end, in the form that its start was revised to."""
    if start.memos:
        action = catalog.actions[address.action.upper()]
        rerun = _Rerun(replace(end.firing, rule_version=start.firing.rule_version))
        effects = rerun.effects_of(action, action.resolve, start.memos[0])
        if len(effects) == 1:
            return rerun.firing, effects[0][1]
    return end.firing, end.payload


def _take(free: list[Step], fitting: list[Step]) -> Step | None:
    return free.pop(free.index(fitting[0])) if fitting else None


class _Rerun(ActionContext):
    """This context runs an action outside the engine. An action that asks it for state or captures fails.

    So does one that asks for the value of an expression, unless the firing has that as an annotation.
    """

    def __init__(self, firing: Firing) -> None:
        super().__init__(Outputs(), lambda: replace(firing, annotations=dict(firing.annotations)))
        self.values = firing.annotations
        self.memos: list[Any] = []

    def remember(self, memo: Any) -> None:
        self.memos.append(memo)

    def effects_of(self, action: Action, method: Any, argument: Any) -> list[tuple[Address, Any]]:
        """Returns what the method emits. An effect that has come as far as a sink doesn't go back to the correlator."""
        effects = self._effects if self.run(action, method, argument) and not self._outputs.files else []
        return [(to, released(payload) if is_correlated(to, payload) else payload) for to, payload in effects]
