"""This module caches on disk what is slow to make and the same in every process: machine code and parser tables."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile


def folders() -> list[Path]:
    """Returns the cache's folders. The first is beside the bytecode; the second is for a read-only installation."""
    own = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111 (It never raises.)
    # What is kept here is run as code, so it must never come from the working folder.
    beside_bytecode = Path(__file__).parents[1] / "__pycache__" / "compiled"
    return [beside_bytecode, own / "tocsin/compiled"] if own.is_absolute() else [beside_bytecode]


def read(name: str) -> bytes | None:
    """Returns a cached file's content, or None if no folder has an undamaged copy."""
    for folder in folders():
        with suppress(OSError):
            data = (folder / name).read_bytes()
            if hashlib.sha256(data[32:]).digest() == data[:32]:
                return data[32:]
    return None


def write(name: str, data: bytes) -> bool:
    """Caches a file, and returns whether any folder took it. Its name must change whenever its content would."""
    for folder in folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            with NamedTemporaryFile(dir=folder, delete=False) as file:
                file.write(hashlib.sha256(data).digest() + data)
            Path(file.name).chmod(0o644)
            Path(file.name).replace(folder / name)
            return True
    return False
