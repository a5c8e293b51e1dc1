"""This module is the border between a host program and Tocsin: what a call raises, and what it logs."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import ParamSpec, TypeVar

from tocsin.common.arguments import called_from_python
from tocsin.common.errors import RunError, UsageError
from tocsin.language.errors import PlanError

_Arguments = ParamSpec("_Arguments")
_Returned = TypeVar("_Returned")


def public(function: Callable[_Arguments, _Returned]) -> Callable[_Arguments, _Returned]:
    """Marks a function that users call. Its errors name keywords, and their tracebacks end where it was called."""

    @wraps(function)
    def call(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Returned:
        __tracebackhide__ = True  # pytest then leaves this frame out.
        try:
            with called_from_python():
                return function(*arguments, **keywords)
        except (PlanError, UsageError, RunError) as error:
            # The message says all. A cause, such as a plugin's exception, keeps its own traceback.
            raise error.with_traceback(None) from error.__cause__

    return call


@contextmanager
def logged_warnings() -> Iterator[list[logging.LogRecord]]:
    """Collects the warnings and errors that this thread logs. The host program's own handlers still get them."""
    collector, log = _Collector(logging.WARNING), logging.getLogger("tocsin")
    log.addHandler(collector)
    try:
        yield collector.records
    finally:
        log.removeHandler(collector)


class _Collector(logging.Handler):
    def __init__(self, level: int) -> None:
        super().__init__(level)
        self.records: list[logging.LogRecord] = []
        self._thread = threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if threading.get_ident() == self._thread:
            self.records.append(record)
