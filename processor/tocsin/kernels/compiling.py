"""This module compiles one kernel to object code. Only a process that finds no cached code imports it, and Numba."""

import re
import zlib
from functools import cache
from inspect import get_annotations
from types import CellType, FunctionType
from typing import Any

import llvmlite.binding as llvm
import numba

from tocsin.kernels import primitives
from tocsin.kernels.lowering import INTRINSICS, numba_type
from tocsin.kernels.memory import DTYPES, Struct
from tocsin.kernels.source import Source, references

# With NumPy's model a division by zero raises nothing, so the code needs none of Numba's run-time support.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}


def compile_kernel(kernel: Source, symbol: str, machine: Any) -> tuple[list[str], bytes]:
    """Returns the names of the C functions that the code calls, and the code, whose entry is called `symbol`."""
    signature = numba_type(kernel.result)(*map(numba_type, kernel.kinds.values()))
    compiled = numba.cfunc(signature, **_OPTIONS)(_for_numba(kernel.function))
    # Each kernel gets a page of its own. If all began at its start, they would evict each other from the caches.
    padding = zlib.crc32(kernel.name.encode()) % 48 * 64
    entry = rf"(?m)^(define .*{re.escape(compiled.native_name)}.*) {{$"
    text = re.sub(entry, rf"\1 align 64 prefix [{padding} x i8] zeroinitializer {{", compiled.inspect_llvm())
    module = llvm.parse_assembly(re.sub(r"(?m)^(attributes .*)\bnoinline\b", r"\1alwaysinline", text))
    for value in (*module.functions, *module.global_variables):
        if value.name == compiled.native_name:
            value.name = symbol
        elif not value.is_declaration and not value.name.startswith("llvm."):
            value.linkage = "internal"
            if value.is_function:  # One function is quicker, and is what a profile can name.
                value.add_function_attribute("alwaysinline")
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    builder.getModulePassManager().run(module, builder)
    declared = (value.name for value in (*module.functions, *module.global_variables) if value.is_declaration)
    names = [name for name in declared if not name.startswith("llvm.")]
    if any(name.startswith(("numba", "NRT")) for name in names):
        raise TypeError(f"the kernel {kernel.name} may raise or allocate, as with a range whose step varies")
    return names, machine.emit_object(module)


def _for_numba(function: FunctionType) -> FunctionType:
    """Returns a copy of the function in which all that it refers to is something that Numba understands."""
    names = {name: _translated(value) for name, value in references(function).items()}
    cells = tuple(CellType(_translated(cell.cell_contents)) for cell in function.__closure__ or ())
    return FunctionType(function.__code__, function.__globals__ | names, function.__name__, None, cells)


def _translated(value: Any) -> Any:
    value = getattr(value, "function", value)
    if isinstance(value, type) and (issubclass(value, Struct) or value in DTYPES):
        return numba_type(value)
    if isinstance(value, primitives.Kinds):
        return numba.types.BaseTuple.from_types(list(map(numba_type, value)))
    return _callable(value) if isinstance(value, FunctionType) else value


@cache
def _callable(function: FunctionType) -> Any:
    if function.__module__ == primitives.__name__ and function.__name__ in INTRINSICS:
        return INTRINSICS[function.__name__]
    if hasattr(function, "is_external"):
        return INTRINSICS["external"](function.__name__, get_annotations(function))
    return numba.njit(_for_numba(function), no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)
