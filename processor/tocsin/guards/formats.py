"""This module guards a format.

A payload that the format fails on is a bad record, and a value of the wrong type is an unreadable one.
"""

import copy
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tocsin.guards.failures import Failure, report
from tocsin.guards.guard import Guard, WrongValue, items_of, value_of
from tocsin.plugin import (
    MOST_ITEMS,
    TIME_MAX,
    TIME_MIN,
    Decoded,
    DocumentFormat,
    Field,
    Format,
    Retry,
    check_value,
    without_numpy,
)
from tocsin.plugin._time_fields import local_mark


def guarded_format(format: Format, guard: Guard) -> Format:
    """Returns a copy of the format with guarded methods.

    What `open`, `decoder` and `encoder` themselves raise concerns no record, and is left to `naming_plugins`.
    """
    methods: dict[str, Any] = {
        "open": lambda use: guarded_format(format.open(use), guard),
        "prepare": partial(_prepare, format),
        "decoder": lambda fields, *explode: _Decoder(format.decoder(fields, *explode), fields, any(explode), guard),
        "encoder": lambda fields: _refusing(partial(_encoded, format.encoder(fields)), guard),
    }
    if isinstance(format, DocumentFormat):
        methods["document"] = _refusing(format.document, guard)
    guarded = copy.copy(format)
    vars(guarded).update(methods)
    return guarded


def _prepare(format: Format, payloads: Sequence[bytes]) -> None:
    """Prepares the payloads, one by one if the batch fails. The decoder then deals with those that are at fault."""
    try:
        format.prepare(list(payloads))
    except (Retry, KeyboardInterrupt):
        raise
    except BaseException:
        if len(payloads) > 1:
            for payload in payloads:
                _prepare(format, [payload])


def _refusing(code: Callable[[Any], Any], guard: Guard) -> Callable[[Any], Any]:
    """Wraps code that refuses its argument with a ValueError, so that any other failure becomes one too."""

    def call(argument: Any) -> Any:
        try:
            return code(argument)
        except ValueError:
            raise
        except BaseException as error:
            report(failure := guard.failure(error))
            raise ValueError(failure.told()) from None

    return call


def _encoded(encode: Callable[[Sequence[Any]], Any], record: Sequence[Any]) -> bytes:
    if not isinstance(data := encode(record), bytes | bytearray):
        raise WrongValue(data, "bytes")
    return bytes(data)


class _Decoder:
    """This decoder halves a batch that fails until it finds the payloads at fault, so batch sizes decide nothing."""

    def __init__(
        self, decode: Callable[[Sequence[bytes]], Decoded], fields: Sequence[Field], explodes: bool, guard: Guard
    ) -> None:
        self._decode, self._fields, self._explodes, self._guard = decode, fields, explodes, guard

    def __call__(self, payloads: Sequence[bytes], first: int = 0) -> Decoded:
        """Decodes the payloads. `first` is their position in the whole batch."""
        failures: list[Failure] = []
        try:
            decoded = self._checked(self._decode(list(payloads)), len(payloads), failures)
        except BaseException as error:
            if len(payloads) > 1:
                half = len(payloads) // 2
                return self._joined(self(payloads[:half], first), self(payloads[half:], first + half), half)
            failures = [self._guard.failure(error)._replace(payload=0)] * len(payloads)
            columns = [[field.null] * len(payloads) for field in self._fields]
            refused = {n: failure.told() for n, failure in enumerate(failures)}
            decoded = Decoded(columns, refused, [0] * len(payloads) if self._explodes else None)
        for failure in failures:
            report(failure._replace(payload=first + (failure.payload or 0)))
        return decoded

    def _joined(self, left: Decoded, right: Decoded, payloads_left: int) -> Decoded:
        if not self._explodes:
            return Decoded.joined({0: left, payloads_left: right})
        origins = [*(left.origins or ()), *(payloads_left + n for n in right.origins or ())]
        whole = Decoded.joined({0: left, len(left.origins): right}) if left.origins else right
        whole.origins = origins
        return whole

    def _checked(self, decoded: Any, payloads: int, failures: list[Failure]) -> Decoded:
        from tocsin.columns.flat import Flat  # Checking a plan must not load NumPy.

        if not isinstance(decoded, Decoded):
            raise WrongValue(decoded, "a Decoded")
        origins = decoded.origins if self._explodes and decoded.origins is not None else range(payloads)
        columns, decoded.columns = items_of(decoded.columns, len(self._fields)), []
        if not all(n in range(len(origins)) and isinstance(reason, str) for n, reason in decoded.refused.items()):
            raise WrongValue(decoded.refused, "a reason for each refused record")
        for field, column in zip(self._fields, columns, strict=True):
            values = items_of(column.tolist() if isinstance(column, Flat) else column, len(origins))
            if field.length is not None:
                values = [items_of(value, field.length) for value in values]
            wrong: dict[str, Failure] = {}
            decoded.columns.append(decoded.converted(field, values, partial(self._value, field, wrong)))
            if wrong:
                faults = decoded.unreadable.get(field.name, {}).items()
                failures += [wrong[f.reason]._replace(payload=origins[n]) for n, f in faults if f.reason in wrong]
        return decoded

    def _value(self, field: Field, wrong: dict[str, Failure], value: Any) -> Any:
        """Returns the checked value, or raises ValueError to make it unreadable. NaN is the payload's fault."""
        wanted = field.type
        if mark := local_mark(field):
            if type(value) is int and TIME_MIN <= value - mark <= TIME_MAX:
                return value
            if wanted.is_list and isinstance(value, list) and len(value) <= MOST_ITEMS:
                return list(map(partial(self._value, field.element, wrong), value))
        if wanted.is_number and isinstance(number := without_numpy(value), float) and not math.isfinite(number):
            return check_value(number, wanted)
        try:
            return value_of(value, wanted)
        except WrongValue as error:
            failure = self._guard.failure(error)
            wrong[failure.told()] = failure
            raise ValueError(failure.told()) from None
