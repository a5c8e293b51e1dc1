"""Stands between the engine and plugins of other packages, so that nothing ill-typed reaches state.

Tocsin's own plugins run bare: its tests vouch for them, and a check would cost more than most of them do.
"""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from decimal import Decimal
from functools import partial
from typing import Any

from tocsin.engine.records import pack
from tocsin.errors import RunError
from tocsin.plugin import Aggregate, Decoded, Field, Fold, Format, Function, Operands, Over, Type, check_value, quote

_NUMBERS = {Type.BIGINT: (int,), Type.DOUBLE: (float, int), Type.DECIMAL: (Decimal, int)}


def guard(item: Any, plugin: str) -> Any:
    match item:
        case Function():
            return _function(item, _Guard(f"the function {item.name} (plugin {plugin})"))
        case Aggregate():
            return _aggregate(item, _Guard(f"the aggregate {item.name} (plugin {plugin})"))
        case Format():
            return _format(item, _Guard(f"the format {item.name} (plugin {plugin})"))
    return item


@dataclass(frozen=True)
class _Guard:
    title: str

    def fault(self, what: object) -> RunError:
        return RunError(f"{self.title} failed: {what}")

    def calls(self, code: Callable[..., Any], *allowed: type[Exception]) -> Callable[..., Any]:
        """`allowed` are the exceptions that the contract gives a meaning."""

        def call(*arguments: Any) -> Any:
            try:
                return code(*arguments)
            except allowed:
                raise
            except (Exception, SystemExit) as error:
                raise self.fault(repr(error)) from error

        return call

    def result(self, value: Any, wanted: Type, length: int | None = None) -> Any:
        """A number that is only too large passes, since the engine makes that a counted NULL."""
        if length is not None:
            return [self.result(item, wanted) for item in self.items(value, length)]
        found, numbers = type(value), _NUMBERS.get(wanted.widest, ())
        if found in numbers and (found is numbers[0] or abs(value) < 2**1000):
            return numbers[0](value)
        return self.value(value, wanted)

    def value(self, value: Any, wanted: Type) -> Any:
        try:
            if isinstance(value, str):
                value.encode()  # A lone surrogate could never be saved.
            return check_value(value, wanted)
        except (ValueError, ArithmeticError):
            raise self.fault(f"it gave {quote(repr(value))}, which is not a {wanted.name}") from None

    def saving(self, code: Callable[..., Any]) -> Callable[..., Any]:
        """For code whose result goes into a checkpoint."""

        def call(*arguments: Any) -> Any:
            self.calls(pack)(value := code(*arguments))
            return value

        return call

    def items(self, value: Any, length: int) -> Sequence[Any]:
        if not isinstance(value, list | tuple) or len(value) != length:
            raise self.fault(f"it gave {quote(repr(value))}, which is not a list of {length}")
        return value


def _function(function: Function, guard: _Guard) -> Function:
    def bind(types: Sequence[Type]) -> tuple[Type, Callable[..., Any]]:
        match guard.calls(function.bind, TypeError)(types):
            case Type() as wanted, code if callable(code):
                call = guard.calls(code, ValueError, ArithmeticError)
                return wanted, lambda *arguments: guard.result(call(*arguments), wanted)
        raise guard.fault("bind must return a Type and a function")

    return replace(function, bind=bind)


def _aggregate(aggregate: Aggregate, guard: _Guard) -> Aggregate:
    def bind(operands: Operands) -> Any:
        bound: Any = guard.calls(aggregate.bind, TypeError)(operands)
        if not isinstance(getattr(bound, "type", None), Type) or not is_dataclass(type(bound)):
            raise guard.fault("bind must return a Fold, a Tally or a Sketch")
        given = {field.name: getattr(bound, field.name) for field in fields(bound)}
        calls: dict[str, Callable[..., Any]] = {
            name: guard.calls(code) for name, code in given.items() if callable(code)
        }
        if not isinstance(bound, Fold):
            return replace(bound, **{name: _holders(make, bound, guard) for name, make in calls.items()})
        if operands.over is Over.PERIOD:
            calls |= {name: guard.saving(calls[name]) for name in ("lift", "combine") if name in calls}
        finish: Callable[..., Any] = calls.get("finish", lambda total, count: total)
        calls["finish"] = lambda total, count: guard.result(finish(total, count), bound.type)
        changes: dict[str, Any] = calls | {"empty": guard.result(bound.empty, bound.type)}
        return replace(bound, **changes)

    return replace(aggregate, bind=bind)


def _holders(make: Callable[..., Any], bound: Any, guard: _Guard) -> Callable[..., "_Holder"]:
    return lambda *arguments: _Holder(make(*arguments), bound, guard)


class _Holder:
    """A bag, or whatever else holds an aggregate's values."""

    __slots__ = ("_bound", "_guard", "_inner")

    def __init__(self, inner: Any, bound: Any, guard: _Guard) -> None:
        self._inner, self._bound, self._guard = inner, bound, guard

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return self._guard.calls(lambda *arguments: getattr(self._inner, name)(*arguments))

    def save(self) -> Any:
        return self._guard.saving(self.__getattr__("save"))()

    def result(self) -> Any:
        return self._guard.result(self.__getattr__("result")(), self._bound.type, self._bound.length)


def _format(format: Any, guard: _Guard) -> Any:
    """What a format raises may have a meaning, so that is left to `naming_plugins`."""

    def decoder(wanted: Sequence[Field], *more: Any, **named: Any) -> Callable[[Sequence[bytes]], Decoded]:
        decode = format.decoder(wanted, *more, **named)
        one_each = not any([*more, *named.values()])
        return lambda payloads: _decoded(decode(payloads), wanted, len(payloads) if one_each else None, guard)

    guarded = copy.copy(format)
    vars(guarded)["decoder"] = decoder
    vars(guarded)["open"] = lambda use: _format(format.open(use), guard)
    return guarded


def _decoded(decoded: Any, wanted: Sequence[Field], count: int | None, guard: _Guard) -> Decoded:
    if not isinstance(decoded, Decoded):
        raise guard.fault("its decoder must return a Decoded")
    columns = guard.items(decoded.columns, len(wanted))
    decoded.columns = []
    for field, column in zip(wanted, columns, strict=True):
        values = guard.items(column, len(columns[0]) if count is None else count)
        if field.length is not None:
            values = [list(guard.items(value, field.length)) for value in values]
        decoded.columns.append(decoded.converted(field, values, partial(_decoded_value, field.type, guard)))
    return decoded


def _decoded_value(wanted: Type, guard: _Guard, value: Any) -> Any:
    """NaN is the payload's fault and not the plugin's, so it raises the ValueError that makes it unreadable."""
    if wanted.is_number and isinstance(value, float) and not math.isfinite(value):
        return check_value(value, wanted)
    return guard.value(value, wanted)
