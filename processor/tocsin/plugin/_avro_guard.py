"""This module refuses the Avro data that would keep fastavro busy for minutes, before fastavro sees them.

A few bytes can announce billions of values that take none, and a decimal costs the square of its length.
"""

from collections.abc import Iterator, Mapping
from typing import Any

_LONGEST_DECIMAL = 4096
_PARTS_A_BYTE, _FREE_PARTS = 8, 10_000
_SIZES = {"null": 0, "boolean": 1, "float": 4, "double": 8}


class AvroGuard:
    """A check of the data of one schema, to be made before fastavro reads them."""

    def __init__(self, schema: Any, named: Mapping[str, Any]) -> None:
        """Takes the schema and its named types as fastavro has parsed them."""
        self._schema, self._named = schema, named
        nodes = list(_definitions([schema, *named.values()]))
        self._has_decimals = any(node.get("logicalType") == "decimal" for node in nodes)
        containers = [node for node in nodes if node["type"] in ("array", "record", "error")]
        self._has_voids = self._is_void(schema) or any(all(map(self._is_void, _parts(node))) for node in containers)

    def check(self, data: bytes, start: int = 0, count: int = 1) -> None:
        """Raises ValueError if `count` values from the byte `start` would cost too much. Most schemas need no look."""
        if self._has_voids or (self._has_decimals and len(data) > _LONGEST_DECIMAL):
            try:
                _Skipper(self._named, data, start).skip_all([self._schema], count)
            except IndexError:
                raise ValueError("it ends too soon") from None
            except RecursionError:
                raise ValueError("it is nested too deeply") from None

    def _is_void(self, schema: Any) -> bool:
        """Whether a value of this schema takes no bytes."""
        kind, schema = _resolved(schema, self._named)
        return kind == "null" or (kind == "fixed" and not schema["size"])


class _Skipper:
    """A walk over Avro data that makes no values, and gives up once it has passed far more of them than bytes.

    The Avro format's kernel can't do this job, since this is for the schemas and payloads that the kernel turns down.
    """

    def __init__(self, named: Mapping[str, Any], data: bytes, place: int) -> None:
        self._named, self._data, self._place = named, data, place
        self._allowance = _PARTS_A_BYTE * len(data) + _FREE_PARTS

    def skip_all(self, schemas: list[Any], times: int = 1) -> None:
        self._allowance -= times
        if self._allowance < 0:
            raise ValueError("it claims far more values than it has bytes")
        for _ in range(times):
            for schema in schemas:
                self._skip(*_resolved(schema, self._named))

    def _skip(self, kind: str, schema: Any) -> None:
        if kind in _SIZES:
            self._place += _SIZES[kind]
        elif kind in ("bytes", "string", "fixed"):
            size = schema["size"] if kind == "fixed" else self._long()
            if not 0 <= size <= len(self._data):
                raise IndexError
            if size > _LONGEST_DECIMAL and schema.get("logicalType") == "decimal":
                raise ValueError(f"a decimal has over {_LONGEST_DECIMAL:,} bytes")
            self._place += size
        elif kind in ("array", "map"):
            while count := self._long():
                if count < 0:
                    self._long()  # The block's size.
                self.skip_all(_parts(schema), abs(count))
        elif kind in ("record", "error"):
            self.skip_all(_parts(schema))
        elif kind == "union":
            if not 0 <= (branch := self._long()) < len(schema):
                raise ValueError(f"a union has no branch {branch}")
            self._skip(*_resolved(schema[branch], self._named))
        else:
            self._long()

    def _long(self) -> int:
        number = 0
        for shift in range(0, 70, 7):
            byte = self._data[self._place]
            self._place += 1
            number |= (byte & 127) << shift
            if byte < 128 and number < 2**64:
                return (number >> 1) ^ -(number & 1)
        raise ValueError("a number has over 64 bits")


def _resolved(schema: Any, named: Mapping[str, Any]) -> tuple[str, Any]:
    if isinstance(schema, str):
        schema = named.get(schema) or {"type": schema}
    return ("union" if isinstance(schema, list) else schema["type"]), schema


def _parts(schema: Mapping[str, Any]) -> list[Any]:
    """Returns the schemas that a record, or one item of an array or a map, is made of."""
    if schema["type"] in ("record", "error"):
        return [field["type"] for field in schema["fields"]]
    return [schema["items"]] if schema["type"] == "array" else ["string", schema["values"]]


def _definitions(waiting: list[Any]) -> Iterator[dict[str, Any]]:
    """Yields each type that is defined within these schemas, once. It appends to the list as it goes."""
    seen = set()
    for schema in waiting:
        if isinstance(schema, list):
            waiting += schema
        elif isinstance(schema, dict) and id(schema) not in seen:
            seen.add(id(schema))
            yield schema
            if schema["type"] in ("record", "error", "array", "map"):
                waiting += _parts(schema)
