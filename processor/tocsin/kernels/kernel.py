"""This module has the `kernel` decorator, and the list of all functions that it has been applied to."""

import ctypes
from collections.abc import Callable
from functools import cached_property
from typing import Any, Generic, ParamSpec, TypeVar, cast

from tocsin.kernels import cache
from tocsin.kernels.memory import Object, as_word, c_type
from tocsin.kernels.source import Source

P = ParamSpec("P")
R = TypeVar("R")
ALL: list["Kernel[..., Any]"] = []
"""This lists the kernels of all modules that have been imported so far."""


class Kernel(Source, Generic[P, R]):
    """A kernel is a function that Numba compiles and Python calls. Its first use loads it, or else compiles it.

    An `Object` that it returns is a new reference. If Python code that it has called raises, so does the kernel once it
    has returned.
    """

    def __init__(self, function: Callable[P, R], name: str | None = None) -> None:
        super().__init__(function, name)
        ALL.append(self)

    @cached_property
    def address(self) -> int:
        """Returns the address of the machine code, for other kernels to `call`."""
        return cache.load(self)

    def load(self) -> None:
        """Loads the code now. A kernel that a finalizer runs needs this, since none can be loaded during shutdown."""
        _ = self.raw

    def __call__(self, *arguments: P.args, **_: P.kwargs) -> R:
        given = zip(arguments, self.kinds.values(), strict=True)
        words = [value if kind is Object else as_word(value, kind) for value, kind in given]
        return cast(R, self.raw(*words))

    @cached_property
    def raw(self) -> Callable[..., Any]:
        """Returns the function with no conversions, for frequent calls. It takes addresses in place of pointers."""
        result = {None: None, Object: ctypes.py_object, bool: ctypes.c_bool}.get(self.result, c_type(self.result))
        kinds = (ctypes.py_object if kind is Object else c_type(kind) for kind in self.kinds.values())
        return ctypes.PYFUNCTYPE(result, *kinds)(self.address)


def kernel(function: Callable[P, R]) -> Kernel[P, R]:
    """Makes a function a kernel that Python can call. Its annotations say what kind each argument is."""
    return Kernel(function)
