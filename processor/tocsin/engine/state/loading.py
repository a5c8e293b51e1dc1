"""This module fills a new table from a task's saved state."""

from collections.abc import Generator, Mapping

import numpy as np

from tocsin.columns import Key, Keys, whole_array
from tocsin.engine.state import version1
from tocsin.engine.state.blocks import START, Block, KeyState, SavedKeyStates, in_order
from tocsin.engine.state.checkpoints import VERSION_1, Checkpoints
from tocsin.engine.state.records import STEP, SavedTask
from tocsin.engine.state.table import KeyTable
from tocsin.engine.state.typed_columns import WordColumn


def load(
    checkpoints: Checkpoints, saved: SavedTask, renames: Mapping[str, str]
) -> Generator[None, None, dict[Key, KeyState]]:
    """Fills the table, and yields after each small step so that a worker can poll.

    Returns the orphaned state: the saved values of each key that has some for which the plan has no column. `renames`
    has, for each rule that has been renamed, what was in the names of its columns and what is there now.
    """
    table, weights, sequence = checkpoints.table, {}, 0
    known = table.state_columns
    plain = SavedKeyStates(lambda name: name.startswith("history:") and name not in known, all_packed=True)
    for number, block in in_order(saved.blocks):
        _load_block(table, number, block)
        plain.apply(block)
        weights[number], sequence = block.weight, block.sequence
        yield
    table.removed.clear()
    # A record of version 1 is deleted once its key is written or goes. So it is newer than a block that removes the
    # key, as rescaling writes for each key that arrives.
    for start in range(0, len(saved.keys), STEP):
        plain.by_key |= _load_version_1(table, saved, start)
        yield
    orphaned, keys = {}, list(plain.by_key)
    for start in range(0, len(keys), STEP):
        some = keys[start : start + STEP]
        for key, slot in zip(some, table.find_all(Keys.of(some)).tolist(), strict=True):
            if not _load_plain(table, slot, plain.by_key[key], renames):
                orphaned[key] = plain.by_key[key]
        yield
    checkpoints.adopt(weights, sequence, {key: saved.chunk_names(key) for key in saved.chunks})
    return orphaned


def _load_version_1(table: KeyTable, saved: SavedTask, start: int) -> dict[Key, KeyState]:
    """Loads the typed columns of a step of keys, and returns the rest of their state."""
    keys = saved.keys[start : start + STEP]
    old = zip(keys, saved.key_states_from(start, STEP), strict=True)
    rows = [version1.upgraded(key_state, saved, key, table.state_columns) for key, key_state in old]
    slots = table.find_all(Keys.of(keys), adds=True)
    table.index.notes[slots] = VERSION_1
    for column in table.saved_typed:
        has = np.array([column.name in row for row in rows])
        column.restore_missing(slots[~has])
        if has.any():
            column.load_values(slots[has].tolist(), [row.pop(column.name) for row in rows if column.name in row])
    return {key: row for key, row in zip(keys, rows, strict=True) if row}


def _load_block(table: KeyTable, number: int, block: Block) -> None:
    if block.removed:
        for slot in sorted(table.find_all(Keys.of(block.removed_keys)).tolist(), reverse=True):
            if slot >= 0:
                table.remove(slot)
    keys = block.keys
    slots, whole = table.find_all(keys, adds=True), np.ones(block.length, bool)
    for column in table.saved_typed:
        if column.name not in block.typed:
            column.restore_missing(slots)
            continue
        columns = block.columns(column.name)
        column.restore(slots, columns, lambda: keys)
        if columns.entries is not None:
            whole &= whole_array(columns.columns[START]) == 0
    whole[[each.place for values in block.packed.values() for each in values if each.is_more]] = False
    table.index.notes[slots[whole]] = number
    if block.typed.keys() - table.state_columns.keys():
        table.touch_all(slots)  # Or an edit that brings the column back would find it out of date.


def _load_plain(table: KeyTable, slot: int, key_state: KeyState, renames: Mapping[str, str]) -> bool:
    """Loads one key's sparse values, and returns whether the table has a column for all of them."""
    for old, new in renames.items():
        for name in [name for name in key_state if old in name]:
            key_state[name.replace(old, new)] = key_state.pop(name)
            table.touch(slot)
    for name, value in key_state.items():
        if (column := table.state_columns.get(name)) and not isinstance(column, WordColumn):
            column.load_values([slot], [value])
    return key_state.keys() <= table.state_columns.keys()


def saved_key_states(saved: SavedTask, wanted: SavedKeyStates) -> dict[Key, KeyState]:
    """Returns the wanted state columns of each key, for a caller that has no table for the task."""
    for _, block in in_order(saved.blocks):
        wanted.apply(block)
    for start in range(0, len(saved.keys), STEP):
        for key, key_state in zip(saved.keys[start : start + STEP], saved.key_states_from(start, STEP), strict=True):
            key_state = {name: value for name, value in key_state.items() if wanted.is_wanted(name)}
            if key_state := version1.upgraded(key_state, saved, key, {}):
                wanted.by_key[key] = key_state
    return wanted.by_key
