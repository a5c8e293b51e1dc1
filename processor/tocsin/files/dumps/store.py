"""This module has the interface of a store of dumps, and the store that is a local folder."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

_ABANDONED_AFTER = 3600


class Stored(NamedTuple):
    """This describes one file in a store."""

    path: str
    size: int
    time: int
    """This is when the file was written, in microseconds."""
    version: str | None = None
    """An object store gives this ETag, which changes when the file does."""


class Store(Protocol):
    """A store keeps files by relative paths with slashes. One that can't be reached raises OSError."""

    is_local: bool
    """A local store is on a file system, so its `put` is quick."""

    def address(self, path: str) -> str:
        """Returns the file's absolute path or URL."""

    def signed_link(self, path: str) -> str | None:
        """Returns a link that opens the file for whoever has it, if it can. This is quick, and doesn't raise."""

    def put(self, path: str, content: bytes | None) -> None:
        """Writes the file, which appears whole or not at all. None removes it."""

    def read(self, path: str) -> bytes: ...

    def files(self) -> Iterator[Stored]: ...


class FolderStore:
    """This is a `Store` in a folder. A new file replaces whatever had its name, even a link."""

    is_local = True

    def __init__(self, root: Path, durable: bool = True) -> None:
        self._root = root.absolute()
        self._durable = durable
        self._swept = False

    def address(self, path: str) -> str:
        return os.path.join(self._root, path)  # noqa: PTH118 (pathlib would cost more than writing a small file.)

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
        if content is None:
            (self._root / path).unlink(missing_ok=True)
            return
        self._sweep()
        try:
            self._write(self.address(path), content)
        except FileNotFoundError:
            (self._root / path).parent.mkdir(parents=True, exist_ok=True)
            self._write(self.address(path), content)

    def _write(self, target: str, content: bytes) -> None:
        """Writes a draft and renames it, in few system calls: each hands the interpreter to the engine's thread."""
        draft = self.address(f".{os.urandom(16).hex()}.draft")
        folder = os.open(target.rpartition("/")[0] or "/", os.O_RDONLY)
        try:
            file = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
            try:
                rest = memoryview(content)
                while rest:
                    rest = rest[os.write(file, rest) :]
                self._sync(file)
            finally:
                os.close(file)
            os.replace(draft, target)  # noqa: PTH105
            self._sync(folder)
        except BaseException:
            Path(draft).unlink(missing_ok=True)
            raise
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
