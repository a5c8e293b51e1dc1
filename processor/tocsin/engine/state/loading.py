"""Fills a new table from a space's saved state."""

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
    """Works in small steps. Gives the cells of each key that has some which the plan has no place for.

    `renames` has, for each rule that has been renamed, what was in the names of its cells and what is there now.
    """
    table, weights, sequence = checkpoints.table, {}, 0
    plain = SavedKeyStates(
        lambda name: name.startswith("history:") and name not in table.state_columns, all_packed=True
    )
    for number, block in in_order(saved.blocks):
        _load_block(table, number, block)
        plain.apply(block)
        weights[number], sequence = block.weight, block.sequence
        yield
    table.removed.clear()
    # A record of version 1 is deleted once its key is written or goes. So it is newer than a block that removes the
    # key, as a move between partitions writes for each key that arrives.
    for start in range(0, len(saved.keys), STEP):
        plain.by_key |= _load_version_1(table, saved, start)
        yield
    left_over, found = {}, list(plain.by_key.items())
    for start in range(0, len(found), STEP):
        some = found[start : start + STEP]
        for slot, (key, state_columns) in zip(
            table.find_all(Keys.of([key for key, _ in some])).tolist(), some, strict=True
        ):
            if not _load_plain(table, slot, state_columns, renames):
                left_over[key] = state_columns
        yield
    checkpoints.adopt(weights, sequence, {key: saved.chunk_names(key) for key in saved.chunks})
    return left_over


def _load_version_1(table: KeyTable, saved: SavedTask, start: int) -> dict[Key, KeyState]:
    """Loads the typed cells of a step of keys, and gives their others."""
    keys = saved.keys[start : start + STEP]
    rows = [
        version1.upgraded(state_columns, saved, key, table.state_columns)
        for key, state_columns in zip(keys, saved.key_states_from(start, STEP), strict=True)
    ]
    slots = table.find_all(Keys.of(keys), adds=True)
    table.index.notes[slots] = VERSION_1
    for column in (column for column in table.typed if column.is_saved):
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
    for column in (column for column in table.typed if column.is_saved):
        if column.name not in block.typed:
            column.restore_missing(slots)
            continue
        column.restore(slots, columns := block.columns(column.name), lambda: keys)
        if columns.entries is not None:
            whole &= whole_array(columns.columns[START]) == 0
    whole[[each.place for values in block.packed.values() for each in values if each.is_more]] = False
    table.index.notes[slots[whole]] = number
    if block.typed.keys() - table.state_columns.keys():
        table.touch_all(slots)  # Or an edit that brings such a cell back would find it out of date.


def _load_plain(table: KeyTable, slot: int, state_columns: KeyState, renames: Mapping[str, str]) -> bool:
    """Returns whether the table has a place for all of them."""
    for old, new in renames.items():
        for name in [name for name in state_columns if old in name]:
            state_columns[name.replace(old, new)] = state_columns.pop(name)
            table.touch(slot)
    for name, value in state_columns.items():
        if (column := table.state_columns.get(name)) and not isinstance(column, WordColumn):
            column.load_values([slot], [value])
    return state_columns.keys() <= table.state_columns.keys()


def saved_key_states(saved: SavedTask, wanted: SavedKeyStates) -> dict[Key, KeyState]:
    """Gives some cells of each key, for whoever has no table for the space."""
    for _, block in in_order(saved.blocks):
        wanted.apply(block)
    for start in range(0, len(saved.keys), STEP):
        for key, state_columns in zip(
            saved.keys[start : start + STEP], saved.key_states_from(start, STEP), strict=True
        ):
            state_columns = {name: value for name, value in state_columns.items() if wanted.is_wanted(name)}
            if state_columns := version1.upgraded(state_columns, saved, key, {}):
                wanted.by_key[key] = state_columns
    return wanted.by_key
