"""Compiles kernels ahead of their first use, in child processes, which take Numba's memory with them when they end."""

import os
import re
import signal
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from importlib import import_module
from multiprocessing import get_context, parent_process
from pathlib import Path
from threading import Thread

from tocsin.common.errors import RunError
from tocsin.kernels import cache
from tocsin.kernels.kernel import ALL

_MAKES_A_KERNEL = re.compile(rb"@(kernel|step|python_step)\b|\b[kK]ernel\(")
_MOST_PROCESSES = 4
"""Each takes about 200 MB, and a container's limit on its processors doesn't show in their count."""


def import_kernels(packages: Iterable[str]) -> None:
    """Imports those of the packages' modules that have kernels."""
    for package in packages:
        for module in _modules_with_kernels(package):
            with suppress(ModuleNotFoundError):  # It belongs to an extra that isn't installed.
                import_module(module)


def _modules_with_kernels(package: str) -> Iterator[str]:
    for folder in map(Path, getattr(import_module(package), "__path__", ())):
        for path in sorted(folder.rglob("*.py")):
            if b"from tocsin." in (text := path.read_bytes()) and _MAKES_A_KERNEL.search(text):
                parts = path.relative_to(folder).with_suffix("").parts
                yield ".".join((package, *parts)).removesuffix(".__init__")


def missing() -> list[int]:
    """Gives the places in `ALL` of the kernels that have yet to be compiled."""
    return [place for place, kernel in enumerate(ALL) if not cache.has(kernel)]


def compile_missing() -> int:
    """Gives how many it has compiled. This forks, so it comes before any thread or Kafka client."""
    # Those that were imported first come last. If this is cut short, the next worker then sees that some are missing.
    places = missing()[::-1]
    if not places:
        return 0
    cache.announce()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    pool = ProcessPoolExecutor(min(cores, len(places), _MOST_PROCESSES), get_context("fork"), _follow_the_parent)
    try:
        for place, code in zip(places, pool.map(_compile, places), strict=True):
            cache.keep(ALL[place], code)
    except BrokenProcessPool:
        raise RunError("a process that compiled Tocsin's kernels was killed, perhaps for want of memory") from None
    finally:
        pool.shutdown(cancel_futures=True)
    return len(places)


def _compile(place: int) -> bytes:
    return cache.compiled(ALL[place])


def _follow_the_parent() -> None:
    """Ctrl-C is the parent's to answer, and a parent that is killed leaves no child behind."""

    def end_with_it() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    Thread(target=end_with_it, daemon=True).start()
