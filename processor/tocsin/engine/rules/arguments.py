"""This module hands the values of a rule's expressions to its actions, in the form that each parameter promises."""

from collections.abc import Iterator, Sequence
from typing import Any

from tocsin.language.model.masks import Masker
from tocsin.language.model.rules import Rule, Step
from tocsin.plugin import Field, to_json


def by_step(rule: Rule, values: Sequence[Any], masker: Masker) -> Iterator[tuple[Step, dict[str, Any]]]:
    """Yields each of the rule's steps, with its share of the values by name."""
    remaining = iter(values)
    for step in rule.steps:
        given = dict(zip(step.expressions, remaining, strict=False))
        for name in step.shown:
            expression = step.expressions[name]
            value = to_json([Field(name, expression.type)], [given[name]])[name]
            given[name] = masker.pseudonym(value) if expression.masked else value
        if level := step.level:
            given[level.name] = level.levels[rank_of(given[level.name], level.levels)]
        yield step, given


def rank_of(text: str | None, levels: Sequence[str]) -> int:
    """Returns a level's position. NULL and unknown text count as the highest, so that a doubt still pages."""
    return levels.index(level) if text and (level := text.lower()) in levels else len(levels) - 1
