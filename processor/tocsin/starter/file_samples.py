"""Samples an input that may have many parts."""

import os
import re
from dataclasses import replace
from pathlib import Path

from tocsin.files.inputs.parts.file_set import FileSet, is_url
from tocsin.files.inputs.parts.hive import folder_values
from tocsin.language.catalog import Catalog
from tocsin.starter.samples import Sample, _of_opened as of_opened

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
    samples, documents = [], []
    for part in parts:
        samples.append(of_opened(part.tree.open(part.path, part.entry), part.tree.address(part.path), name, origin, catalog))
        values = {key: value for key, value in folder_values(part).items() if not _LAYOUT.fullmatch(key)}
        for document in samples[-1].documents[: _DOCUMENTS_A_PART if parts[1:] else None]:
            documents.append(document | values | document if isinstance(document, dict) else document)
    keys = [key for each in samples for key in (each.keys or ())[: _DOCUMENTS_A_PART if parts[1:] else None]]
    has_types = all(each.has_types for each in samples if each.documents)
    return replace(samples[0], documents=documents, has_types=has_types, keys=keys if len(keys) == len(documents) and keys else None)
