"""This module has the kinds of memory that Python and kernels share. Each is one machine word in a kernel."""

import ctypes
from collections.abc import Sequence
from inspect import get_annotations
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias, TypeVar

import numpy as np

T = TypeVar("T")
if TYPE_CHECKING:
    from _ctypes import _PyCStructType

    Object: TypeAlias = Any
    Ints: TypeAlias = Any
    Floats: TypeAlias = Any
    Bytes: TypeAlias = Any
else:
    _PyCStructType = type(ctypes.Structure)

    class Object:
        """This stands for any Python object. A kernel has its address, and works on it through `cpython`."""

    class Ints:
        """This points to 64-bit integers. Python passes an array. In a kernel, `p + n` points `n` items on."""

    class Floats:
        """This points to doubles."""

    class Bytes:
        """This points to bytes. Python passes an array, or anything else that has a buffer."""


DTYPES: dict[Any, np.dtype[Any]] = {Ints: np.dtype(np.int64), Floats: np.dtype(np.float64), Bytes: np.dtype(np.uint8)}
SCALARS = {int, bool, float}
_START_OF_DATA = object.__basicsize__
_word_at = ctypes.c_int64.from_address


def address_of(array: Any, kind: Any = Bytes) -> int:
    """Returns the address of an array's first item. It holds for as long as the array lives and keeps its size."""
    if type(array) is not np.ndarray:
        array = np.frombuffer(array, DTYPES[kind])
    elif not array.flags.c_contiguous or (kind is not Bytes and array.dtype != DTYPES[kind]):
        raise TypeError(f"a kernel takes a contiguous array of {DTYPES[kind]}, and this one is not")
    # This is what PyArray_DATA reads. `array.ctypes` takes ten times as long, which tells on a batch of one record.
    return _word_at(id(array) + _START_OF_DATA).value


def c_type(kind: Any) -> Any:
    """Returns the ctypes type of the word that holds a value of this kind."""
    return ctypes.c_double if kind is float else ctypes.c_int64


def as_word(value: Any, kind: Any) -> Any:
    """Returns what a kernel gets for a value of this kind. The caller keeps the value alive."""
    if kind in SCALARS:
        return value
    if kind is Object:
        return id(value)
    if value is None:
        return 0
    if kind in DTYPES and not isinstance(value, ctypes.c_int64):
        return value if type(value) is int else address_of(value, kind)
    return value.address


class Many(tuple[T, ...]):
    """A `Many` is a fixed list of structs or whole numbers. A kernel can index it, and take its `len`."""

    def __init__(self, items: Sequence[T]) -> None:
        words: list[Any] = [len(items), *(getattr(item, "address", item) for item in items)]
        self._words = (ctypes.c_int64 * len(words))(*words)
        self.address = ctypes.addressof(self._words)


class _Pointer:
    """This is a field that holds an address. Python reads and writes its target, which the struct keeps alive."""

    def __init__(self, name: str, kind: Any) -> None:
        self._name, self._word, self._kind = name, f"{name}_address", kind

    def __set__(self, struct: "Struct", value: Any) -> None:
        setattr(struct, self._word, as_word(value, self._kind))
        struct.__dict__[self._name] = value


class _StructType(_PyCStructType):
    def __init__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> None:
        super().__init__(name, bases, namespace)
        own = {n: kind for n, kind in get_annotations(cls).items() if not str(kind).startswith("typing.ClassVar")}
        if own:
            cls._fields_ = [(n if k in SCALARS else f"{n}_address", c_type(k)) for n, k in own.items()]
        cls.layout = {**getattr(cls, "layout", {}), **own}
        for field, kind in own.items():
            if kind not in SCALARS:
                setattr(cls, field, _Pointer(field, kind))


class Struct(ctypes.Structure, metaclass=_StructType):
    """A struct's fields are its class's annotations, one word each. Both Python and kernels read and write them.

    A field is a number, a pointer, an `Object`, a `Many` or another struct. One that isn't given starts as zero. Where
    a kernel has written a pointer, Python finds it under the field's name with `_address` added.
    """

    layout: ClassVar[dict[str, Any]]

    def __init__(self, **fields: Any) -> None:
        for name, value in fields.items():
            setattr(self, name, value)

    @property
    def address(self) -> int:
        return ctypes.addressof(self)

    @classmethod
    def at(cls, address: int) -> Self:
        """Views memory that something else owns."""
        return cls.from_address(address)

    def __hash__(self) -> int:
        return id(self)
