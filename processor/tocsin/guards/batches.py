"""This module guards a batch function. A row that it fails on costs only that row's value.

It imports NumPy only once there are rows, since checking a plan must not load it.
"""

import logging
import math
from collections.abc import Callable, Sequence
from typing import Any

from tocsin.guards.failures import Failure, report
from tocsin.guards.guard import Guard, WrongValue, model_result
from tocsin.plugin import Type

log = logging.getLogger(__name__)

Failures = dict[int, Failure]

_FEWEST_HALVED = 8
"""A failed batch of fewer rows is tried row by row. So n rows that all fail take less than 1.5 n calls."""
_TOLERANCE = 1e-3
"""A model may round differently in a larger batch, in floats of 32 bits too."""
_GROWTH_BETWEEN_CHECKS = 16
_PLAIN_KINDS = {Type.DOUBLE: "f", Type.BIGINT: "i", Type.BOOLEAN: "b"}
_DTYPES = {Type.DOUBLE: "float64", Type.BIGINT: "int64", Type.BOOLEAN: "bool", Type.TIMESTAMP: "datetime64[us]"}


class BatchCode:
    """This is the code of a batch function for arguments of these `types`. Calling it computes one row."""

    def __init__(
        self, code: Callable[..., Any], types: Sequence[Type], type: Type, takes_null: bool, guard: Guard
    ) -> None:
        self.types, self.type, self.takes_null = [each.widest for each in types], type, takes_null
        self._code, self._guard = code, guard
        self._checks_from = 2
        """The next batch of this many rows is tested for results that depend on other rows."""
        self._goes_row_by_row = False

    def __call__(self, *values: Any) -> Any:
        [result], failures = self.compute([[value] for value in values])
        for failure in failures.values():
            report(failure)
        return result

    def compute(self, columns: Sequence[Sequence[Any]]) -> tuple[Sequence[Any], Failures]:
        """Returns a column with each row's result, and the failure of each row whose result is None for that reason."""
        arrays, rows, failures = list(map(self._array, columns, self.types)), range(len(columns[0])), Failures()
        results = self._halving(arrays, rows, failures)
        if self._goes_row_by_row or len(rows) < self._checks_from or self._is_as_if_alone(arrays, results, failures):
            return results, failures
        self._go_row_by_row("gives a row another result alone than among others")
        return self.compute(columns)

    def _array(self, column: Sequence[Any], type: Type) -> Any:
        """Returns an argument's array, whose type never depends on whether it has a NULL."""
        import numpy as np

        from tocsin.columns import Numbers

        dtype = "float64" if self.takes_null and type in (Type.BIGINT, Type.BOOLEAN) else _DTYPES.get(type, "object")
        if not isinstance(column, Numbers):
            return np.array(column, dtype)
        array = column.values.astype(dtype)
        if column.nulls is not None:
            array[column.nulls] = None
        return array

    def _halving(self, arrays: Sequence[Any], rows: range, failures: Failures) -> Sequence[Any]:
        if len(rows) > 1 and self._goes_row_by_row:
            return self._one_by_one(arrays, rows, failures)
        try:
            return self._call(arrays, rows, failures)
        except BaseException as error:
            failure = self._guard.failure(error)
        if len(rows) == 1:
            failures[rows[0]] = failure
            return [None]
        if len(rows) >= _FEWEST_HALVED:
            half = len(rows) // 2
            return [*self._halving(arrays, rows[:half], failures), *self._halving(arrays, rows[half:], failures)]
        results = self._one_by_one(arrays, rows, failures)
        if failures.keys().isdisjoint(rows):
            try:  # The failure may have been a passing one, such as a time-out.
                self._call(arrays, rows, {})
            except BaseException as error:
                self._go_row_by_row(f"takes single rows, but fails on several ({self._guard.failure(error).reason})")
        return results

    def _one_by_one(self, arrays: Sequence[Any], rows: range, failures: Failures) -> list[Any]:
        return [self._halving(arrays, range(row, row + 1), failures)[0] for row in rows]

    def _call(self, arrays: Sequence[Any], rows: range, failures: Failures) -> Sequence[Any]:
        import numpy as np

        from tocsin.columns import Numbers

        given = self._code(*(array[rows.start : rows.stop].copy() for array in arrays))  # It may change them.
        # NumPy would convert all of a list's items to suit one of them.
        array = np.array(given, object) if isinstance(given, list | tuple) else np.asanyarray(given)
        if given is None or array.size != len(rows) or (array.ndim and len(array) != len(rows)):
            raise WrongValue(given, "one value for each row")
        if type(array) is np.ndarray and array.dtype.kind == _PLAIN_KINDS.get(self.type.widest):
            values = array.ravel().astype(_DTYPES[self.type.widest])
            return Numbers(values, ~np.isfinite(values))
        items = array.ravel() if array.dtype.kind in "Mm" else array.ravel().tolist()
        return [self._result(row, item, failures) for row, item in zip(rows, items, strict=True)]

    def _result(self, row: int, value: Any, failures: Failures) -> Any:
        try:
            result = model_result(value, self.type)
        except WrongValue as error:
            failures[row] = self._guard.failure(error)
            return None
        return None if type(result) is float and not math.isfinite(result) else result

    def _is_as_if_alone(self, arrays: Sequence[Any], column: Sequence[Any], failures: Failures) -> bool:
        """Tries the last row and the one with the largest result alone. That shows a mean of the batch, or a shift."""
        results, self._checks_from = list(column), _GROWTH_BETWEEN_CHECKS * len(column)
        sizes = [abs(result) if isinstance(result, int | float) else 0 for result in results]
        largest = max(sizes)
        for row in {len(results) - 1, sizes.index(largest)} - failures.keys():
            own_failures, among = Failures(), results[row]
            [alone] = self._halving(arrays, range(row, row + 1), own_failures)
            if own_failures:  # That too may be a passing one.
                [alone] = self._halving(arrays, range(row, row + 1), {})
            are_floats = type(alone) is type(among) is float
            if abs(alone - among) > _TOLERANCE * max(largest, _TOLERANCE) if are_floats else alone != among:
                return False
        return True

    def _go_row_by_row(self, fault: str) -> None:
        self._goes_row_by_row = True
        advice = "It should take arrays, and each result should depend only on its own row"
        log.warning("the %s %s, so it is now called row by row, which is slow. %s", self._guard.plugin, fault, advice)
