"""A function that Python calls and Numba compiles, and the list of all such functions."""

import ctypes
from collections.abc import Callable
from functools import cached_property
from inspect import get_annotations
from types import FunctionType
from typing import Any, Generic, ParamSpec, TypeVar, cast

from tocsin.kernels import cache
from tocsin.kernels.memory import SCALARS, Object, as_word

P = ParamSpec("P")
R = TypeVar("R")
ALL: list["Kernel[..., Any]"] = []
"""Those of the modules that have been imported."""


class Kernel(Generic[P, R]):
    """It is loaded, or else compiled, at its first use. An `Object` that it returns is a new reference.

    If Python code that it has called raises, so does the kernel once it has returned.
    """

    def __init__(self, function: Callable[P, R], name: str | None = None) -> None:
        self.function = cast(FunctionType, function)
        self.name = name or f"{function.__module__}.{function.__name__}"
        self.kinds = get_annotations(function)
        self.result = self.kinds.pop("return")
        ALL.append(self)

    @cached_property
    def address(self) -> int:
        """Where its machine code is, for other kernels to `call`."""
        return cache.load(self)

    def load(self) -> None:
        """A kernel that a finalizer runs is loaded ahead, since that can't be done while Python shuts down."""
        _ = self.raw

    def __call__(self, *arguments: P.args, **_: P.kwargs) -> R:
        words = [
            a if kind is Object else as_word(a, kind) for a, kind in zip(arguments, self.kinds.values(), strict=True)
        ]
        return cast(R, self.raw(*words))

    @cached_property
    def raw(self) -> Callable[..., Any]:
        """The same function with no conversions, for frequent calls. It takes addresses in place of pointers."""
        result = {None: None, Object: ctypes.py_object, bool: ctypes.c_bool}.get(self.result, _word(self.result))
        kinds = (ctypes.py_object if kind is Object else _word(kind) for kind in self.kinds.values())
        return ctypes.PYFUNCTYPE(result, *kinds)(self.address)


def _word(kind: Any) -> Any:
    return SCALARS.get(kind, ctypes.c_int64)


def kernel(function: Callable[P, R]) -> Kernel[P, R]:
    """Lets Python call the function. Its annotations say what each argument is."""
    return Kernel(function)
