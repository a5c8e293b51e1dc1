"""This module knows how other programs lay out their folders: which files hold records, and in what order."""

import json
import re
from collections.abc import Collection

from tocsin.common.errors import UsageError
from tocsin.files.inputs.parts.trees import Tree, below, folder_address

_NO_RECORDS = re.compile(
    r"""\..* | _[^=]*                                # Hadoop's rule, for _SUCCESS, _temporary and .crc files
    | \+tmp | .*\.(tmp|inprogress|_COPYING_)         # parts that are still being written
    | .*\+\d+\+\d+\.(keys|headers)\..*               # what Kafka Connect stores beside the values
    | .*_\$folder\$ | Thumbs\.db | desktop\.ini | README(\.\w+)? | .*\.rql | tocsin\.toml""",
    re.VERBOSE | re.DOTALL,
)
_PACKED = re.compile(r"\.(gz|bz2|xz|zst|lz4)$")
_ROTATED = re.compile(r"(?P<live>.+?)(\.(?P<age>[1-9]\d{0,2})|[-.]\d{4}-?\d\d-?\d\d[-_\d]*)")
_TABLE_LOGS = {"_delta_log": "a Delta", ".hoodie": "a Hudi", "metadata": "an Iceberg"}
_SPARK_LOG = "_spark_metadata"
MARKERS = (*_TABLE_LOGS, _SPARK_LOG)
"""A folder of one of these names may say which of the files beside it count."""


def is_hidden(name: str) -> bool:
    return bool(_NO_RECORDS.fullmatch(name))


def in_order(names: Collection[str]) -> list[str]:
    """Sorts one folder's names. Numbers count by their value, and a rotated log comes before the newer ones."""
    stems = {name: _PACKED.sub("", name) for name in names}

    def place(name: str) -> tuple[object, ...]:
        rotated = _ROTATED.fullmatch(stems[name])
        if rotated and (rotated["live"] in names or rotated["live"].endswith(".log")):
            return _natural(rotated["live"]), 0, -int(rotated["age"] or 0), name
        return _natural(stems[name]), 1, 0, name

    return sorted(names, key=place)


def _natural(name: str) -> list[str | int]:
    return [int(piece) if n % 2 else piece for n, piece in enumerate(re.split(r"([0-9]+)", name))]


def refuse_copies(tree: Tree, folder: str, names: Collection[str]) -> None:
    """Raises UsageError if a file lies beside its own compressed copy, since each record would count twice."""
    for name in names:
        if (plain := _PACKED.sub("", name)) != name and plain in names:
            raise UsageError(
                f"{folder_address(tree, folder)} has both {plain} and {name}, which may hold the same records: "
                "remove one, or choose with a glob"
            )


def committed_names(tree: Tree, folder: str, markers: Collection[str]) -> set[str] | None:
    """Returns the names of the files that count below a folder, or None if all do. `markers` may be in that folder.

    Raises UsageError for a table whose log Tocsin doesn't read.
    """
    for marker in (marker for marker in _TABLE_LOGS if marker in markers):
        names = tree.children(below(folder, marker))
        if any(marker != "metadata" or ".metadata.json" in name for name in names):
            raise UsageError(
                f"{folder_address(tree, folder)} is {_TABLE_LOGS[marker]} table, whose files also hold rows that were "
                "deleted or replaced: export it to a folder of plain Parquet"
            )
    return _spark_names(tree, below(folder, _SPARK_LOG)) if _SPARK_LOG in markers else None


def _spark_names(tree: Tree, log: str) -> set[str] | None:
    """Reads the log of a Spark streaming job, which leaves the files of a failed batch beside those of its retry."""
    entries = tree.children(log)
    batches = {int(found[1]): name for name in entries if (found := re.fullmatch(r"([0-9]+)(\.compact)?", name))}
    if not entries:
        return None
    names: set[str] = set()
    for number in range(max(batches, default=-1), -1, -1):
        try:
            with tree.open(below(log, batches[number]), entries[batches[number]]) as file:
                file.readline()  # This line has the format's version.
                names.update(json.loads(line)["path"].rpartition("/")[2] for line in file)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise UsageError(f"{tree.address(log)} is damaged: batch {number} is missing or can't be read") from None
        if batches[number].endswith(".compact"):  # It lists the files of all earlier batches too.
            break
    return names
