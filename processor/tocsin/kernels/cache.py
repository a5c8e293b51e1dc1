"""Keeps each kernel's machine code in a file, and loads it into the process.

Numba's own cache needs Numba to load it, which costs a process half a second and 100 MB. These files need only LLVM.
Numba's cache also misses a change in a function that a kernel calls, where these are named after all that went in.
"""

import ctypes
import hashlib
import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any, get_args

from tocsin.common import disk_cache

if TYPE_CHECKING:
    from tocsin.kernels.kernel import Kernel

log = logging.getLogger(__name__)
_HERE = Path(__file__).parent
_lock = threading.RLock()  # The garbage collector may run a finalizer, and so a kernel, while another is loaded.
unsaved: dict[str, bytes] = {}
"""The code that no folder would take, by symbol."""


def load(kernel: "Kernel[..., Any]") -> int:
    """Gives the address of a kernel's code. If no folder has it, this compiles it, which takes up to a few seconds."""
    import llvmlite.binding as llvm

    with _lock:
        symbol, engine = _symbol(kernel), _engine()
        if not (address := engine.get_function_address(symbol)):
            if (data := _read(symbol)) is None:
                announce()
                keep(kernel, data := compiled(kernel))
            names, _, code = data.partition(b"\n")
            for name in names.decode().split():
                llvm.add_symbol(name, ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value)
            file = llvm.ObjectFileRef.from_data(code)
            size = sum(section.size() for section in file.sections() if section.is_text())
            engine.add_object_file(file)
            engine.finalize_object()
            _name_for_perf(address := engine.get_function_address(symbol), size, kernel.name)
        return int(address)


def _name_for_perf(address: int, size: int, name: str) -> None:
    """Linux's perf finds the names of such code in this file. The variable is the one that Python has for that."""
    if os.environ.get("PYTHONPERFSUPPORT") == "1":
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW
        with suppress(OSError), os.fdopen(os.open(f"/tmp/perf-{os.getpid()}.map", flags, 0o600), "w") as file:
            file.write(f"{address:x} {size:x} {name}\n")


def has(kernel: "Kernel[..., Any]") -> bool:
    """Gives whether the kernel can be loaded without compiling it."""
    return _read(_symbol(kernel)) is not None


def compiled(kernel: "Kernel[..., Any]") -> bytes:
    """Gives a line with the names of the C functions that the kernel calls, and then its object code."""
    from tocsin.kernels.compiling import compile_kernel

    names, code = compile_kernel(kernel, _symbol(kernel), target_machine())
    return " ".join(names).encode() + b"\n" + code


def keep(kernel: "Kernel[..., Any]", data: bytes) -> None:
    """Keeps what `compiled` gave: on disk if it can, and otherwise for the life of this process."""
    if not disk_cache.write(symbol := _symbol(kernel), data):
        if not unsaved:
            log.warning("machine code can't be saved, so each start compiles it: set XDG_CACHE_HOME to a folder for it")
        unsaved[symbol] = data


@cache
def announce() -> None:
    log.info("this run takes longer, because it compiles machine code that later runs will reuse")


def target_machine() -> Any:
    """It assumes no processor's extras, so that an image's code runs on any node, and rounds alike on all."""
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(opt=3, jit=True)


@cache
def _engine() -> Any:
    import llvmlite.binding as llvm

    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))  # Finalizers run kernels to the end.
    return engine


def _symbol(kernel: "Kernel[..., Any]") -> str:
    digest = hashlib.sha256(f"{_environment()} {_digest(kernel.function)}".encode())
    return f"{kernel.name}.{digest.hexdigest()[:20]}"


def _read(symbol: str) -> bytes | None:
    return unsaved.get(symbol) or disk_cache.read(symbol)


@cache
def _environment() -> str:
    import llvmlite.binding as llvm

    compiler = b"".join((_HERE / name).read_bytes() for name in ("compiling.py", "lowering.py", "cache.py"))
    return f"{sys.implementation.cache_tag} {llvm.get_process_triple()} {hashlib.sha256(compiler).hexdigest()}"


def references(function: FunctionType) -> dict[str, Any]:
    """Gives the globals that a function reads, by name."""
    return {name: function.__globals__[name] for name in _names(function.__code__) if name in function.__globals__}


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _digest(value: Any) -> str:
    """Stands for all that a kernel's code depends on through this value."""
    value = getattr(value, "function", value)
    if isinstance(value, FunctionType | type):
        return _digest_of_definition(value)
    if isinstance(value, CodeType):
        return repr((value.co_code, value.co_names, list(map(_digest, value.co_consts))))
    return value.__name__ if isinstance(value, ModuleType) else repr((value, list(map(_digest, get_args(value)))))


@cache
def _digest_of_definition(value: Any) -> str:
    if isinstance(value, FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        parts = [value.__code__, *references(value).values(), *cells, *value.__annotations__.values()]
    else:
        parts = [part for field in getattr(value, "layout", {}).items() for part in field]
    return hashlib.sha256(repr((value.__name__, list(map(_digest, parts)))).encode()).hexdigest()
