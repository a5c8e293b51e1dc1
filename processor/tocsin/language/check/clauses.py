"""This module checks the clauses that DECLARE and SELECT share."""

import re
from collections.abc import Sequence

from tocsin.language import limits
from tocsin.language.check.names import width_of
from tocsin.language.check.scope import Scope
from tocsin.language.errors import Mistake, unknown_word
from tocsin.language.model.encodings import Encoding, Encodings, SchemaFile
from tocsin.language.model.expressions import Expression
from tocsin.language.syntax import tree
from tocsin.plugin import DocumentFormat

_TOPIC_NAME = re.compile(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}")
_STORAGE_CLAUSES = ("VOLATILE", "FILE", "RETENTION", "HOLD", "DISPOSABLE")


def check_width(values: Sequence[Expression], stream: tree.Name, scope: Scope) -> None:
    """Refuses a record with too many fields or values, and counts its values against the plan's size."""
    if len(values) > limits.FIELDS:
        raise Mistake(stream.place, f"a stream has at most {limits.FIELDS:,} fields")
    if width_of(values) > limits.FLATTENED_FIELDS:
        raise Mistake(stream.place, f"a record has at most {limits.FLATTENED_FIELDS:,} values")
    scope.count_terms(stream.place, width_of(values) // limits.TERM_SIZE)


def note_storage(stream: tree.Name, clauses: tree.Clauses, scope: Scope) -> None:
    """Adds a note for each of RQL's storage clauses, which are accepted and do nothing."""
    for clause in _STORAGE_CLAUSES:
        if clause in clauses:
            scope.notes.append(f"{clause} on {stream.text} does nothing; INTO TOPIC is how a stream is kept")


def forget_after_of(clauses: tree.Clauses, scope: Scope) -> int | None:
    return scope.duration(clauses["FORGET"]) if "FORGET" in clauses else None


def topic_named(node: tree.Node, scope: Scope) -> str:
    topic = scope.text(node)
    if not _TOPIC_NAME.fullmatch(topic):
        raise Mistake(node.place, "Kafka allows no topic of this name", "use up to 249 letters, digits, . _ and -")
    return topic


def format_named(written: tree.Encodings, scope: Scope) -> Encodings:
    """Returns the encodings that FORMAT and KEY FORMAT ask for. The default is JSON."""
    default = Encoding(scope.catalog.formats["JSON"])
    value = _encoding(written.value, scope) if written.value else default
    key = _encoding(written.key, scope) if written.key else None
    if written.value and value.format.only_keys:
        name = value.format.name
        raise Mistake(written.value.place, f"{name} is a format for keys only", f"write KEY FORMAT {name}")
    if written.key and key and not isinstance(key.format, DocumentFormat):
        raise Mistake(written.key.place, f"{key.format.name} is not a format for keys")
    return Encodings(value, key, value.format if value.format.is_text else default.format)


def _encoding(written: tree.Encoding, scope: Scope) -> Encoding:
    formats, name = scope.catalog.formats, written.name
    if name.text.upper() not in formats:
        raise unknown_word(name.place, f"there is no format {name.text}", name.text, formats)
    format = formats[name.text.upper()]
    if written.schema is None:
        return Encoding(format)
    if not format.takes_schema:
        raise Mistake(written.schema.place, f"{format.name} takes no SCHEMA")
    if written.message and not format.takes_message:
        raise Mistake(written.message.place, f"{format.name} takes no MESSAGE")
    file, message = scope.text(written.schema), scope.text(written.message) if written.message else None
    return Encoding(format, SchemaFile(file, scope.folder / file, scope.schemas, format.schema_imports), message)
