"""Guesses the fields of a stream, and their types, from a sample's values."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal
from typing import Any

from tocsin.common.clock import wall
from tocsin.engine.inputs.local_times import LocalColumn
from tocsin.plugin import DAY, TIME_MAX, DocumentReader, Field, Having, Path, Step, Type, converter, members, walk
from tocsin.plugin._connect import Count, from_extended_json
from tocsin.plugin._time import SPREADSHEET, DateInDigits

_TIME_NAME = re.compile(r"^(ts|t|at|when)(_|$)|(_at|_ts|At)$|[tT]ime|TIME|[dD]ate|DATE|epoch|created|updated")
_CODE_NAME = re.compile(r"(^|[_ ])(id|key|code|status|port|seq|zip|number)$|(?-i:[a-z]I[dD])$", re.IGNORECASE)
_MAP_NAME = re.compile(r"labels|tags|annotations|attributes|headers", re.IGNORECASE)
_EARLIEST = 10**15
"""This is September 2001. From then on, an epoch number's size tells its unit."""
_DEEPEST_EXPLODE = 6
_FORMATS = ("%b %e %H:%M:%S", "%Y:%m:%d %H:%M:%S", "%Y-%m-%d-%H.%M.%S", "%Y-%m-%d_%H-%M-%S", "%Y-%m-%d %H.%M.%S")
"""These are of syslog, EXIF, Db2, file names and Nordic locales."""


@dataclass
class Guess:
    """Describes one field of the sample. Its name and its part in the key are filled in when the plan is written."""

    path: Path
    type: Type
    values: list[Any]
    """The field's value in each record of the sample, as its type would hold it."""
    length: int | None = None
    name: str = ""
    format: str | None = None
    is_local: bool = False
    """Whether it is a time with no offset."""
    is_key: bool = False
    is_in_key: bool = False
    """Whether the path is within the message key."""

    @property
    def word(self) -> str:
        """The last word of the path, from which the field's name is made."""
        return _word(self.path)

    @property
    def is_code(self) -> bool:
        """Whether the name suggests an identifier, such as `zip` or `port`, and not a measurement."""
        return bool(_CODE_NAME.search(self.word))

    @property
    def could_be_the_time(self) -> bool:
        latest = wall() + DAY
        return self.type is Type.TIMESTAMP and not self.length and all(t and t < latest for t in self.values)


def guess_explode(documents: Sequence[Any]) -> Path | None:
    """Returns the path for EXPLODE, if any. It has OR MESSAGE if some messages look like the items of the others."""
    batches = [document for document in documents if any(map(_has_objects, _arrays(document)))]
    if (path := _explode_of(batches)) and len(path.legs) == 1:
        arrays = [walk(document, path.legs[0]) for document in documents]
        items = (item for array in arrays if type(array) is list for item in array)
        shapes = {frozenset(item) for item in items if type(item) is dict}
        others = [document for document, array in zip(documents, arrays, strict=True) if type(array) is not list]
        if others and all(type(other) is dict and frozenset(other) in shapes for other in others):
            return replace(path, or_message=True)
    return _explode_of(documents)


def _arrays(document: Any) -> Iterator[list[Any]]:
    return (value for _, value in (((), document), *members(document)) if type(value) is list)


def _has_objects(array: list[Any]) -> bool:
    return bool(array) and type(array[0]) is dict and not _is_attributes(array)


def _explode_of(documents: Sequence[Any]) -> Path | None:
    """Returns the path that goes into arrays of objects while no measurement lies outside them."""
    steps: tuple[Step, ...] = ()
    for _ in range(_DEEPEST_EXPLODE):
        arrays: dict[tuple[Step, ...], list[Any]] = {}
        for way, value in (pair for document in documents for pair in (((), document), *members(document))):
            if isinstance(value, float | Decimal):
                return Path.of(*steps[:-1]) if steps else None
            if type(value) is list and _has_objects(value):
                arrays.setdefault(way, []).extend(value)
        if not arrays:
            break
        way = max(arrays, key=lambda way: len(arrays[way]))
        steps, documents = (*steps, *way, None), arrays[way]
    return Path.of(*steps[:-1]) if steps else None


def guess_fields(documents: Sequence[Any], explode: Path | None, has_types: bool) -> list[Guess]:
    """Returns a guess for each leaf of the documents whose values fit one type."""
    reader, records = DocumentReader((), explode), []
    for document in documents:
        try:
            records += reader.scopes(document)
        except ValueError:
            continue
    # A path that several levels have means the innermost.
    ways = {way: None for scopes in records for scope in scopes for way in _leaves(scope)}
    if not ways and not explode:
        ways = {(): None}
    # Where some records nest a name and others write it with dots, the nested path reads both.
    paths = [path for way in ways if (plain := (path := Path.of(*way)).undotted.steps) == way or plain not in ways]
    guesses = (_guess(path, [walk(path.start(scopes), path.steps) for scopes in records], has_types) for path in paths)
    return [*filter(None, guesses), *_maps(records, paths)]


def _maps(records: Sequence[Sequence[Any]], paths: Sequence[Path]) -> Iterator[Guess]:
    """Yields a MAP for each object of labels whose names vary, since later records will have yet others."""
    for way in dict.fromkeys(path.steps[:-1] for path in paths):
        if way and _MAP_NAME.fullmatch(str(way[-1])):
            path = Path.of(*way)
            values = [walk(path.start(scopes), way) for scopes in records]
            if len({frozenset(value) for value in values if type(value) is dict}) > 1:
                with suppress(ValueError):
                    yield Guess(path, Type.MAP, list(map(converter(Field("", Type.MAP)), values)))


def _is_attributes(array: list[Any]) -> bool:
    """Returns whether an array is a map written as OpenTelemetry does, in pairs of `key` and `value`."""
    return all(type(item) is dict and item.keys() == {"key", "value"} for item in array)


def _leaves(document: Any) -> Iterator[tuple[Step, ...]]:
    """Yields the steps to each value of a document that is neither an object nor null."""
    for way, value in members(document):
        if type(value) is list and value and _is_attributes(value):
            for item in value:
                for rest in _leaves({"value": item["value"]}):
                    yield (*way, Having("key", str(item["key"])), *rest)
        elif type(value) is not dict and value is not None:
            yield way


def _word(path: Path) -> str:
    for step in path.steps:
        if isinstance(step, Having):
            return step.value
    return str(path.steps[-1]) if path.steps else "value"


def _guess(path: Path, values: list[Any], has_types: bool) -> Guess | None:
    """Returns the first likely type that holds every value, or None. No type holds NaN, so that counts as no value."""
    values = [from_extended_json(value) if type(value) is dict else value for value in values]
    values = [None if type(v) in (float, Decimal) and not Decimal(v).is_finite() else v for v in values]
    present = [value for value in values if value is not None]
    if not present:
        return None
    if any(type(value) is list for value in present):
        return _guess_list(path, values, has_types)
    for candidate in _candidates(_word(path), present, has_types):
        if candidate is Type.TIMESTAMP and (guess := _guess_format(path, values, present[0])):
            return guess
        try:
            held = list(map(converter(Field("", candidate)), values))
        except ValueError:
            continue
        # A small number is a duration, or something else.
        is_epoch = candidate is Type.TIMESTAMP and re.fullmatch(r"-?[\d.]+", str(present[0]))
        is_guessed = is_epoch and not isinstance(present[0], Count)
        if not is_guessed or min(time for time in held if time is not None) >= _EARLIEST:
            return Guess(path, candidate, held, is_local=candidate is Type.TIMESTAMP and _is_local(present[0]))
    return None


def _guess_format(path: Path, values: list[Any], first: Any) -> Guess | None:
    """Returns a time with a FORMAT, if the values need one and all fit it."""
    if isinstance(first, date | Count):
        return None
    try:
        converter(Field("", Type.TIMESTAMP))(first)
        # A round day number passes for milliseconds.
        formats: Sequence[str] = [SPREADSHEET] if str(first)[:5].isdigit() else []
    except DateInDigits as error:
        formats = [error.format]
    except ValueError:
        formats = _FORMATS
    for format in formats:
        field = Field("", Type.TIMESTAMP, format=format)
        with suppress(ValueError):
            marked = list(map(converter(field), values))
            times = list(LocalColumn(field, marked, wall()).column)
            # 45717 may as well be a duration, unless all are days of this century that have passed.
            if format != SPREADSHEET or all(_EARLIEST <= time < wall() + DAY for time in times if time is not None):
                return Guess(path, Type.TIMESTAMP, times, format=format, is_local=True)
    return None


def _is_local(value: Any) -> bool:
    time: int = converter(Field("", Type.TIMESTAMP, zone="UTC"))(value)
    return time > TIME_MAX


def _guess_list(path: Path, values: list[Any], has_types: bool) -> Guess | None:
    """Returns a list, or an array if each record has equally many items, several of them, that aren't text."""
    lists = [value if type(value) is list else [value] for value in values if value is not None]
    items = [item for value in lists for item in value]
    if any(type(item) is list for item in items) or not (item := _guess(path, items or [""], has_types)):
        return None
    length, *others = set(map(len, lists))
    if item.format:
        return None
    is_array = length > 1 and not others and item.type is not Type.STRING
    field = Field("", item.type, length) if is_array else Field("", item.type.listed)
    try:
        return Guess(path, field.type, list(map(converter(field), values)), field.length)
    except ValueError:
        return None


def _candidates(word: str, values: list[Any], has_types: bool) -> Iterator[Type]:
    """Yields the types that a field with this name and these values may have, likeliest first."""
    kinds, is_code = set(map(type, values)), _CODE_NAME.search(word)
    texts = [value for value in values if type(value) is str]
    if all(isinstance(value, Count) for value in values):
        yield Type.TIMESTAMP
        yield Type.STRING if all(value.kind == "time of day" for value in values) else Type.BIGINT
    if kinds == {bool}:
        yield Type.BOOLEAN
    if _TIME_NAME.search(word) or all(isinstance(value, date) for value in values) or (texts and ":" in texts[0]):
        yield Type.TIMESTAMP
    if has_types and kinds == {Decimal}:
        yield Type.DECIMAL
    if kinds == {int} and (has_types or is_code or max(map(abs, values)) > 2**53):
        yield Type.BIGINT
    # Whole numbers in a sample of text may well be followed by 20.5.
    if not texts or not (has_types or is_code or any(re.match(r"0\d|\d{16}", text) for text in texts)):
        yield Type.DOUBLE
    yield Type.STRING
