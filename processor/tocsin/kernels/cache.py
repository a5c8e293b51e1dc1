"""This module keeps each kernel's machine code in a file, and loads it into the process.

Numba's own cache needs Numba to load it, which costs a process half a second and 100 MB. These files need only LLVM.
Numba's cache also misses a change in a function that a kernel calls. Here a file's name has a hash of all that went in:
the kernel, all that it refers to, and the text of this module, `compiling.py` and `lowering.py`. So any edit to those
three compiles every kernel again.
"""

import ctypes
import hashlib
import logging
import os
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, get_args

from tocsin.common import disk_cache
from tocsin.kernels.source import Source, references

log = logging.getLogger(__name__)
_HERE = Path(__file__).parent
_lock = threading.RLock()  # The garbage collector may run a finalizer, and so a kernel, while another is loaded.
unsaved: dict[str, bytes] = {}
"""This holds, by symbol, the code that could not be written to any folder."""


def load(kernel: Source) -> int:
    """Returns the address of a kernel's code. If no folder has it, this compiles it, which can take seconds."""
    import llvmlite.binding as llvm

    with _lock:
        symbol, engine = _symbol(kernel), _engine()
        if not (address := engine.get_function_address(symbol)):
            if (data := _read(symbol)) is None:
                announce()
                data = compiled(kernel)
                keep(kernel, data)
            names, _, code = data.partition(b"\n")
            for name in names.decode().split():
                llvm.add_symbol(name, ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value)
            file = llvm.ObjectFileRef.from_data(code)
            size = sum(section.size() for section in file.sections() if section.is_text())
            engine.add_object_file(file)
            engine.finalize_object()
            address = engine.get_function_address(symbol)
            _name_for_perf(address, size, kernel.name)
        return int(address)


def _name_for_perf(address: int, size: int, name: str) -> None:
    """Adds the kernel to the map in which Linux's perf looks names up, if Python's own variable for that is set."""
    if os.environ.get("PYTHONPERFSUPPORT") == "1":
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW
        with suppress(OSError), os.fdopen(os.open(f"/tmp/perf-{os.getpid()}.map", flags, 0o600), "w") as file:
            file.write(f"{address:x} {size:x} {name}\n")


def has(kernel: Source) -> bool:
    """Returns whether the kernel can be loaded without compiling it."""
    return _read(_symbol(kernel)) is not None


def compiled(kernel: Source) -> bytes:
    """Returns a line with the names of the C functions that the kernel calls, and then its object code."""
    from tocsin.kernels.compiling import compile_kernel

    names, code = compile_kernel(kernel, _symbol(kernel), target_machine())
    return " ".join(names).encode() + b"\n" + code


def keep(kernel: Source, data: bytes) -> None:
    """Keeps what `compiled` returned: on disk if it can, and otherwise for the life of this process."""
    if not disk_cache.write(symbol := _symbol(kernel), data):
        if not unsaved:
            log.warning("machine code can't be saved, so each start compiles it: set XDG_CACHE_HOME to a folder for it")
        unsaved[symbol] = data


@cache
def announce() -> None:
    """Logs that kernels are being compiled, once in a process."""
    log.info("this run takes longer, because it compiles machine code that later runs will reuse")


def target_machine() -> Any:
    """Returns a target with no processor's extensions, so that an image's code runs on any node and rounds alike."""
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


def _symbol(kernel: Source) -> str:
    digest = hashlib.sha256(f"{_environment()} {_digest(kernel.function)}".encode())
    return f"{kernel.name}.{digest.hexdigest()[:20]}"


def _read(symbol: str) -> bytes | None:
    return unsaved.get(symbol) or disk_cache.read(symbol)


@cache
def _environment() -> str:
    import llvmlite.binding as llvm

    compiler = b"".join((_HERE / name).read_bytes() for name in ("compiling.py", "lowering.py", "cache.py"))
    return f"{sys.implementation.cache_tag} {llvm.get_process_triple()} {hashlib.sha256(compiler).hexdigest()}"


def _digest(value: Any) -> str:
    """Returns a text that changes whenever the value changes in a way that could affect a kernel's code."""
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
        code = value.__code__
        if value.__doc__:  # It is the first constant, and rewording it shouldn't cost a compilation.
            code = code.replace(co_consts=(None, *code.co_consts[1:]))
        parts = [code, *references(value).values(), *cells, *value.__annotations__.values()]
    else:
        parts = [part for field in getattr(value, "layout", {}).items() for part in field]
    return hashlib.sha256(repr((value.__name__, list(map(_digest, parts)))).encode()).hexdigest()
