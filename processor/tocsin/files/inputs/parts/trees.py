"""A tree is a place that has files in folders: this machine's file system, or a bucket of an object store."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from io import BufferedReader, BytesIO, RawIOBase
from pathlib import Path
from typing import Any, NamedTuple, Protocol, cast

from tocsin.common.errors import UsageError
from tocsin.files.dumps.object_store import ObjectStore
from tocsin.files.inputs.opening import open_input

MOST_PARTS = 1_000_000
BYTES_A_REQUEST = 4 * 2**20


class Entry(NamedTuple):
    """This describes a file or a folder."""

    size: int | None
    """A folder has no size."""
    is_link: bool = False
    version: str | None = None
    """This is an object's ETag."""


class Tree(Protocol):
    """Paths have slashes. Every method may block, and raises UsageError."""

    def address(self, path: str) -> str:
        """Returns the path as the user would write it."""

    def real(self, path: str) -> str:
        """Returns the path from the tree's root, with no links in it."""

    def children(self, folder: str) -> Mapping[str, Entry]:
        """Returns what the folder holds, by name. It is empty if there is no such folder."""

    def open(self, path: str, entry: Entry) -> BufferedReader: ...


def below(folder: str, name: str) -> str:
    return f"{folder.removesuffix('/')}/{name}" if folder else name


def folder_address(tree: Tree, folder: str) -> str:
    """Returns a folder's name for a message. The closing slash shows where a partition's value ends, to mask it."""
    return below(tree.address(folder), "")


class Disk:
    """This is the `Tree` of this machine."""

    def address(self, path: str) -> str:
        return path or "."

    def real(self, path: str) -> str:
        return os.path.realpath(path)

    def children(self, folder: str) -> Mapping[str, Entry]:
        try:
            with os.scandir(folder or ".") as found:
                return {each.name: entry for each in found if (entry := _entry(each))}
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except OSError as error:
            raise UsageError(f"can't read {folder_address(self, folder)}: {error.strerror}") from None

    def open(self, path: str, entry: Entry) -> BufferedReader:
        return open_input(path)


def _entry(found: os.DirEntry[str]) -> Entry | None:
    """Returns None for a pipe, a socket or a device. A broken link counts as a file, so that reading it fails."""
    if found.is_symlink() and not Path(found).exists():
        return Entry(1, True)
    if found.is_dir():
        return Entry(None, found.is_symlink())
    return Entry(found.stat().st_size, found.is_symlink()) if found.is_file() else None


class Bucket:
    """This is the `Tree` of one bucket. A folder is listed with all that is below it, which takes fewest requests."""

    def __init__(self, store: ObjectStore) -> None:
        self._store = store
        self._folders: dict[str, dict[str, Entry]] = {}

    def address(self, path: str) -> str:
        return self._store.address(path)

    def real(self, path: str) -> str:
        return path

    def file(self, path: str) -> Entry | None:
        """Returns the object that has exactly this key, if there is one."""
        with self._errors(path):
            found = self._store.find(path) if path else None
        return found and Entry(found.size, version=found.version)

    def children(self, folder: str) -> Mapping[str, Entry]:
        if folder not in self._folders:
            self._list(folder)
        return self._folders[folder]

    def open(self, path: str, entry: Entry) -> BufferedReader:
        size = entry.size or 0
        if size > BYTES_A_REQUEST:
            return BufferedReader(_Object(self, path, entry), BYTES_A_REQUEST)
        return BufferedReader(cast(Any, BytesIO(self.read(path, entry, 0, size))))

    def read(self, path: str, entry: Entry, start: int, end: int) -> bytes:
        with self._errors(path):
            return self._store.read_range(path, start, end, entry.version) if start < end else b""

    def _list(self, top: str) -> None:
        folders: dict[str, dict[str, Entry]] = {top: {}}
        with self._errors(below(top, "")):
            for count, found in enumerate(self._store.files(top)):
                if count == MOST_PARTS:
                    raise too_many(self.address(top))
                if not found.size:  # Consoles make empty objects that stand for folders.
                    continue
                folder, _, name = found.path.rpartition("/")
                entry = Entry(found.size, version=found.version)
                while folder not in folders:
                    folders[folder] = {name: entry}
                    (folder, _, name), entry = folder.rpartition("/"), Entry(None)
                if folders[folder].setdefault(name, entry) is not entry:
                    both = folder_address(self, below(folder, name))
                    raise UsageError(f"{both} is both an object and a folder: rename one")
        self._folders |= folders

    @contextmanager
    def _errors(self, path: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UsageError(f"can't read {self.address(path)}: {error}") from None


class _Object(RawIOBase):
    """This is a large object as a file. Only what is read is fetched."""

    def __init__(self, bucket: Bucket, path: str, entry: Entry) -> None:
        self._bucket, self._path, self._entry = bucket, path, entry
        self._size, self._position = entry.size or 0, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._bucket.read(self._path, self._entry, self._position, min(self._position + len(buffer), self._size))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def too_many(address: str) -> UsageError:
    return UsageError(f"{address} has over {MOST_PARTS:,} files: name a folder further down")
