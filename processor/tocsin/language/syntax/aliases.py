"""This module links each name in a SELECT to the item that the SELECT has called so with AS.

A link is only an offer: the checker follows it if the record has no field of that name.
"""

from dataclasses import dataclass, field
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from tocsin.language import limits
from tocsin.language.syntax import tree

_Selecting = TypeVar("_Selecting", tree.Select, tree.Query)
_CLAUSES = ("WHERE", "HAVING", "ORDER")


def linked(select: _Selecting) -> _Selecting:
    """Returns the SELECT with a `Link` for each column that has an alias's name, and an `Alias` around those items."""
    used: set[str] = set()
    _link(select, frozenset(), used)
    return _link(select, frozenset(used), used) if used else select


def _link(select: _Selecting, wrapped: frozenset[str], used: set[str]) -> _Selecting:
    linker = _Linker(dict.fromkeys(tree.aliases(select.items)), used)
    items: list[tree.Star | tree.Named] = []
    for item in select.items:
        if isinstance(item, tree.Named):
            expression = linker.link(item.expression)
            if item.name and linker.aliases[item.name.text] is None:  # Of two with one name, the first keeps it.
                if item.name.text in wrapped and not isinstance(expression, tree.Column):
                    expression = tree.Alias(expression.place, "AS", (expression,), item.name.text)
                linker.aliases[item.name.text] = expression
            item = replace(item, expression=expression)
        items.append(item)
    clauses = dict(select.clauses)
    for name in filter(clauses.__contains__, _CLAUSES):
        clauses[name] = _Linker(linker.aliases, used, in_where=name == "WHERE").link(clauses[name])
    return replace(select, items=items, clauses=clauses)


@dataclass
class _Linker:
    aliases: dict[str, tree.Node | None]
    """An alias has None until its item has been passed."""
    used: set[str]
    in_where: bool = False
    _done: dict[int, Any] = field(default_factory=dict)
    """A CASE has its subject once for each branch, and nested ones would multiply the work."""

    def link(self, part: Any, depth: int = 0) -> Any:
        if isinstance(part, tree.Column):
            if part.stream or (name := part.field.text) not in self.aliases:
                return part
            self.used.add(name)
            return tree.Link(part.place, None, part.field, self.aliases[name], self.in_where)
        if isinstance(part, tuple | list):
            return type(part)([self.link(each, depth) for each in part])
        if not (self.aliases and isinstance(part, Struct)) or depth > limits.NESTING + 1:  # The checker refuses that.
            return part
        if id(part) not in self._done:
            parts = {name: self.link(getattr(part, name), depth + 1) for name in part.__struct_fields__}
            self._done[id(part)] = replace(part, **parts)
        return self._done[id(part)]
