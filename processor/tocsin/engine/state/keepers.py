"""The kernels that let keys go, and what they need to know of the state that keeps a key."""

from tocsin.engine.program.values import NULL_WORD
from tocsin.engine.state.key_index import KeyIndex, Part, record_at, reset, touch
from tocsin.engine.state.logs import Log
from tocsin.engine.state.removal import has_sparse_values, remove_key
from tocsin.kernels import Ints, Many, Struct, kernel
from tocsin.kernels.primitives import view


class Keepers(Struct):
    """Typed cells are given by their offsets in a key's record, and sparse ones by the addresses of their dicts."""

    index: KeyIndex
    sparse: Many[int]
    is_mortal: int
    seen: Many[int]
    """Each lifetime's cell, which is NULL once that is over."""
    pinning_logs: Many[int]
    pinning_sparse: Many[int]
    """These two are the groups, which are never forgotten."""


class Ending(Struct):
    """What the end of one lifetime clears."""

    keepers: Keepers
    parts: Many[Part]
    pins_key: Many[int]
    """The words of the cells that only a FORGET AFTER in the plan may clear."""


@kernel
def touch_if_kept(keepers: Keepers, slot: int) -> bool:
    """Says whether a lifetime or a group still keeps the key, and if so marks it as changed."""
    record, is_kept = record_at(keepers.index, slot), not keepers.is_mortal or _is_pinned(keepers, slot)
    for n in range(len(keepers.seen)):
        is_kept = is_kept or record[keepers.seen[n]] != NULL_WORD
    if is_kept:
        touch(keepers.index, slot)
    return is_kept


@kernel
def remove_unless_kept(keepers: Keepers, slots: Ints, count: int) -> None:
    """The slots are in falling order, since a key that goes changes the last one's slot."""
    for n in range(count):
        if not touch_if_kept(keepers, slots[n]):
            remove_key(keepers.index, keepers.sparse, slots[n])


@kernel
def end_if_plain(ending: Ending, slot: int, present: int) -> int:
    """Ends the lifetime of a key that has nothing to keep or to tell of. Episodes and dumps are in sparse cells."""
    keepers, record = ending.keepers, record_at(ending.keepers.index, slot)
    for n in range(len(ending.pins_key)):
        if record[ending.pins_key[n]] != keepers.index.blank[ending.pins_key[n]]:
            return 0
    if has_sparse_values(keepers.sparse, slot):
        return 0
    reset(keepers.index, slot, ending.parts)
    if not touch_if_kept(keepers, slot):
        remove_key(keepers.index, keepers.sparse, slot)
    return 1


def _is_pinned(keepers: Keepers, slot: int) -> bool:
    for n in range(len(keepers.pinning_logs)):
        log = view(Log, record_at(keepers.index, slot) + keepers.pinning_logs[n])
        if log.first < log.end:
            return True
    return len(keepers.pinning_sparse) > 0 and has_sparse_values(keepers.pinning_sparse, slot)
