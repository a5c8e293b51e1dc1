"""The variants of a sweep that differ only in their rules run as one plan, so that its streams are computed once."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from tocsin.backtest.history import Trial
from tocsin.language import limits
from tocsin.language.model.expressions import Constant
from tocsin.language.model.rules import Rule
from tocsin.language.syntax import tree
from tocsin.language.syntax.parser import parse


def sharing_streams(variants: Sequence[Trial]) -> list[list[int]]:
    """Groups the positions of trials of one text, which differ in their LETs. A group can run `side_by_side`."""
    if not variants:
        return []
    plan = variants[0].plan
    if any(step.variables for rule in plan.rules for step in rule.steps):  # Each variant would set them in its own way.
        return [[n] for n in range(len(variants))]
    shaping = {*_references([s for s in parse(plan.text) if not isinstance(s, tree.Rule)])}
    alike: dict[tuple[object, ...], list[int]] = {}
    for n, variant in enumerate(variants):
        lets = (value for name, value in variant.plan.scope.lets.items() if name in shaping)
        alike.setdefault(tuple(let.fingerprint if isinstance(let, Constant) else let for let in lets), []).append(n)
    most = limits.RULES // (len(plan.rules) or 1)
    return [group[n : n + most] for group in alike.values() for n in range(0, len(group), most)]


def side_by_side(trials: Sequence[Trial]) -> tuple[Trial, dict[str, tuple[int, str]]]:
    """Returns one trial with the rules of all, and maps each rule's name there to its trial's position and own name."""
    first = trials[0].plan
    if len(trials) == 1:
        return trials[0], {rule.name: (0, rule.name) for rule in first.rules}
    rules: list[Rule] = []
    owners = {}
    for n, trial in enumerate(trials):
        for rule in trial.plan.rules:
            rules.append(replace(rule, name=f"{rule.name} {n}", stream=first.streams[rule.stream.name]))
            owners[rules[-1].name] = n, rule.name
    stages = [replace(stage, rules=tuple(r for r in rules if r.stream.name in stage.own)) for stage in first.stages]
    longest = max(trial.plan.longest_duration for trial in trials)
    plan = replace(first, rules=tuple(rules), stages=tuple(stages), longest_duration=longest)
    return replace(trials[0], plan=plan), owners


def _references(node: Any) -> Iterator[str]:
    """Yields the name of each `?name` in a part of a syntax tree."""
    if isinstance(node, tree.Reference):
        yield node.name
    parts = astuple(node) if isinstance(node, Struct) else node
    if isinstance(parts, Mapping):
        parts = list(parts.values())
    if isinstance(parts, list | tuple):
        for part in parts:
            yield from _references(part)
