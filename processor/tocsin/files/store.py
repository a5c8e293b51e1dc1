"""A folder of dumps."""

import contextlib
import os
import time
import uuid
from pathlib import Path

_ABANDONED_AFTER = 3600


class FolderStore:
    """A file appears whole or not at all, and replaces whatever had its name, a link too."""

    def __init__(self, root: Path, durable: bool = True) -> None:
        self._root = root.absolute()
        self._durable = durable
        self._swept = False

    def address(self, path: str) -> str:
        return str(self._root / path)

    def put(self, path: str, content: bytes | None) -> None:
        """None removes the file."""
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
