"""A `FileSet` is what the user gave as one input. This module turns it into a list of parts."""

import os
import re
import stat
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from tocsin.common.errors import UsageError
from tocsin.files.dumps.object_store import ObjectStore
from tocsin.files.inputs.frame import Frame
from tocsin.files.inputs.opening import STANDARD_INPUT
from tocsin.files.inputs.parts.trees import MOST_PARTS, Bucket, Disk, Entry, too_many
from tocsin.files.inputs.parts.walking import Part, walk

OpenStore = Callable[[str], ObjectStore]
"""This returns the object store at a URL, with the user's settings."""

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+]*://")
_IN_BUCKET = re.compile(r"(?P<scheme>s3|s3a|gs|az)://(?P<bucket>[\w.-]+)(/(?P<path>(?!.*\?[^/]*=).*))?")
_WILD = re.compile(r"[*?\[]")
_DISK = Disk()


def is_url(place: str) -> bool:
    return bool(_URL.match(place))


def located(place: str, folder: Path) -> str:
    """Returns a path or URL that was written in a file of this folder, as it is seen from here."""
    return place if is_url(place) else str(folder / place)


def is_pipe(place: str) -> bool:
    """Tells whether the place can be read only once."""
    try:
        return place == STANDARD_INPUT or stat.S_IFMT(Path(place).stat().st_mode) not in (stat.S_IFREG, stat.S_IFDIR)
    except OSError:
        return False


@dataclass(frozen=True)
class FileSet:
    """This is one or more places, each of which is a file, a folder or a glob, here or in an object store."""

    places: tuple[str, ...]
    open_store: OpenStore | None = field(default=None, compare=False)

    @staticmethod
    def of(given: "str | FileSet") -> "FileSet":
        return FileSet((given,)) if isinstance(given, str) else given

    def __str__(self) -> str:
        return self.places[0] + (f" and {len(self.places) - 1:,} more" if self.places[1:] else "")

    @property
    def exists(self) -> bool:
        try:
            return bool(self.parts)
        except UsageError:
            return False

    @cached_property
    def parts(self) -> list[Part]:
        """Returns the files to read, at least one, and each only once. Raises UsageError.

        They are listed once, so that a second read finds the same ones.
        """
        found: dict[str, Part] = {}
        for place in self.places:
            matched = False
            for part in self._in_bucket(place) if is_url(place.removeprefix("file://")) else _on_disk(place):
                found.setdefault(part.tree.address(part.real), part)
                matched = True
                if len(found) > MOST_PARTS:
                    raise too_many(str(self))
            if not matched:
                problem = "no file matches it" if _WILD.search(place) else "there is no file with records in it"
                raise UsageError(f"can't read {place}: {problem}")
        parts = list(found.values())
        return [part for part in parts if part.entry.size or is_pipe(part.path)] or parts[:1]

    def _in_bucket(self, url: str) -> Iterable[Part]:
        if not (match := _IN_BUCKET.fullmatch(url)) or not self.open_store:  # The URL may hold a secret.
            raise UsageError(
                "an input's URL is s3://BUCKET/PATH, gs://BUCKET/PATH or az://CONTAINER/PATH; "
                "its endpoint and credentials go under [dumps.options]"
            )
        bucket = Bucket(self.open_store(f"{match['scheme'][:2]}://{match['bucket']}"))
        path = match["path"] or ""
        if not path.endswith("/") and (entry := bucket.file(path)) and (entry.size or not bucket.children(path)):
            return [Part(bucket, path, path, entry)]
        steps = [step for step in path.split("/") if step]
        plain = next((n for n, step in enumerate(steps) if _WILD.search(step)), len(steps))
        return walk(bucket, "/".join(steps[:plain]), steps[plain:])


Input = str | FileSet | Frame
"""This is where a source's records are. A text is one place."""


def _on_disk(place: str) -> Iterable[Part]:
    """A path that exists is taken as it is, whatever characters it has. The shell leaves `~` after `=` to us."""
    place = place.removeprefix("file://")
    path = Path(place if os.path.lexists(place) else os.path.expanduser(place))  # noqa: PTH111 (it never raises.)
    top = next(each for each in (path, *path.parents) if os.path.lexists(each))
    steps = path.parts[len(top.parts) :]
    if place != STANDARD_INPUT and top.is_dir() and (not steps or _WILD.search("/".join(steps))):
        return walk(_DISK, str(top) if top.parts else "", steps)
    name = str(path) if place.startswith("~") else place
    try:
        return [Part(_DISK, name, _DISK.real(name), Entry(0 if place == STANDARD_INPUT else path.stat().st_size))]
    except OSError as error:
        raise UsageError(f"can't read {name}: {error.strerror}") from None
