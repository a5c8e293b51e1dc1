"""Keeps generated files and expected results from one run to the next.

A file is named after the function's arguments and the source that made it, so an edit can't leave a stale one in use.
"""

import hashlib
import inspect
import pickle
import re
import shutil
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TypeVar

from benchmarks.environments import CACHE

T = TypeVar("T")

FOLDER = CACHE / "data"


def cached_file(write: Callable[..., None]) -> Callable[..., Path]:
    """Turns a function that writes to its first argument into one that takes the others and returns the path."""

    @wraps(write)
    def path_of(*arguments: object) -> Path:
        name = re.sub(r"[^\w.]+", "_", "-".join(map(str, [write.__module__, write.__name__, *arguments])))
        path = FOLDER / f"{name}-{_digest(write)}"
        if not path.exists():
            FOLDER.mkdir(parents=True, exist_ok=True)
            for stale in FOLDER.glob(f"{name}-*"):
                shutil.rmtree(stale) if stale.is_dir() else stale.unlink()
            write(unfinished := path.with_name(f"{path.name}.part"), *arguments)
            unfinished.replace(path)
        return path

    return path_of


def cached(compute: Callable[..., T]) -> Callable[..., T]:
    """The arguments are told apart by their text."""

    @cached_file
    @wraps(compute)
    def path_of(path: Path, *arguments: object) -> None:
        path.write_bytes(pickle.dumps(compute(*arguments)))

    return wraps(compute)(lambda *arguments: pickle.loads(path_of(*arguments).read_bytes()))


def _digest(function: Callable[..., object]) -> str:
    """Covers the function's own module, the modules beside it that it imports, and this package's generators."""
    own = inspect.getmodule(function)
    beside = [
        module for _, module in inspect.getmembers(own, inspect.ismodule) if module.__package__ == own.__package__
    ]
    sources = [*(Path(module.__file__) for module in (own, *beside)), *sorted(Path(__file__).parent.glob("*.py"))]
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:12]
