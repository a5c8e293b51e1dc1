"""This module guards a batch function. A row that it fails on costs only that row's value."""

import logging
import math
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from tocsin.guards.failures import Failure, report
from tocsin.guards.guard import Guard, WrongValue, model_result
from tocsin.plugin import Type

log = logging.getLogger(__name__)

Row = tuple[Any, ...]

_FEWEST_HALVED = 8
"""A failed batch of fewer rows is tried row by row. So n rows that all fail take less than 1.5 n calls."""
_TOLERANCE = 1e-3
"""A model may round differently in a larger batch, in floats of 32 bits too."""
_PLAIN_KINDS = {Type.DOUBLE: "f", Type.BIGINT: "iu", Type.BOOLEAN: "b"}


class BatchCode:
    """This is the code of a batch function for some types of arguments. Calling it computes one row."""

    def __init__(
        self, code: Callable[..., Any], types: Sequence[Type], wanted: Type, takes_null: bool, guard: Guard
    ) -> None:
        self._code, self._wanted, self._guard = code, wanted, guard
        self._dtypes = [_dtype(type.widest, takes_null) for type in types]
        self._checked_size = 1
        self._mixes_rows = False

    def __call__(self, *values: Any) -> Any:
        [result], failures = self.compute([values])
        for failure in failures.values():
            report(failure)
        return result

    def compute(self, rows: Sequence[Row]) -> tuple[list[Any], dict[Row, Failure]]:
        """Returns each row's result, and the failure of each row whose result is None for that reason."""
        failures: dict[Row, Failure] = {}
        if not self._mixes_rows:
            results = self._halving(rows, failures) if rows else []
            if len(rows) < 2 * self._checked_size or self._is_as_if_alone(rows, results):
                return results, failures
            self._warn("gives a row another result alone than among others")
            self._mixes_rows = True
            failures.clear()
        return self._one_by_one(rows, failures), failures

    def _halving(self, rows: Sequence[Row], failures: dict[Row, Failure]) -> list[Any]:
        try:
            return self._call(rows, failures)
        except BaseException as error:
            failure = self._guard.failure(error)
        if len(rows) == 1:
            failures[rows[0]] = failure
            return [None]
        if len(rows) < _FEWEST_HALVED:
            known = len(failures)
            results = self._one_by_one(rows, failures)
            if len(failures) == known and not self._mixes_rows:
                self._warn(f"takes single rows, but fails on several ({failure.reason})")
                self._mixes_rows = True
            return results
        go_on, half = self._one_by_one if self._mixes_rows else self._halving, len(rows) // 2
        return go_on(rows[:half], failures) + go_on(rows[half:], failures)

    def _one_by_one(self, rows: Sequence[Row], failures: dict[Row, Failure]) -> list[Any]:
        return [self._halving([row], failures)[0] for row in rows]

    def _call(self, rows: Sequence[Row], failures: dict[Row, Failure]) -> list[Any]:
        import numpy as np  # Checking a plan must not load NumPy.

        columns = [np.fromiter(map(itemgetter(n), rows), dtype, len(rows)) for n, dtype in enumerate(self._dtypes)]
        for column in (column for column in columns if column.dtype.kind == "f"):
            column += 0.0  # Equal rows share a result, so -0.0 must come as 0.0 whichever is first.
        given = self._code(*columns)
        # NumPy would convert all of a list's items to suit one of them.
        array = np.array(given, object) if isinstance(given, list | tuple) else np.asanyarray(given)
        if given is None or array.size != len(rows) or (array.ndim and len(array) != len(rows)):
            raise WrongValue(given, "one value for each row")
        if array.dtype.kind in _PLAIN_KINDS.get(self._wanted.widest, ""):
            return array.ravel().tolist()
        values = array.ravel() if array.dtype.kind == "M" else array.ravel().tolist()
        return [self._result(row, value, failures) for row, value in zip(rows, values, strict=True)]

    def _result(self, row: Row, value: Any, failures: dict[Row, Failure]) -> Any:
        try:
            return model_result(value, self._wanted)
        except WrongValue as error:
            failures[row] = self._guard.failure(error)
            return None

    def _is_as_if_alone(self, rows: Sequence[Row], results: Sequence[Any]) -> bool:
        """Tries the last row and the one with the highest result alone. That shows a mean of the batch, or a shift."""
        self._checked_size = len(rows)
        highest = max(range(len(rows)), key=lambda n: _size(results[n]))
        margin = _TOLERANCE * max(_size(results[highest]), _TOLERANCE)
        for place in {len(rows) - 1, highest}:
            [alone], among = self._halving([rows[place]], {}), results[place]
            if _is_finite(alone) and _is_finite(among):
                if abs(alone - among) > margin:
                    return False
            elif repr(alone) != repr(among):  # Two NaNs are alike too.
                return False
        return True

    def _warn(self, fault: str) -> None:
        advice = "It should take arrays, and each result should depend only on its own row"
        log.warning("the %s %s, so it is now called row by row, which is slow. %s", self._guard.plugin, fault, advice)


def _dtype(type: Type, takes_null: bool) -> str:
    """Returns the type of an argument's arrays, which never depends on whether one of them has a NULL."""
    if type in (Type.BIGINT, Type.BOOLEAN) and takes_null:
        return "float64"
    dtypes = {Type.DOUBLE: "float64", Type.BIGINT: "int64", Type.BOOLEAN: "bool", Type.TIMESTAMP: "datetime64[us]"}
    return dtypes.get(type, "object")


def _is_finite(value: Any) -> bool:
    return type(value) is float and math.isfinite(value)


def _size(value: Any) -> float:
    return abs(value) if _is_finite(value) or isinstance(value, int) else 0.0
