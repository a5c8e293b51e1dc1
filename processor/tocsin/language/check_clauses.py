"""The clauses that DECLARE and SELECT share."""

import re
from collections.abc import Sequence

from tocsin.language import limits, syntax
from tocsin.language.errors import Mistake, unknown
from tocsin.language.expressions import Expression
from tocsin.language.names import width_of
from tocsin.language.scope import Scope
from tocsin.plugin import Format

_TOPIC_NAME = re.compile(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}")
_STORAGE_CLAUSES = ("VOLATILE", "FILE", "RETENTION", "HOLD", "DISPOSABLE")


def check_width(values: Sequence[Expression], stream: syntax.Name) -> None:
    if len(values) > limits.FIELDS:
        raise Mistake(stream.place, f"a stream has at most {limits.FIELDS:,} fields")
    if width_of(values) > limits.FLATTENED_FIELDS:
        raise Mistake(stream.place, f"a record has at most {limits.FLATTENED_FIELDS:,} values")


def note_storage(stream: syntax.Name, clauses: syntax.Clauses, scope: Scope) -> None:
    for clause in _STORAGE_CLAUSES:
        if clause in clauses:
            scope.notes.append(f"{clause} on {stream.text} does nothing; INTO TOPIC is how a stream is kept")


def forget_after_of(clauses: syntax.Clauses, scope: Scope) -> int | None:
    return scope.duration(clauses["FORGET"]) if "FORGET" in clauses else None


def topic_named(node: syntax.Node, scope: Scope) -> str:
    topic = scope.text(node)
    if not _TOPIC_NAME.fullmatch(topic):
        raise Mistake(node.place, "Kafka allows no topic of this name", "use up to 249 letters, digits, . _ and -")
    return topic


def format_named(name: syntax.Name | None, scope: Scope) -> Format:
    formats = scope.catalog.formats
    if name and name.text.upper() not in formats:
        raise unknown(name.place, f"there is no format {name.text}", name.text, formats)
    return formats[name.text.upper() if name else "JSON"]
