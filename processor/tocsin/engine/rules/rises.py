"""This module updates an open episode whose level, such as an alert's severity, has risen above its highest so far."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from tocsin.engine.outputs import Outputs
from tocsin.engine.rules.arguments import rank_of
from tocsin.engine.rules.contexts import ActionContext, as_json
from tocsin.engine.rules.episodes import Episode, Last, firing_id
from tocsin.language.model.rules import Rule, Step
from tocsin.plugin import Context

Risen = list[tuple[Step, int]]
"""These are steps with their new ranks."""


def risen_steps(rule: Rule, episode: Episode, values: Sequence[Any]) -> Risen:
    """Returns the steps whose level these values raise. A NULL changes nothing, since the episode has paged already."""
    risen, remaining = [], iter(values)
    for step in rule.steps:
        given = dict(zip(step.expressions, remaining, strict=False))
        if not (step.level and step.name in episode.levels) or (text := given[step.level.name]) is None:
            continue
        if (rank := rank_of(text, step.level.levels)) > episode.levels[step.name][1]:
            risen.append((step, rank))
    return risen


def raise_episode(episode: Episode, risen: Risen, last: Last, outputs: Outputs, fields: dict[str, Any]) -> Episode:
    """Makes the firing of a rise, and returns the episode as it is then. `fields` come from the record."""
    opening, memos, levels = episode.opening, list(episode.memos), dict(episode.levels)
    id = firing_id(episode.origin, last[1], last[2], "updated")
    firing = replace(opening, **fields, id=id, status="updated", update=opening.update + 1)
    firing.time, firing.annotations = max(firing.time, opening.time), dict(opening.annotations)
    context = ActionContext(outputs, lambda: firing)
    for step, rank in risen:
        position = levels[step.name][0]
        levels[step.name] = position, rank  # Also if the action fails, or it would fail again on each record.
        context.run(step.action, partial(_rise, step, rank, memos, position), target=step.needs.target)
    context.publish(listed=True)
    opening = replace(opening, annotations=dict(firing.annotations), update=firing.update)
    return Episode(opening, episode.origin, memos, levels, episode.values)


def _rise(step: Step, rank: int, memos: list[tuple[str, bytes]], position: int, context: Context) -> None:
    assert step.level
    name, memo = memos[position]
    memos[position] = name, as_json(step.action.rise(msgspec.json.decode(memo), step.level.levels[rank], context))
