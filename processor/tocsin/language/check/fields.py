"""This module checks the fields of a DECLARE."""

from dataclasses import replace
from typing import Any

from tocsin.language import hints, limits
from tocsin.language.check.scope import Scope, fitted, type_named
from tocsin.language.errors import Mistake, unknown_word
from tocsin.language.model.sources import Declared
from tocsin.language.syntax import tree
from tocsin.plugin import Field, Path, Type, time_zone, zone_hint
from tocsin.plugin._time import SPREADSHEET
from tocsin.plugin._time_fields import UNITS
from tocsin.plugin._time_formats import format_steps

_METADATA = {"partition": Type.BIGINT, "offset": Type.BIGINT, "timestamp": Type.TIMESTAMP}
_CLASHES = (
    *(("HEADER", other) for other in ("KEY", "PATH", "METADATA")),
    *(("METADATA", other) for other in ("KEY", "PATH", "UNIT", "ZONE", "FORMAT")),
    ("FORMAT", "UNIT"),
    ("DEFAULT", "KEY"),
)
_LARGEST_SCALE = 75


def check_field(declared: tree.DeclaredField, explode: Path | None, scope: Scope) -> Declared:
    type, clauses = type_named(declared.type), declared.clauses
    count = scope.count(declared.length, least=1) if declared.length else None
    if count and count > limits.FLATTENED_FIELDS:
        raise Mistake(declared.type.place, f"this is at most {limits.FLATTENED_FIELDS:,} long")
    if count and type.is_collection:
        raise Mistake(declared.type.place, f"a {type.name} has any length, so it takes none")
    length, size = (None, count) if type is Type.STRING else (count, None)
    field = Field(declared.name.text, type, length, size)
    if declared.key and (field.length or not (type.is_whole or type is Type.STRING)):
        raise Mistake(declared.type.place, f"a KEY is a STRING or a whole number, not a {field.type_name}")
    for one, other in _CLASHES:
        if one in clauses and other in clauses:
            raise Mistake(clauses[one].place, f"a field can't have both {one} and {other}")
    if "UNIT" in clauses:
        _require(field, Type.TIMESTAMP, "UNIT", declared)
        field = replace(field, unit=UNITS[_choice(clauses["UNIT"], "unit", UNITS, scope)])
    if "ZONE" in clauses:
        _require(field, Type.TIMESTAMP, "ZONE", declared)
        field = replace(field, zone=zone_of(clauses["ZONE"], scope))
    if "FORMAT" in clauses:
        _require(field, Type.TIMESTAMP, "a field's FORMAT", declared)
        field = replace(field, format=_time_format(clauses["FORMAT"], scope))
    if "BASE64" in clauses:
        _require(field, Type.DECIMAL, "BASE64", declared)
        field = replace(field, base64_scale=scope.count(clauses["BASE64"]))
        if (field.base64_scale or 0) > _LARGEST_SCALE:
            raise Mistake(clauses["BASE64"].place, f"a scale is at most {_LARGEST_SCALE}")
    metadata = _choice(clauses["METADATA"], "metadata", _METADATA, scope) if "METADATA" in clauses else None
    if metadata:
        _require(field, _METADATA[metadata], f"METADATA '{metadata}'", declared)
    header = clauses.get("HEADER")
    if field.length and (header or metadata or "DEFAULT" in clauses):
        raise Mistake(declared.type.place, "an array takes no HEADER, METADATA or DEFAULT")
    if type.is_collection and (header or metadata or "DEFAULT" in clauses):
        raise Mistake(declared.type.place, "a list or a map takes no HEADER, METADATA or DEFAULT")
    return Declared(
        replace(field, path=_path(declared, explode, scope)),
        _default(clauses["DEFAULT"], field, scope) if "DEFAULT" in clauses else None,
        header and (field.name if isinstance(header, tree.Name) else scope.text(header)),
        metadata,
    )


def path_of(node: tree.Node, scope: Scope) -> Path:
    try:
        return Path.parse(scope.text(node))
    except ValueError as error:
        hint = """write 'a.b[0]', or 'a."b.c"' for a name with a dot"""
        raise Mistake(node.place, str(error), hint) from None


def zone_of(node: tree.Node, scope: Scope) -> str:
    try:
        time_zone(name := scope.text(node))
    except ValueError as error:
        raise Mistake(node.place, str(error), zone_hint(name)) from None
    return name


def _time_format(node: tree.Node, scope: Scope) -> str:
    pattern = scope.text(node)
    pattern = SPREADSHEET if pattern.lower() == SPREADSHEET else pattern
    try:
        format_steps(pattern)
    except ValueError as error:
        hint = f"write it as for strftime, as in '%Y-%m-%d %H:%M:%S', or write '{SPREADSHEET}' for day numbers"
        raise Mistake(node.place, str(error), hint) from None
    return pattern


def _path(declared: tree.DeclaredField, explode: Path | None, scope: Scope) -> Path | None:
    """Returns where a field is in a payload, or None if it is simply under its own name."""
    node, by_name = declared.clauses.get("PATH"), Path.of(declared.name.text)
    try:
        path = (path_of(node, scope) if node else by_name).within(explode)
    except ValueError as error:
        raise Mistake((node or declared.name).place, str(error), "name the array in EXPLODE, or write [0]") from None
    return path if node or path != by_name else None


def _require(field: Field, type: Type, what: str, declared: tree.DeclaredField) -> None:
    if field.type.item.widest is not type:
        raise Mistake(declared.type.place, f"{what} needs a {type.name}, and {field.name} is a {field.type_name}")


def _choice(node: tree.Node, what: str, choices: dict[str, Any], scope: Scope) -> str:
    if (word := scope.text(node).lower()) not in choices:
        raise unknown_word(
            node.place, f"there is no {what} {word!r}", word, choices, hints.UNITS if what == "unit" else None
        )
    return word


def _default(node: tree.Node, field: Field, scope: Scope) -> Any:
    if (literal := scope.constant(node)) is None:
        raise Mistake(node.place, "expected a literal", "a LET may stand here, but not a VAR")
    return fitted(literal, field.type, node.place, field.name).value
