"""These functions hash a text's UTF-8. Their results are the same on every machine and in every release."""

import hashlib
from collections.abc import Sequence

from tocsin.plugin import Function, Type, hookimpl
from tocsin_plugins.functions._signatures import TEXT, Bound, fixed


def _hash(value: str | int, buckets: int = 2**63) -> int:
    _check_buckets(buckets)
    return (int.from_bytes(hashlib.sha256(str(value).encode()).digest()[:8]) >> 1) % buckets


def _check_buckets(buckets: int) -> None:
    if buckets < 1:
        raise ValueError("it needs at least one bucket")


def _md5(text: str) -> str:
    return hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()


def _bind_hash(types: Sequence[Type]) -> Bound:
    if [type.widest for type in types[1:]] not in ([], [Type.BIGINT]) or not types:
        raise TypeError("write hash(value[, buckets]), with a whole number of buckets")
    if types[0].widest not in (Type.STRING, Type.BIGINT):
        raise TypeError(f"it takes a STRING or a whole number, not a {types[0].name}")
    return Type.BIGINT, _hash


@hookimpl
def register_functions() -> list[Function]:
    return [
        Function("hash", _bind_hash, literals={1: lambda arguments: _check_buckets(arguments[1])}),
        fixed("sha256", Type.STRING, lambda text: hashlib.sha256(text.encode()).hexdigest(), text=TEXT),
        fixed("md5", Type.STRING, _md5, text=TEXT),
    ]
