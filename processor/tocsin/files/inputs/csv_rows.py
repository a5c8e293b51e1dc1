"""This module reads CSV, and finds its header by the names that the plan declares."""

import csv
import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tocsin.common.errors import UsageError
from tocsin.files.inputs.arrow_columns import ArrowArray, as_column, completed, plain_values
from tocsin.files.inputs.arrow_values import as_flags, from_numpy, scalar
from tocsin.files.inputs.csv_cells import UNSEEN, Cells, read_cells, require_utf8
from tocsin.files.inputs.csv_deletes import deletes_in, places_of_marks
from tocsin.files.inputs.documents import loosely
from tocsin.files.inputs.lines import MAX_LINE_BYTES
from tocsin.files.inputs.rows import Rows
from tocsin.files.inputs.spellings import SHORTENED, Ambiguous, Spellings, lost_digits
from tocsin.language.model.sources import Source
from tocsin.plugin import Decoded, Field, Step, Type, did_you_mean, first_members, from_text, quote, walk

log = logging.getLogger(__name__)

DELIMITERS = ",;\t|"
_LINES_ABOVE_HEADER = 50


@dataclass
class _Header:
    delimiter: str
    cells: list[str]
    places: list[int | None]
    """This has the column of each declared field."""
    within: dict[str, tuple[Step, ...]]
    """These fields are in the JSON that their column holds, and these steps lead there."""


def read_csv(blocks: Iterator[bytes], name: str, source: Source) -> Iterator[Rows]:
    header, line, rest = _find_header(blocks, name, source)
    spellings, declared = Spellings(), {place for place in header.places if place is not None}
    places = sorted({*declared, *places_of_marks(header.cells)})
    for cells in read_cells(chain([rest], blocks), name, line, header.delimiter, len(header.cells), places):
        if (records := _records(cells, header)).raw:
            yield _convert(records, header, spellings, name, source)


def _find_header(blocks: Iterator[bytes], name: str, source: Source) -> tuple[_Header, int, bytes]:
    """Returns the header, the number of the next line, and the rest of the header's block."""
    required = source.key_places
    required += [] if source.time_field is None else [source.time_field]
    required = [place for place in required if not source.declared[place].in_folder]
    best = _Header(",", [], [None] * len(source.fields), {})
    for number, (line, rest) in enumerate(islice(_lines(blocks), _LINES_ABOVE_HEADER), start=1):
        require_utf8(line, name, number)
        header = max((_as_header(line, delimiter, source) for delimiter in DELIMITERS), key=_fit)
        if _fit(header)[0] and all(header.places[n] is not None for n in required):
            _check_columns(header, name, source)
            return header, number + 1, bytes(rest)
        best = max(best, header, key=_fit)
    missing = next((n for n in required if best.places[n] is None), 0)
    raise UsageError(_no_column(name, source.fields[missing].name, best.cells, source))


def _lines(blocks: Iterable[bytes]) -> Iterator[tuple[bytes, memoryview]]:
    """Yields each line with what follows it in its block."""
    for block in blocks:
        for line in re.finditer(rb"[^\r\n]*(\r\n?|\n)|[^\r\n]+", block):
            yield line[0], memoryview(block)[line.end() :]


def _cells_of(row: bytes, delimiter: str) -> list[str]:
    """Splits one row that may be a header, and so can be of any width."""
    csv.field_size_limit(2 * MAX_LINE_BYTES)
    cells = next(csv.reader([row.decode().lstrip(UNSEEN)], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip().strip(UNSEEN).strip() for cell in cells]


def _as_header(line: bytes, delimiter: str, source: Source) -> _Header:
    cells = _cells_of(line, delimiter)
    exact = {cell: n for n, cell in enumerate(cells)}
    declared = {field.name for field in source.fields}
    loose = {loosely(cell): n for n, cell in enumerate(cells) if cell not in declared}

    within: dict[str, tuple[Step, ...]] = {}

    def place(field: Field) -> int | None:
        """Returns the field's column. Exports that flatten nested values head a column with its path."""
        path = ".".join(field.location.names or [field.name])
        found = (exact.get(name, loose.get(loosely(name))) for name in (field.name, path))
        if (column := next((n for n in found if n is not None), None)) is not None:
            return column
        for name, rest in reversed(first_members(field.location.steps)):
            if name in exact:
                within[field.name] = rest
                return exact[name]
        return None

    return _Header(delimiter, cells, [place(declared.field) for declared in source.declared], within)


def _fit(header: _Header) -> tuple[int, int]:
    return sum(place is not None for place in header.places), len(header.cells)


def _check_columns(header: _Header, name: str, source: Source) -> None:
    for field, declared, place in zip(source.fields, source.declared, header.places, strict=True):
        if place is None:
            if not declared.in_folder:
                log.warning("%s, so no record has that field", _no_column(name, field.name, header.cells, source))
        elif header.cells.count(header.cells[place]) > 1:
            raise UsageError(f"{name} has two columns called {quote(header.cells[place])}: rename one")


def _no_column(name: str, field: str, cells: list[str], source: Source) -> str:
    """Returns the message for a missing column. It quotes no header that may be a record with secrets."""
    header = "has it a header?" if source.has_secrets else f"its header seems to be {quote(', '.join(cells))}"
    hint = did_you_mean(field, cells) or header
    return f"{name} has no column {field} ({hint})"


def _records(cells: Cells, header: _Header) -> Cells:
    """Leaves out the rows that are blank or repeat the header. The columns that were read tell which may be."""
    place, first = next(iter(cells.columns.items()))
    doubtful = pc.equal(first, scalar(header.cells[place]))
    if first.null_count:
        doubtful = pc.coalesce(doubtful, reduce(pc.and_, map(pc.is_null, cells.columns.values())))
    if not doubtful.true_count:
        return cells
    rows = as_flags(doubtful).nonzero()[0]
    raw = cells.raw.take(rows).tolist()
    found = {row: _cells_of(row, header.delimiter) for row in set(raw)}
    kept = np.delete(np.arange(len(cells.raw)), rows[[not any(found[r]) or found[r] == header.cells for r in raw]])
    columns = {place: column.take(from_numpy(kept)) for place, column in cells.columns.items()}
    return Cells(columns, cells.raw.take(kept), cells.lines.take(kept), cells.overfull[kept])


def _convert(cells: Cells, header: _Header, spellings: Spellings, name: str, source: Source) -> Rows:
    decoded, width = Decoded([], deletes=deletes_in(cells, header.cells)), len(header.cells)
    for n in cells.overfull.nonzero()[0].tolist():
        if any((row := _cells_of(cells.raw[n], header.delimiter))[width:]):
            decoded.refused[n] = f"the row has {len(row)} cells, and the header has {width}"
    fields = [declared.field for declared in source.declared]
    columns = [pa.nulls(len(cells.raw), pa.large_string()) if p is None else cells.columns[p] for p in header.places]
    held, parsed = {}, dict[str, Any]()
    for n, field in enumerate(fields):
        if steps := header.within.get(field.name):
            held[field.name] = decoded.column(field, [walk(cell, steps, parsed) for cell in columns[n].to_pylist()])
            columns[n] = pa.nulls(len(cells.raw), pa.large_string())  # JSON says nothing of the file's spellings.
        elif field.type is Type.STRING:
            columns[n] = _unpadded(columns[n])
    for field, texts in zip(fields, columns, strict=True):
        if field.type is Type.STRING and field.name in source.keys:
            _refuse_shortened(decoded, field, texts)
    point = spellings.point
    plains = [plain_values(texts, field, point) for field, texts in zip(fields, columns, strict=True)]
    for field, texts, plain in zip(fields, columns, plains, strict=True):
        if pattern := spellings.uninformative(field, all_plain=plain is not None and plain.nulls is None):
            spellings.learn(as_column(texts.filter(pc.invert(pc.match_substring_regex(texts, pattern)))), field)

    def read(field: Field, texts: ArrowArray, cell: str) -> Any:
        if cell.lower() == "nan" and field.type is not Type.STRING and not source.is_table:
            raise ValueError(f"{quote(cell)} is not a {field.type.name}")  # So it is counted, as in other formats.
        try:
            return spellings.read(cell, field)
        except Ambiguous as error:
            reason = "the cell can be read in more than one way" if source.has_secrets else error
            line = cells.lines[texts.index(scalar(cell)).as_py()]
            raise UsageError(f"{name}:{line}: field {field.name}: {reason}") from None

    for field, texts, plain in zip(fields, columns, plains, strict=True):
        if field.name in held:
            column = held[field.name]
        elif not field.length:
            plain = plain if spellings.point == point else plain_values(texts, field, spellings.point)
            plain = None if spellings.has_dates_in_digits(field) else plain
            column = completed(decoded, field, texts, plain, partial(read, field, texts), spellings.point)
        else:
            column = decoded.converted(field, map(_items, as_column(texts)), partial(from_text, type=field.type))
        decoded.columns.append(column)
    return Rows(decoded, cells.lines, cells.raw, payloads=[header.cells], parse=dict.fromkeys)


def _has_byte(texts: ArrowArray, byte: bytes) -> bool:
    return bool(data := texts.buffers()[2]) and byte in data.to_pybytes()


def _unpadded(texts: ArrowArray) -> ArrowArray:
    """Drops the NULs that fixed-width exports leave after a text. Elsewhere they are what a crash has left of data."""
    return pc.replace_substring_regex(texts, r"([^\x00])\x00+$", r"\1") if _has_byte(texts, b"\0") else texts


def _refuse_shortened(decoded: Decoded, key: Field, texts: ArrowArray) -> None:
    """Refuses the rows whose key a spreadsheet took for a number and rounded, since many keys would become one."""
    if _has_byte(texts, b"+"):
        for n in as_flags(pc.match_substring_regex(texts, SHORTENED)).nonzero()[0].tolist():
            decoded.refused.setdefault(n, f"field {key.name}: {lost_digits(texts[n].as_py())}")


def _items(cell: str | None) -> list[str | None] | None:
    return [None if item.upper() == "NULL" else item for item in re.findall(r"[^\s,;\[\]]+", cell or "")] or None
