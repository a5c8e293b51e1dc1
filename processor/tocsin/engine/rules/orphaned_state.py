"""This module ends the episodes and captures in state that an edited plan has no place for."""

from collections.abc import Iterator, Sequence

import msgspec

from tocsin.engine.outputs import Outputs
from tocsin.engine.rules.captures import CAPTURES_COLUMN, OpenCapture, OpenCaptures, hand_over
from tocsin.engine.rules.episodes import Episode, end_episode
from tocsin.engine.rules.firing import EPISODE_COLUMN, LAST_COLUMN
from tocsin.engine.rules.history import HistoryColumn, history_name
from tocsin.engine.state.blocks import ABOUT, KeyState, SavedKeyStates
from tocsin.engine.state.loading import saved_key_states
from tocsin.engine.state.records import SavedTask, StateWriter
from tocsin.engine.state.table import KeyTable
from tocsin.engine.time.timers import in_key_order
from tocsin.language.model.plan import Plan

_NEEDED = (EPISODE_COLUMN, LAST_COLUMN, CAPTURES_COLUMN, history_name(""))


def close_orphaned_state(
    plan: Plan, outputs: Outputs, lost: KeyState, whole: KeyState, latest: int, orphans: Sequence[OpenCapture] = ()
) -> None:
    """Ends the episodes and captures in `lost`, which is a part of a key's `whole` state.

    `orphans` are further captures to end, whose stream has lost its history.
    """
    for name in (name for name in lost if name.startswith(EPISODE_COLUMN)):
        episode = msgspec.convert(lost[name], Episode)
        last, opening = whole[LAST_COLUMN + name.removeprefix(EPISODE_COLUMN)], episode.opening
        remains = any(rule.stream.name == opening.stream and rule.name == opening.rule for rule in plan.rules)
        reason = "the rule was changed to fire on each record or by another key" if remains else "the rule was removed"
        end_episode(episode, last, latest, plan.catalog, outputs, time=latest, reason=reason)
    for capture in (*orphans, *msgspec.convert(lost.get(CAPTURES_COLUMN, {}), OpenCaptures).values()):
        if capture.deadline is not None:
            table, saved = KeyTable(), lost[history_name(capture.stream)]
            column = table.add_column(HistoryColumn(capture.stream, saved[ABOUT]))
            table.seal()
            column.load_values([table.add(())], [saved])
            hand_over(capture, column.of(0), plan, outputs)


def close_task(plan: Plan, outputs: Outputs, saved: SavedTask, writer: StateWriter) -> Iterator[None]:
    """Ends all that is open in a task that the plan has lost, and deletes its records."""
    by_key = saved_key_states(saved, SavedKeyStates(lambda name: name == "latest" or name.startswith(_NEEDED)))
    for key in in_key_order([key for key, key_state in by_key.items() if len(key_state) > 1]):
        close_orphaned_state(plan, outputs, by_key[key], by_key[key], by_key[key]["latest"]["value"])
        yield
    writer.watermarks(None)
    for part in saved.shuffle:
        writer.shuffle(None, *part)
    for key in saved.keys:
        writer.delete_key(key, saved.chunk_names(key))
    for number in saved.blocks:
        writer.block(number, None)
