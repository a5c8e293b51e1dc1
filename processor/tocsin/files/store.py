"""Where dumps are kept, and a folder as such a place."""

import contextlib
import os
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

_ABANDONED_AFTER = 3600


class Stored(NamedTuple):
    path: str
    size: int
    time: int
    """When it was written, in microseconds."""


class Store(Protocol):
    """Paths are relative, with slashes. A store that is away raises OSError."""

    def address(self, path: str) -> str: ...

    def signed_link(self, path: str) -> str | None:
        """Opens the file for whoever has it. This is quick, and doesn't raise."""

    def put(self, path: str, content: bytes | None) -> None:
        """A file appears whole or not at all. None removes it."""

    def read(self, path: str) -> bytes: ...

    def files(self) -> Iterator[Stored]: ...


class FolderStore:
    """A file appears whole or not at all, and replaces whatever had its name, a link too."""

    def __init__(self, root: Path, durable: bool = True) -> None:
        self._root = root.absolute()
        self._durable = durable
        self._swept = False

    def address(self, path: str) -> str:
        return str(self._root / path)

    def signed_link(self, path: str) -> None:
        return None

    def read(self, path: str) -> bytes:
        return (self._root / path).read_bytes()

    def files(self) -> Iterator[Stored]:
        for file in self._root.rglob("[!.]*"):
            with contextlib.suppress(FileNotFoundError):
                if file.is_file():
                    status = file.stat()
                    yield Stored(file.relative_to(self._root).as_posix(), status.st_size, status.st_mtime_ns // 1000)

    def put(self, path: str, content: bytes | None) -> None:
        target = self._root / path
        if content is None:
            target.unlink(missing_ok=True)
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        self._sweep()
        draft = self._root / f".{uuid.uuid4().hex}.draft"
        try:
            with draft.open("xb") as file:
                file.write(content)
                file.flush()
                self._sync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            self._sync(folder)
        finally:
            os.close(folder)

    def _sync(self, descriptor: int) -> None:
        if self._durable:
            os.fsync(descriptor)

    def _sweep(self) -> None:
        """Removes the drafts of killed workers. A young one may be a live worker's."""
        if not self._swept:
            self._swept = True
            for draft in self._root.glob(".*.draft"):
                with contextlib.suppress(FileNotFoundError):
                    if time.time() - draft.stat().st_mtime > _ABANDONED_AFTER:
                        draft.unlink()
