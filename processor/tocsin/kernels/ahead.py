"""This module compiles kernels ahead of their first use, in child processes that take Numba's memory with them."""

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
"""Each process takes about 200 MB, and a container's limit on its processors doesn't show in their count."""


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
    """Returns the places in `ALL` of the kernels that have yet to be compiled."""
    return [place for place, kernel in enumerate(ALL) if not cache.has(kernel)]


def compile_missing() -> int:
    """Compiles the kernels that the cache lacks, and returns how many there were.

    This blocks, and it forks, so call it before any thread or Kafka client exists. Raises RunError if a child is
    killed.
    """
    # The first to be imported are compiled last, so that if this is cut short, the next worker notices.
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
    """Makes a child ignore Ctrl-C, which the parent answers, and end when the parent is killed."""

    def end_with_it() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    Thread(target=end_with_it, daemon=True).start()
