"""Kernels are Python functions that Numba compiles to machine code. This package has what it takes to write one.

A kernel is made of numbers, tuples, loops and the pointers in `memory`. It may call any other such function, and the
primitives in `primitives`. It allocates no arrays, raises nothing and checks no bounds, so its caller sizes its output.

Start with `kernel.py`, and see `columns/packed.py` for a small example. `cache.py` keeps the machine code, and
`ahead.py` fills that cache. Only `compiling.py` and `lowering.py` import Numba.
"""

from tocsin.kernels.kernel import Kernel, kernel
from tocsin.kernels.memory import Bytes, Floats, Ints, Many, Object, Struct, address_of

__all__ = ["Bytes", "Floats", "Ints", "Kernel", "Many", "Object", "Struct", "address_of", "kernel"]
