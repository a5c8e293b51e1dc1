"""This module makes an input of whatever a Python program gives for a stream, a table or the incidents."""

import os
import sys
from collections.abc import Iterable, Mapping
from io import IOBase
from itertools import chain, islice
from typing import Any

from tocsin.common.errors import UsageError
from tocsin.files.inputs.frame import Frame
from tocsin.files.inputs.frames.dicts import Dicts
from tocsin.files.inputs.parts.file_set import FileSet, OpenStore

_KINDS = "a data frame, an Arrow stream, a path, a list of dicts, or a dict of columns"


def as_input(given: Any, name: str, open_store: OpenStore | None = None) -> FileSet | Frame:
    """Returns the input, which can be read many times. Raises UsageError.

    A generator, a reader or a lazy frame is read to its end here, so call this once for each. `name` is the stream's.
    Paths and frames may also come several in a list.
    """
    label = f"<{name}>"
    if isinstance(given, FileSet | Frame):
        return given
    if _is_path(given) or _is_frame(given) or isinstance(given, Mapping):
        items: Iterable[Any] = [first := given]
    elif isinstance(given, Iterable) and not isinstance(given, bytes | IOBase) and getattr(given, "ndim", 1) == 1:
        head = list(islice(rest := iter(given), 1))
        first, items = next(iter(head), None), chain(head, rest)
        if not _is_path(first) and not _is_frame(first):
            return Dicts(label, items)
    else:
        raise UsageError(f"the input for {name} is of the type {type(given).__name__}, and should be {_KINDS}")
    if not _is_path(first):
        from tocsin.files.inputs.frames.columnar import Columnar  # Arrow is slow to import, and takes much memory.
        from tocsin.files.inputs.frames.libraries import chunks_of

        return Columnar(label, chunks_of(list(items), label))
    if not all(map(_is_path, paths := list(items))):
        raise UsageError(f"the input for {name} is a list of paths, but has other things in it too")
    return FileSet(tuple(map(os.fsdecode, paths)), open_store)


def _is_path(given: Any) -> bool:
    return isinstance(given, str | os.PathLike)


def _is_frame(given: Any) -> bool:
    """Tells whether it has named columns. An older pandas, and Polars' LazyFrame, lack Arrow's stream interface."""
    for library, kind in (("pandas", "DataFrame"), ("pandas", "Series"), ("polars", "LazyFrame")):
        if isinstance(given, getattr(sys.modules.get(library), kind, ())):
            return True
    is_record_array = getattr(getattr(given, "dtype", None), "names", None) and given.ndim == 1
    return bool(is_record_array) or hasattr(given, "__arrow_c_stream__")
