"""These are the operations of a kernel that plain Python has no words for. None can be called from Python.

`lowering.py` has the code for each.
"""

from collections.abc import Callable
from typing import Any, NewType, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")
CInt = NewType("CInt", int)
"""This is a C `int`, which has 32 bits."""


def external(declaration: Callable[P, R]) -> Callable[P, R]:
    """Declares a C function of CPython or of the C library by its name and its annotations."""
    declaration.is_external = True  # type: ignore[attr-defined]
    return declaration


class Kinds(tuple[Any, ...]):
    """This lists the kinds of several words. `load_like` takes it in place of an example."""


def none() -> Any:
    """Returns the address of Python's None."""
    raise NotImplementedError


def view(kind: type[T], word: Any) -> T:
    """Takes a word as another kind: an address as a pointer or a struct, or a whole number's bits as a float."""
    raise NotImplementedError


def word_of(value: Any) -> int:
    """Returns the address that a pointer or a struct stands for, or the bits of a float."""
    raise NotImplementedError


def call(function: int, *arguments: Any) -> int:
    """Calls the C function at an address. Its arguments and its result are words."""
    raise NotImplementedError


def load_like(example: T, words: Any) -> T:
    """Reads numbers in the shape of the example, which is a number or a tuple of them."""
    raise NotImplementedError


def store_all(words: Any, value: Any) -> None:
    """Writes what `load_like` reads."""
    raise NotImplementedError


def checked_add(a: int, b: int) -> tuple[int, bool]:
    """Returns the sum, wrapped around to 64 bits, and whether it overflowed. The next two do likewise."""
    raise NotImplementedError


def checked_subtract(a: int, b: int) -> tuple[int, bool]:
    raise NotImplementedError


def checked_multiply(a: int, b: int) -> tuple[int, bool]:
    raise NotImplementedError


def prefetch(pointer: Any) -> None:
    """Asks the processor to fetch memory that will soon be read."""
    raise NotImplementedError


def copy_bytes(target: Any, source: Any, size: int) -> None:
    """Copies bytes as `memmove` does, so the source and the target may overlap."""
    raise NotImplementedError


def clear_bytes(target: Any, size: int) -> None:
    raise NotImplementedError


@external
def abort() -> None: ...
