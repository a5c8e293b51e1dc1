"""This module is the border between a host program and Tocsin: what a call takes, raises, warns of and logs."""

import logging
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import ParamSpec, TypeVar

from tocsin.api.argument_types import require_types
from tocsin.common.arguments import called_from_python
from tocsin.common.errors import BacktestWarning, RunError, UsageError
from tocsin.language.errors import PlanError

_Arguments = ParamSpec("_Arguments")
_Returned = TypeVar("_Returned")
_NOT_THE_USERS = ("tocsin", "contextlib", "functools", "collections")


def public(function: Callable[_Arguments, _Returned]) -> Callable[_Arguments, _Returned]:
    """Marks a function that users call. Its simple arguments are checked against their annotations.

    Its errors name keywords, and their tracebacks end where it was called.
    """

    @wraps(function)
    def call(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Returned:
        __tracebackhide__ = True  # pytest then leaves this frame out.
        try:
            require_types(function, arguments, keywords)
            with called_from_python():
                return function(*arguments, **keywords)
        except (PlanError, UsageError, RunError, KeyboardInterrupt) as error:
            # The message says all, and a notebook keeps the last traceback, with the Kafka clients in its frames.
            # A cause, such as a plugin's exception, keeps its own.
            error.__context__ = None
            raise error.with_traceback(None) from error.__cause__

    return call


def plugins_of(given: object) -> list[object]:
    """Returns the items of `plugins=`, which may also be a single one."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def warn(lines: Sequence[str]) -> None:
    """Issues one `BacktestWarning` with these lines, if there are any, at the place where the user called Tocsin."""
    level, frame = 2, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _NOT_THE_USERS:
        level, frame = level + 1, frame.f_back
    if lines:
        warnings.warn("\n".join(lines), BacktestWarning, stacklevel=level)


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
