"""This module has the checks that all kinds of plugins share."""

import math
import reprlib
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from tocsin.common.errors import RunError
from tocsin.guards.failures import FAILED, Failure, report
from tocsin.plugin import Type, check_value, without_numpy

_NUMBERS = {Type.BIGINT: (int,), Type.DOUBLE: (float, int), Type.DECIMAL: (Decimal, int)}


class WrongValue(Exception):
    """A plugin has returned something other than it promised."""

    def __init__(self, value: Any, wanted: str) -> None:
        super().__init__(value, wanted)
        self.reason, self.detail = f"it gave a value that is not {wanted}", reprlib.repr(value)


@dataclass(frozen=True)
class Guard:
    """A guard catches the failures of one plugin, such as "function odd", which `module` registered."""

    plugin: str
    module: str

    def failure(self, error: BaseException) -> Failure:
        if isinstance(error, WrongValue):
            return Failure(self.plugin, error.reason, error.detail)
        return Failure.of(self.plugin, error)

    def contained(self, code: Callable[..., Any], instead: Any = FAILED, *allowed: type[Exception]) -> Any:
        """Wraps code so that a failure is reported and the result is `instead`. The `allowed` exceptions pass."""

        def call(*arguments: Any) -> Any:
            try:
                return code(*arguments)
            except allowed:
                raise
            except BaseException as error:
                report(self.failure(error))
                return instead

        return call

    def bound(self, bind: Callable[[Any], Any], operands: Any) -> Any:
        """Calls a plugin's `bind`, and raises RunError if that fails, since it would then fail on every record."""
        try:
            return bind(operands)
        except TypeError:  # It refuses the operands.
            raise
        except BaseException as error:
            raise RunError(self.failure(error).told(f"(plugin {self.module})")) from error


def result_of(value: Any, wanted: Type, length: int | None = None) -> Any:
    """Returns a plugin's result in the wanted type, or raises WrongValue.

    A number that is only too large passes, since the engine makes that a counted NULL.
    """
    if length is not None:
        return [result_of(item, wanted) for item in items_of(value, length)]
    numbers = _NUMBERS.get(wanted.widest, ())
    number = value if type(value) in numbers else without_numpy(value)
    if type(number) in numbers and (type(number) is numbers[0] or abs(number) < 2**1000):
        return numbers[0](number)
    return value_of(value, wanted)


def model_result(value: Any, wanted: Type) -> Any:
    """Does the same as `result_of`, and allows what models give: NaN for NULL, and a truth value or a whole number as
    any kind of number.
    """
    if type(value) is float and wanted is Type.DOUBLE:
        return value
    if isinstance(number := without_numpy(value), int | float):
        if isinstance(number, float) and math.isnan(number):
            return number if wanted.is_float else None
        if wanted is Type.BOOLEAN and number in (0, 1):
            return bool(number)
        if wanted.is_number and (isinstance(number, bool) or (wanted.is_whole and not number % 1)):
            value = int(number)
    return result_of(value, wanted)


def value_of(value: Any, wanted: Type) -> Any:
    """Returns the value as a field of the wanted type holds it, or raises WrongValue."""
    try:
        checked = check_value(value, wanted)
        if checked and wanted.item is Type.STRING:
            texts = [*checked, *checked.values()] if wanted is Type.MAP else checked if wanted.is_list else [checked]
            "".join(filter(None, texts)).encode()  # A lone surrogate could never be saved.
        return checked
    except (ValueError, ArithmeticError):
        raise WrongValue(value, f"a {wanted.name}") from None


def items_of(value: Any, length: int) -> list[Any]:
    """Returns the items of a list of exactly this length, or raises WrongValue."""
    items = without_numpy(value)
    if not isinstance(items, list | tuple) or len(items) != length:
        raise WrongValue(value, f"a list of {length}")
    return list(items)
