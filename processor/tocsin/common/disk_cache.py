"""Keeps on disk what is slow to make and the same in every process: kernels' machine code, and the parser's tables."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile


def folders() -> list[Path]:
    """The first is beside the package's bytecode. The second is for an installation that can't be written to."""
    own = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111 (It never raises.)
    # What is kept here is run as code, so it must never come from the working folder.
    return [Path(__file__).parents[1] / "__pycache__" / "compiled", *([own / "tocsin/compiled"] * own.is_absolute())]


def read(name: str) -> bytes | None:
    """Gives None if no folder has the file, or only a damaged one."""
    for folder in folders():
        with suppress(OSError):
            data = (folder / name).read_bytes()
            if hashlib.sha256(data[32:]).digest() == data[:32]:
                return data[32:]
    return None


def write(name: str, data: bytes) -> bool:
    """Gives whether any folder took the file. Its name must change whenever its content would."""
    for folder in folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            with NamedTemporaryFile(dir=folder, delete=False) as file:
                file.write(hashlib.sha256(data).digest() + data)
            Path(file.name).chmod(0o644)
            Path(file.name).replace(folder / name)
            return True
    return False
