"""This module finds Debezium's deletes among the rows of a CSV file."""

from collections.abc import Sequence
from typing import Any

import pyarrow.compute as pc

from tocsin.files.inputs.arrow_values import as_flags, scalar
from tocsin.files.inputs.csv_cells import Cells
from tocsin.plugin._connect import DELETE_MARKS, is_delete
from tocsin.plugin._json_text import json_in

_ROWS = ("before", "after", "source")
"""An export has each of these as a cell of JSON, or as columns such as `after.id`."""


def places_of_marks(header: Sequence[str]) -> list[int]:
    """Returns the columns that it takes to find the deletes, and to give them their keys and times."""
    starts = [name.partition(".")[0] for name in header]
    names = {"__deleted"}
    if "op" in header and ("before" in starts or "after" in starts):
        names |= {"op", "ts_ms", *_ROWS}
    return [place for place, start in enumerate(starts) if start in names]


def deletes_in(cells: Cells, header: Sequence[str]) -> dict[int, Any]:
    """Returns the documents of the rows that are deletes, by position."""
    columns = {header[place]: cells.columns[place] for place in places_of_marks(header)}
    deletes: dict[int, Any] = {}
    if "__deleted" in columns:  # A spreadsheet writes TRUE.
        columns["__deleted"] = pc.utf8_lower(columns["__deleted"])
    for name in DELETE_MARKS.keys() & columns.keys():
        is_marked = pc.equal(columns[name], scalar(DELETE_MARKS[name][0]))
        for n in as_flags(is_marked).nonzero()[0].tolist():
            row = {other: column[n].as_py() for other, column in columns.items()}
            if is_delete(document := _document(row)):
                deletes[n] = document
    return deletes


def _document(row: dict[str, str | None]) -> dict[str, Any]:
    document: dict[str, Any] = {}
    for name, cell in row.items():
        start, _, rest = name.partition(".")
        if not cell or cell.lower() == "null":
            document.setdefault(start, None)
        elif rest:
            others = document.get(start)
            document[start] = (others if type(others) is dict else {}) | {rest: cell}
        else:
            document[name] = (json_in(cell) or cell) if name in _ROWS else cell
    return document
