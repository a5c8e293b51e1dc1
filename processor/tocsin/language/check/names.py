"""This module resolves the names in an expression to the fields of a record."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tocsin.language.errors import Mistake, unknown
from tocsin.language.model.expressions import Expression, element
from tocsin.language.model.streams import Column, Stream, samples
from tocsin.language.syntax import tree
from tocsin.plugin import Type

BOUNDS = ("window_start", "window_end")
"""A GROUP BY ... EVERY adds these fields."""

Parts = Mapping[str, slice | str]
"""This maps each stream's name to the columns that it stands for, or to the reason why it can't be used."""


@dataclass(frozen=True)
class Record:
    """A record is the set of fields that a SELECT or a rule can read, and the names by which it reads them."""

    stream: Stream
    parts: Parts
    title: str
    """Error messages call the record by this name."""
    grouped: "Record | None" = None
    """For a group, this is the record of its members."""
    tables: frozenset[str] = frozenset()
    """These of the parts are rows that a LOOKUP has found."""
    unreadable: Mapping[str, str] = field(default_factory=dict)
    """In a sequence's condition, this has the steps that have no record yet, each with the reason."""
    carries_keys: bool = False
    """If this is set, each part has its own key among its columns, so the record's key never stands in for one."""

    @property
    def fixed_parts(self) -> dict[str, slice | str]:
        """Returns the parts with explicit ends, so that they stay the same if columns are added after the last."""
        count = len(self.stream.columns)
        return {n: slice(*part.indices(count)) if isinstance(part, slice) else part for n, part in self.parts.items()}

    def has(self, name: str) -> bool:
        return name in self.stream.keys or any(column.find(name) for column in self.stream.columns)

    def hides_key(self, name: str, value: Expression) -> bool:
        """Returns whether a value under this name would pass for the key, and is something else.

        A tumbling window's bounds are let through: a group by `window_start` has a field of that name that no plan can
        rename.
        """
        is_other = self.stream.keys.get(name, value) is not value
        return is_other and name not in BOUNDS and value.fingerprint not in self.stream.labels

    def passes_for_a_rows(self, column: tree.Column, value: Expression) -> bool:
        """Returns whether `table.name` has come out as the record's key, which is not NULL where there is no row."""
        record = self.grouped or self
        if not column.stream or column.stream.text not in record.tables:
            return False
        if self.grouped:
            return value.fingerprint != record.field(column).fingerprint or record.passes_for_a_rows(column, value)
        return value.fingerprint in (key.fingerprint for key in self.stream.keys.values()) and not self._has_row(column)

    def _has_row(self, column: tree.Column) -> bool:
        assert column.stream
        names = column.field.text, table_key_name(column.stream.text, column.field.text)
        part = self.parts[column.stream.text]
        return isinstance(part, slice) and any(each.name in names for each in self.stream.columns[part])

    def part(self, name: tree.Name | None) -> Sequence[Column]:
        """Returns the columns that a stream's name stands for, or all of them for no name. Raises Mistake."""
        if name is None:
            return _listed(self.stream.columns)
        part = self.parts.get(name.text)
        if part is None:
            raise self._no_such_part(name)
        if isinstance(part, str):
            raise Mistake(name.place, part, f"use the whole record's name: {list(self.parts)[-1]}[0]")
        return _listed(self.stream.columns[part])

    def field(self, column: tree.Column) -> Expression:
        """Returns the value of a named field. Raises Mistake if there is none, or more than one."""
        if of_step := self._of_step(column):
            return of_step
        name = column.field.text
        if column.stream and column.stream.text in self.tables:
            hidden = table_key_name(column.stream.text, name)
            if own := next((each for each in self.stream.columns if each.name == hidden), None):
                return own.value
        if self.grouped and not (column.stream is None and self.has(name)):
            self.grouped.field(column)  # This raises a better mistake if the members have no such field either.
            if name not in self.stream.keys:
                hint = f"add it to the GROUP BY, or write MAX({name}) or the like"
                raise Mistake(column.place, f"{name} differs within a group", hint)
            return self.stream.keys[name]
        columns = self.part(column.stream) if column.stream else self._candidates.get(name, []) + self._runs
        found = [value for candidate in columns if (value := candidate.find(name))]
        keys = {} if column.stream and self.carries_keys else self.stream.keys
        if name in keys and (not found or all(v.fingerprint in self.stream.labels for v in found)):
            return found[0] if found else self.stream.keys[name]
        if len(found) > 1:
            owners = [part for part, place in self.parts.items() if isinstance(place, slice)]
            raise Mistake(column.place, f"{self.title} has more than one field {name}", f"write {owners[0]}.{name}")
        if found:
            return found[0]
        known = [c.field_at(n).name for c in self.part(column.stream) if c.name for n in range(min(c.field_count, 9))]
        owner = column.stream.text if column.stream and len(self.parts) > 2 else self.title
        choices = dict.fromkeys([*known, *keys])
        mistake = unknown(column.place, f"{owner} has no field {name}", name, choices)
        mistake.lacks_field = True
        if column.field.place.length == len(name) + 2 and not mistake.is_typo:  # It is in double quotes.
            mistake.hint = f"text goes in single quotes, as in '{name}'; double quotes are for a field's name"
        upstream = [s.name for s in self.stream.lineage[1:] if s.is_named and any(c.name == name for c in s.columns)]
        if upstream and self.title == self.stream.name:
            mistake.hint, mistake.is_typo = f"{upstream[0]} has it: add it to the SELECT of {self.title}", False
        if steps := [step for step in self._steps if f"{step}.{name}" in self._candidates]:
            mistake.hint, mistake.is_typo = f"say of which step, as in {steps[0]}.{name}", False
        raise mistake

    def _of_step(self, column: tree.Column) -> Expression | None:
        """Returns the value of `step.field`, which a sequence's record has under that whole name."""
        if column.stream is None or (step := column.stream.text) in self.parts:
            return None
        if step in self.unreadable:
            raise Mistake(column.stream.place, self.unreadable[step])
        if step not in self._steps:
            return None
        name = f"{step}.{column.field.text}"
        if self.has(column.field.text) and not self.has(name):  # The steps share the key, so it has no step's name.
            key = self.field(tree.Column(column.place, None, column.field))
            if key.fingerprint in self.stream.labels:
                return key
        return self.field(tree.Column(column.place, None, tree.Name(column.place, name)))

    @cached_property
    def _steps(self) -> dict[str, None]:
        return dict.fromkeys(name.partition(".")[0] for name in self._candidates if "." in name)

    def is_collection(self, column: tree.Column) -> bool:
        """Returns whether a name is that of a list or a map. Such a field goes before a stream of the same name."""
        if column.stream:
            return self.field(column).type.is_collection
        named = self._candidates.get(column.field.text, [])
        return any(c.value.type.is_collection for c in named) or bool(
            self.grouped and self.grouped.is_collection(column)
        )

    def indexed(self, column: tree.Column, each: bool) -> list[Expression]:
        """Returns the values that `name[...]` counts through, which are those of a stream or of an array."""
        if column.stream is None and column.field.text in self.parts:
            columns = self.part(column.field)
            return list(samples(columns, self.stream.labels) if each else [c.value for c in columns])
        if column.stream is None and column.field.text not in self._candidates:
            raise self._no_such_part(column.field)
        if (array := self.field(column)).length is None:
            raise Mistake(column.place, f"{column.field.text} is not an array, a list or a map")
        return [array]

    def _no_such_part(self, name: tree.Name) -> Mistake:
        if any(column.value.type is Type.MAP for column in self._candidates.get(name.text, [])):
            return Mistake(name.place, f"{name.text} is a MAP", f"read an entry by its key, as in {name.text}['team']")
        return unknown(name.place, f"only the fields of {self.title} can be read here", name.text, self._owners)

    @property
    def _owners(self) -> list[str]:
        return [*self.parts, *self._steps]

    @cached_property
    def _candidates(self) -> dict[str, list[Column]]:
        by_name: dict[str, list[Column]] = {}
        for column in self.stream.columns:
            if column.name and column.first is None:
                by_name.setdefault(column.name, []).append(column)
        return by_name

    @cached_property
    def _runs(self) -> list[Column]:
        return [column for column in self.stream.columns if column.first is not None]


def table_key_name(table: str, key: str) -> str:
    """Returns the name of the column for a table's key that is called as a field of the record is.

    Only `table.key` reads it, so that the bare name and `*` still mean the record's own.
    """
    return f'"{table}.{key}'


def _listed(columns: Sequence[Column]) -> list[Column]:
    return [column for column in columns if not (column.name or "").startswith('"')]


def whole_record(stream: Stream) -> Record:
    return Record(stream, {stream.name: slice(None)}, stream.name)


def width_of(values: Sequence[Expression]) -> int:
    return sum(value.length or 1 for value in values)


def value_at(values: Sequence[Expression], position: int) -> Expression:
    """Returns the value at a position, where each item of an array takes one position."""
    for value in values:
        if position < (value.length or 1):
            return element(value, position) if value.length else value
        position -= value.length or 1
    raise IndexError(position)
