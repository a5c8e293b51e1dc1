"""Takes a key out of its table: its record, and its values in the cells that hold Python's."""

from tocsin.engine.program.values import BARE, boxed
from tocsin.engine.state.key_index import KeyIndex, remove
from tocsin.kernels import Many, kernel
from tocsin.kernels.cpython import Py_DecRef, PyDict_DelItem, PyDict_GetItem, PyDict_SetItem, PyDict_Size


@kernel
def remove_key(index: KeyIndex, sparse: Many[int], slot: int) -> None:
    """`sparse` has the addresses of those cells' dicts. The last key takes the slot."""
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
