"""This module makes firing ids, and ends an episode, which needs nothing of the rule that opened it."""

import hashlib
from operator import attrgetter
from typing import Any

import msgspec

from tocsin.engine.outputs import Outputs
from tocsin.engine.rules.contexts import ActionContext, installed_action
from tocsin.language.catalog import Catalog
from tocsin.plugin import TIME_MIN, Firing, Status

Last = tuple[int, ...]
"""When a rule last fired; and the time and ordinal of its last firing of any status.

If it last fired in SHADOW, a fourth item says when it last fired for real.
"""

_fields_of = attrgetter(*Firing.__slots__)


class Episode(msgspec.Struct, omit_defaults=True):
    opening: Firing
    """This has the annotations and the number of the latest update."""
    origin: list[Any]
    """The part of an id that all of the rule's firings for the key share."""
    memos: list[tuple[str, bytes]]
    levels: dict[str, tuple[int, int]] = {}
    """For each step whose level may rise, by name: the position of its memo, and the highest rank so far."""
    values: dict[str, Any] = {}
    """What the alerting actions were given at its start or its last rise, by fingerprint. `shadows.py` needs them."""


def firing_id(origin: list[Any], latest: int, ordinal: int, status: Status) -> str:
    return hashlib.sha256(msgspec.json.encode([*origin, latest, ordinal, status])).hexdigest()[:32]


def next_ordinal(last: Last | None, latest: int) -> int:
    return last[2] + 1 if last and last[1] == latest else 0


def fired_at(last: Last | None, counts_shadows: bool) -> int:
    """Returns when a rule last fired, or TIME_MIN. A shadow firing has told nobody, so it throttles no real one."""
    if last is None:
        return TIME_MIN
    return last[0] if counts_shadows or len(last) == 3 else last[3]


def end_episode(episode: Episode, last: Last, latest: int, catalog: Catalog, outputs: Outputs, **changes: Any) -> Last:
    """Resolves an episode, and returns the new `Last`. `changes` are the fields that differ from the opening firing.

    An end is never dated before its start, and its id never goes by an earlier time than the last firing's.
    """
    if not episode.memos:
        # It leaves no firing and takes no ordinal, but a THROTTLE goes by the rule's time whatever its actions are.
        return (last[0], latest, -1, *last[3:]) if latest > last[1] else last
    latest, changes["time"] = max(latest, last[1]), max(changes["time"], episode.opening.time)
    ordinal = next_ordinal(last, latest)
    id = firing_id(episode.origin, latest, ordinal, "resolved")
    firing = Firing(*_fields_of(episode.opening))  # `dataclasses.replace` takes three times as long.
    firing.id, firing.status, firing.annotations = id, "resolved", dict(firing.annotations)
    for name, value in changes.items():
        setattr(firing, name, value)
    context = ActionContext(outputs, lambda: firing)
    for name, memo in episode.memos:
        action = installed_action(catalog, name, firing)
        context.run(action, action.resolve, msgspec.json.decode(memo))
    context.publish(listed=True)
    return last[0], latest, ordinal, *last[3:]
