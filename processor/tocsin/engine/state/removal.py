"""These kernels remove keys from their table, once no lifetime and no group keeps them."""

from tocsin.engine.program.values import BARE, NULL_WORD, boxed
from tocsin.engine.state.key_index import KeyIndex, Part, record_at, remove, reset, touch
from tocsin.engine.state.logs import Log
from tocsin.kernels import Ints, Many, Struct, kernel
from tocsin.kernels.cpython import Py_DecRef, PyDict_DelItem, PyDict_GetItem, PyDict_SetItem, PyDict_Size
from tocsin.kernels.primitives import view


class Keepers(Struct):
    """This lists what can keep a key: typed columns by their offsets, and sparse ones by their dicts' addresses."""

    index: KeyIndex
    sparse: Many[int]
    is_mortal: int
    seen: Many[int]
    """These are the lifetimes' `Seen` columns. A key's is NULL once that lifetime is over."""
    pinning_logs: Many[int]
    pinning_sparse: Many[int]
    """This and `pinning_logs` have the columns of groups, which are never forgotten."""


class Ending(Struct):
    """This lists what the end of one lifetime clears."""

    keepers: Keepers
    parts: Many[Part]
    pins_key: Many[int]
    """These are the words of the columns that only a FORGET AFTER in the plan may clear."""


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
    """Removes the keys that nothing keeps. The slots must fall, since a key that goes changes the last one's slot."""
    for n in range(count):
        if not touch_if_kept(keepers, slots[n]):
            remove_key(keepers.index, keepers.sparse, slots[n])


@kernel
def end_if_plain(ending: Ending, slot: int, present: int) -> int:
    """Ends the lifetime of a key that has nothing to keep or to tell of. Returns 0 for any other.

    Episodes and dumps are in sparse columns, so a key with any sparse value is left to Python.
    """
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


@kernel
def remove_key(index: KeyIndex, sparse: Many[int], slot: int) -> None:
    """Removes a key's record and its sparse values, whose dicts are at these addresses. The last key takes the slot."""
    remove(index, slot)
    freed, last = boxed(slot, False, BARE), boxed(index.count, False, BARE)
    for n in range(len(sparse)):
        if PyDict_Size(sparse[n]):
            if PyDict_GetItem(sparse[n], freed):
                PyDict_DelItem(sparse[n], freed)
            moved = PyDict_GetItem(sparse[n], last)
            if moved:
                PyDict_SetItem(sparse[n], freed, moved)
                PyDict_DelItem(sparse[n], last)
    Py_DecRef(freed)
    Py_DecRef(last)


def has_sparse_values(sparse: Many[int], slot: int) -> bool:
    number, found = boxed(slot, False, BARE), False
    for n in range(len(sparse)):
        found = found or PyDict_GetItem(sparse[n], number) != 0
    Py_DecRef(number)
    return found
