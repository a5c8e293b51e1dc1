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
from tempfile import NamedTemporaryFile
from types import CodeType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any, get_args

if TYPE_CHECKING:
    from tocsin.kernels.kernel import Kernel

log = logging.getLogger(__name__)
_HERE = Path(__file__).parent
_lock = threading.Lock()


def folders() -> list[Path]:
    """The first is beside the package's bytecode. The second is for an installation that can't be written to."""
    own = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (It never raises.)
    return [_HERE / "__pycache__" / "machine-code", Path(own, "tocsin", "machine-code")]


def load(kernel: "Kernel[..., Any]") -> int:
    """Gives the address of a kernel's code. If no folder has it, this compiles it, which takes up to a few seconds."""
    import llvmlite.binding as llvm

    with _lock:
        digest = hashlib.sha256(f"{_environment()} {_digest(kernel.function)}".encode()).hexdigest()[:20]
        symbol, engine = f"{kernel.name}.{digest}", _engine()
        if not (address := engine.get_function_address(symbol)):
            names, _, code = (_read(symbol) or _compile(kernel, symbol)).partition(b"\n")
            for name in names.decode().split():
                llvm.add_symbol(name, ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value)
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            address = engine.get_function_address(symbol)
        return int(address)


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


def _read(symbol: str) -> bytes | None:
    for folder in folders():
        with suppress(OSError):
            data = (folder / symbol).read_bytes()
            if hashlib.sha256(data[32:]).digest() == data[:32]:
                return data[32:]
    return None


def _compile(kernel: "Kernel[..., Any]", symbol: str) -> bytes:
    """Gives a line with the names of the C functions that it calls, and then its object code."""
    _announce()
    from tocsin.kernels.compiling import compile_kernel

    names, code = compile_kernel(kernel, symbol, target_machine())
    data = " ".join(names).encode() + b"\n" + code
    for folder in folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            with NamedTemporaryFile(dir=folder, delete=False) as file:
                file.write(hashlib.sha256(data).digest() + data)
            Path(file.name).chmod(0o644)
            Path(file.name).replace(folder / symbol)
            break
    return data


@cache
def _announce() -> None:
    log.info("compiling kernels, which is needed once after an installation")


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
