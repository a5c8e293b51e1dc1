"""This module is Protobuf's general reader. Google's library parses a payload, and this makes a document of it."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass
from google.protobuf.unknown_fields import UnknownFieldSet

from tocsin.columns import shortest_float
from tocsin.plugin import DELETE_MARKS, DocumentReader, Field, Having, Path
from tocsin_plugins.formats.protobuf import wire
from tocsin_plugins.formats.protobuf.well_known import is_one_value, one_value

_CHANGE_EVENT = ("before", "after", "source", *DELETE_MARKS)
"""Debezium's deletes are known by these members."""
_ALL_ITEMS = itemgetter(slice(None))
_OTLP_IDS = ("trace_id", "span_id", "parent_span_id")

Convert = Callable[[Any], Any]


class Asked(NamedTuple):
    """What a plan asks of its payloads, as far as that changes their documents."""

    names: frozenset[str] | None = None
    """A field is also listed under its JSON name, and a oneof under its own, if the name is among these.

    With None, there are all JSON names, and no oneofs.
    """
    numbers: frozenset[str] = frozenset()
    """An enum of one of these names is read as its number."""
    ends: frozenset[str] | None = None
    """Paths end at these names. Except within those, a message that isn't among `names` is left out.

    With None, nothing is left out.
    """

    @staticmethod
    def by(fields: Sequence[Field], explode: Path | None = None) -> "Asked":
        ways = [_names(field.location) for field in fields]
        names = frozenset(chain(_CHANGE_EVENT, _names(explode) if explode else (), *ways))
        ends = [(way[-1], field.type.item.is_number) for way, field in zip(ways, fields, strict=True) if way]
        numbers = {end for end, is_number in ends if is_number} - {end for end, is_number in ends if not is_number}
        return Asked(names, frozenset(numbers), frozenset(end for end, _ in ends) if all(ways) else None)


def _names(path: Path) -> list[str]:
    steps = (step.member if isinstance(step, Having) else step for step in path.steps)
    return [name for step in steps if isinstance(step, str) for name in (step, *step.split("."))]


class _Alias(str):
    """The key of a member that is in a document only for paths to find: a field's JSON name, or a oneof's name."""


class PathReader(DocumentReader):
    """A reader of fields from these documents. A MAP has the same entries, whichever names other fields use."""

    def whole(self, value: Any) -> Any:
        if type(value) is dict:
            return {key: self.whole(member) for key, member in value.items() if type(key) is not _Alias}
        return list(map(self.whole, value)) if type(value) is list else value


class _Shape(NamedTuple):
    """How the messages of one type become objects."""

    members: dict[FieldDescriptor, tuple[str, Convert | None]]
    absent: dict[str, Any]
    """These are the values of the fields that have one even if the payload leaves them out."""
    aliases: list[tuple[_Alias, str]]
    oneofs: list[_Alias]
    is_one_value: bool


class MessageReader:
    """A reader of the payloads of one type of message."""

    def __init__(self, descriptor: Descriptor, asked: Asked) -> None:
        self._descriptor, self._asked = descriptor, asked
        try:
            self._parse = GetMessageClass(descriptor).FromString
        except RecursionError:
            raise ValueError(f"the types within {descriptor.full_name} are nested too deeply") from None
        self._surely_small = wire.surely_small(descriptor)
        self._shapes: dict[tuple[Descriptor, bool], _Shape] = {}

    def read(self, payload: bytes) -> Any:
        """Returns the payload as a document. Raises ValueError unless it fits."""
        if len(payload) > self._surely_small:
            wire.check_size(self._descriptor, payload)
        try:
            return self._document((self._descriptor, self._asked.ends is None), self._parse(payload))
        except (DecodeError, UnicodeError):
            reason = "it is damaged, of another type, or nested over 100 deep"
            raise ValueError(f"the payload doesn't fit the message {self._descriptor.full_name}: {reason}") from None
        except (TypeError, AttributeError, RecursionError) as error:  # A field may have the name of a method.
            raise ValueError(
                f"the message {self._descriptor.full_name} can't be read: {type(error).__name__}"
            ) from None

    def _document(self, kind: tuple[Descriptor, bool], message: Message) -> Any:
        """`kind` is the message's type, and whether all of it is needed."""
        descriptor, shape = kind[0], self._shapes.get(kind) or self._shapes.setdefault(kind, self._shape(*kind))
        members, document = shape.members, shape.absent.copy()
        for field, value in message.ListFields():
            if member := members.get(field):
                name, convert = member
                document[name] = convert(value) if convert else value
        if unknowns := UnknownFieldSet(message):  # To loop over none would cost more than all the rest.
            self._check_types(descriptor, unknowns)
        if shape.is_one_value:
            return one_value(descriptor, document)
        for oneof in shape.oneofs:
            if name := message.WhichOneof(oneof):
                document[oneof] = name
        for alias, name in shape.aliases:
            if name in document:
                document[alias] = document[name]
        return document

    def _check_types(self, descriptor: Descriptor, unknowns: UnknownFieldSet) -> None:
        """Refuses a field of another type. The library calls it absent, so a wrong schema would read as zeros."""
        for unknown in unknowns:
            known = descriptor.fields_by_number.get(unknown.field_number)
            if known and unknown.wire_type != wire.wire_type(known) and not _is_packed(known, unknown.wire_type):
                root = self._descriptor.full_name
                raise ValueError(
                    f"the payload doesn't fit the message {root}: its field {known.name} is of another type"
                )

    def _shape(self, descriptor: Descriptor, is_whole: bool) -> _Shape:
        names, ends, fields = self._asked.names, self._asked.ends or frozenset(), descriptor.fields
        is_whole = is_whole or is_one_value(descriptor)
        members = {
            field: (field.name, self._converter(field, is_whole or bool(ends & {field.name, field.json_name})))
            for field in fields
            if is_whole or not field.message_type or {field.name, field.json_name}.intersection(names or ())
        }
        absent: dict[str, Any] = {}
        for field, (name, convert) in members.items():
            if field.is_repeated:
                absent[name] = {} if wire.is_map(field) else []
            elif (value := absent_value(field)) is not None:
                absent[name] = convert(value) if convert else value
        renamed = [(f.json_name, f.name) for f in fields if f.json_name not in descriptor.fields_by_name]
        aliases = [(_Alias(alias), name) for alias, name in renamed if names is None or alias in names]
        oneofs = [_Alias(oneof.name) for oneof in descriptor.oneofs if oneof.name in (names or ())]
        return _Shape(members, absent, aliases, oneofs, is_one_value(descriptor))

    def _converter(self, field: FieldDescriptor, is_whole: bool) -> Convert | None:
        if wire.is_map(field):
            return partial(_object_of_map, self._converter(field.message_type.fields_by_number[2], True))
        inner = field.message_type
        convert = partial(self._document, (inner, is_whole)) if inner else scalar_converter(field, self._asked)
        if not field.is_repeated:
            return convert
        # A slice is a list, and is made far sooner than by a loop over the library's container.
        return _ALL_ITEMS if convert is None else lambda items: list(map(convert, items[:]))


def absent_value(field: FieldDescriptor) -> Any:
    """Returns what the library gives for a single field that a payload leaves out, or None if that counts as NULL."""
    has_value = not field.has_presence or (field.has_default_value and not field.containing_oneof)
    return field.default_value if has_value else None


def scalar_converter(field: FieldDescriptor, asked: Asked) -> Convert | None:
    """Returns the function that makes a document's value of what the library gives, or None if none is needed."""
    if field.enum_type and not asked.numbers & {field.name, field.json_name}:
        names = {value.number: value.name for value in reversed(field.enum_type.values)}  # Of aliases, the first.
        return lambda number: names.get(number, number)
    if field.type == FieldDescriptor.TYPE_FLOAT:
        return shortest_float
    is_otlp = field.full_name.startswith("opentelemetry.proto.")
    if is_otlp and field.name in _OTLP_IDS and field.type == FieldDescriptor.TYPE_BYTES:
        return bytes.hex  # As OTLP's JSON has them.
    return None


def _is_packed(field: FieldDescriptor, wire_type: int) -> bool:
    return bool(field.is_repeated) and wire_type == wire.DELIMITED


def _object_of_map(convert: Convert | None, entries: Any) -> dict[str, Any]:
    """Returns a map with its keys as text. They are sorted, since the library's order differs from run to run."""
    pairs = ((key if type(key) is str else str(key).lower(), entries[key]) for key in sorted(entries))
    return {key: convert(value) if convert else value for key, value in pairs}
