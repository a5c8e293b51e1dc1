"""Samples an input that may have many parts."""

import os
import re
from dataclasses import replace
from pathlib import Path

from tocsin.files.inputs.parts.file_set import FileSet, is_url
from tocsin.files.inputs.parts.hive import folder_values
from tocsin.language.catalog import Catalog
from tocsin.starter.samples import Sample, of_opened

_MOST_PARTS, _DOCUMENTS_A_PART = 20, 100
_LAYOUT = re.compile("year|month|day|hour|minute|partition", re.IGNORECASE)
"""These folders say how an archive was cut up, and nothing that rules need."""


def of_files(files: FileSet, catalog: Catalog, folder: Path) -> Sample:
    """Samples the first records of parts from all over the input. Its path is written from `folder`, for the plan."""
    place = files.places[0]
    origin = "FILE", place if is_url(place) else os.path.relpath(Path(place).expanduser(), folder)
    words = [word for word in place.split("/") if word.strip(".") and not re.search(r"[*?\[=]", word)]
    name = words[-1].partition(".")[0] if words else "records"
    parts = files.parts[:: -(-len(files.parts) // _MOST_PARTS)]
    samples, most = [], _DOCUMENTS_A_PART if parts[1:] else None
    for part in parts:
        whole = of_opened(part.tree.open(part.path, part.entry), part.tree.address(part.path), name, origin, catalog)
        values = {key: value for key, value in folder_values(part).items() if not _LAYOUT.fullmatch(key)}
        # A document's own members come first, and keep their values.
        documents = [each | values | each if isinstance(each, dict) else each for each in whole.documents[:most]]
        samples.append(replace(whole, documents=documents, keys=whole.keys and whole.keys[:most]))
    samples = [each for each in samples if each.documents] or samples
    return replace(
        samples[0],
        documents=[document for each in samples for document in each.documents],
        has_types=all(each.has_types for each in samples),
        keys=[key for each in samples for key in each.keys or ()] if all(each.keys for each in samples) else None,
    )
