"""This module keeps a batch function's results by their arguments, for as long as one batch is worked on."""

from collections.abc import Callable
from itertools import islice
from typing import Any

from tocsin.guards.batches import BatchCode, Row
from tocsin.guards.failures import Failure, report


class Results(dict[Row, Any]):
    """A rehearsal adds rows with `setdefault`, and then calls `compute_new`. A pipeline reads them with `[]`.

    It is a dict, so that kernels do both without running any Python code.
    """

    def __init__(self, code: BatchCode) -> None:
        super().__init__()
        self.missed: Callable[[], None] | None = None
        """While a batch is worked on, this is told of each row that a rehearsal should have foreseen."""
        self._code, self._computed = code, 0
        self._failures: dict[Row, Failure] = {}
        """These rows stay out of the dict, so that each is reported when the pipeline has come to its record."""

    def compute_new(self) -> None:
        new = list(islice(self, self._computed, None))
        rows = [row for row in new if row not in self._failures] if self._failures else new
        results, failures = self._code.compute(rows)
        self.update(zip(rows, results, strict=True))
        self._failures |= failures
        for row in filter(self._failures.__contains__, new) if self._failures else ():
            del self[row]
        self._computed = len(self)

    def __missing__(self, row: Row) -> Any:
        if self.missed and row not in self._failures:
            self.missed()
        return self.unforeseen(row)

    def unforeseen(self, row: Row) -> Any:
        """Returns the result for a row that no rehearsal needs to have foreseen."""
        if self.missed is None:
            return self._code(*row)
        if row not in self and row not in self._failures:
            self[row] = None
            self.compute_new()
        if row in self._failures:
            report(self._failures[row])
        return self.get(row)

    def clear(self) -> None:
        super().clear()
        self._failures.clear()
        self.missed, self._computed = None, 0
