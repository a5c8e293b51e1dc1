"""This module checks a rule's GROUP BY and UNLESS against its other actions and the app's other rules."""

from collections.abc import Iterable, Sequence

from tocsin.language.analysis.inhibitors import (
    alert_steps,
    cycle_through,
    is_correlated,
    named_inhibitors,
    unless_options,
)
from tocsin.language.errors import Mistake, Place, unknown
from tocsin.language.model.rules import Rule
from tocsin.language.model.streams import Stream
from tocsin.plugin import Type


class InhibitorCheck:
    """This checks rules among all of an app's rules.

    A stored rule is checked when it is installed or updated, and not later. So it goes on alerting if its inhibitor is
    archived.
    """

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._graph = named_inhibitors(rules)
        self._by_name: dict[str, list[Rule]] = {}
        for rule in rules:
            self._by_name.setdefault(rule.name, []).append(rule)
        self._new_names = {rule.renamed_from: rule.name for rule in rules if rule.renamed_from}

    def check(self, rule: Rule) -> None:
        """Raises the rule's first Mistake."""
        _check_sinks(rule)
        for step, name, fields in unless_options(rule):
            if name not in self._by_name:
                mistake = unknown(step.place, f"UNLESS names no rule: there is none called {name}", name, self._by_name)
                if name in self._new_names:
                    mistake.hint = f"it is called {self._new_names[name]} now"
                raise mistake
            if name == rule.name:
                raise Mistake(step.place, f"{name} would hold back its own alerts", "name another rule after UNLESS")
            if cycle := cycle_through(self._graph, rule.name, name):
                message = f"these rules would hold each other back, and nobody be paged: {' UNLESS '.join(cycle)}"
                raise Mistake(step.place, message)
            for inhibitor in self._by_name[name]:
                _check_inhibitor(inhibitor, rule.stream, fields, step.place)


def notes_on_inhibitors(rules: Sequence[Rule]) -> list[str]:
    shadows, named = {rule.name for rule in rules if rule.shadow}, named_inhibitors(r for r in rules if not r.shadow)
    pairs = ((name, inhibitor) for name, inhibitors in named.items() for inhibitor in sorted(inhibitors & shadows))
    return [f"{inhibitor} is a SHADOW rule, so it holds back no alert of {name}" for name, inhibitor in pairs]


def _check_sinks(rule: Rule) -> None:
    """Refuses a second alert for a correlated alert's sink, which delivery could not tell from the first."""
    steps = alert_steps(rule)
    for step in filter(is_correlated, steps):
        if any(other is not step and other.needs.target == step.needs.target for other in steps):
            message = f"with GROUP BY or UNLESS, a rule can alert {step.needs.target!r} only once"
            raise Mistake(step.place, message, "give each alert its own rule")


def _check_inhibitor(inhibitor: Rule, stream: Stream, fields: Iterable[str], place: Place) -> None:
    name = inhibitor.name
    if not alert_steps(inhibitor):
        message = f"{name} has no ALERT, so nobody would be told while it holds this alert back"
        raise Mistake(place, message, f"give {name} an ALERT, if only ALERT 'log'")
    if not inhibitor.episodic:
        raise Mistake(place, f"{name} fires on EACH record, so it is never open", f"give {name} an UNTIL instead")
    for field in fields:
        if field not in inhibitor.stream.readable:
            hint = f"SELECT it AS {field}, so that both rules' streams have it under one name"
            raise Mistake(place, f"{name} is on {inhibitor.stream.name}, which has no field {field}", hint)
        (ours, is_masked), (theirs, is_masked_there) = _kind(stream, field), _kind(inhibitor.stream, field)
        if ours.widest is not theirs.widest and not (ours.is_number and theirs.is_number):
            raise Mistake(place, f"{field} is {ours.name} here and {theirs.name} in {name}, so they are never equal")
        if is_masked != is_masked_there:
            message = f"{field} is masked in only one of {stream.name} and {inhibitor.stream.name}"
            raise Mistake(place, message, "alerts are compared by their pseudonyms, so MASK it in both")


def _kind(stream: Stream, name: str) -> tuple[Type, bool]:
    """Returns the type of a field or a key field, and whether it is masked."""
    if field := next((field for field in stream.fields if field.name == name), None):
        return field.type, name in stream.masked_names
    return stream.keys[name].type, stream.keys[name].masked
