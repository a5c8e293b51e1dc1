"""This module works out which rules hold back which others' alerts, by `ALERT ... UNLESS rule`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tocsin.language.model.rules import Rule, Step

Graph = Mapping[str, Iterable[str]]
"""This has the names of each rule's inhibitors, by the rule's name."""


def alert_steps(rule: Rule) -> list[Step]:
    return [step for step in rule.steps if step.action.name == "ALERT"]


def is_correlated(step: Step) -> bool:
    """Returns whether an ALERT has GROUP BY or UNLESS."""
    return "group by" in step.call.arguments or "unless" in step.call.arguments


def needs_correlator(rules: Iterable[Rule]) -> bool:
    return any(is_correlated(step) for rule in rules if not rule.shadow for step in alert_steps(rule))


def unless_options(rule: Rule) -> Iterator[tuple[Step, str, Sequence[str]]]:
    """Yields each UNLESS of a rule, as its step, the rule that it names, and the fields after ON."""
    for step in alert_steps(rule):
        for option in step.call.arguments.get("unless", ()):
            yield step, option["unless"], option.get("on", ())


def can_inhibit(rule: Rule) -> bool:
    """Returns whether a rule has episodes that somebody is told of. Only those may keep other alerts back."""
    return rule.episodic and not rule.shadow and bool(alert_steps(rule))


def inhibitors_by_rule(rules: Sequence[Rule]) -> dict[str, set[str]]:
    """Returns the inhibitors that are in force, by the name of the rule that they hold back.

    Stored rules come and go one by one, so an UNLESS may name a rule that is gone, or be part of a cycle. Such an
    UNLESS is left out, so that its alerts are sent.
    """
    able, named = {rule.name for rule in rules if can_inhibit(rule)}, named_inhibitors(rules)
    in_force = {name: (others & able) - _leading_to(named, name).keys() - {name} for name, others in named.items()}
    return {name: others for name, others in in_force.items() if others}


def named_inhibitors(rules: Iterable[Rule]) -> dict[str, set[str]]:
    graph: dict[str, set[str]] = defaultdict(set)
    for rule in rules:
        for _, inhibitor, _ in unless_options(rule):
            graph[rule.name].add(inhibitor)
    return dict(graph)


def cycle_through(graph: Graph, name: str, inhibitor: str) -> list[str]:
    """Returns the names along a cycle that starts with this UNLESS, or an empty list if there is none."""
    following, cycle = _leading_to(graph, name), [name, inhibitor]
    while cycle[-1] != name:
        if cycle[-1] not in following:
            return []
        cycle.append(following[cycle[-1]])
    return cycle


def _leading_to(graph: Graph, name: str) -> dict[str, str]:
    """Returns the rules that the named one holds back, directly or not, each with the next rule on the way to it."""
    if not any(inhibitor in graph for inhibitor in graph.get(name, ())):
        return {}  # It is on no cycle, and the callers ask for nothing else.
    held = defaultdict(list)
    for rule, inhibitors in graph.items():
        for inhibitor in inhibitors:
            held[inhibitor].append(rule)
    following: dict[str, str] = {}
    reached = [name]
    for inhibitor in reached:
        for rule in held[inhibitor]:
            if rule not in following:
                following[rule] = inhibitor
                reached.append(rule)
    return following
