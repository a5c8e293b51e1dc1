"""This module carries a plugin's failure on one value to the code that knows which record that was.

The code that calls a plugin doesn't know the record, and the code that knows the record can't see the call. So the
second listens, for as long as it works on that record, and the first reports.
"""

import logging
import traceback
from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, NamedTuple

from tocsin.plugin import Fold, Sketch, Tally

log = logging.getLogger(__name__)

FAILED: Any = object()
"""A guarded aggregate returns this in place of a partial result, or from `add`, when its plugin has failed."""

_ALWAYS_LOGGED, _THEN_EVERY = 10, 10_000
_LONGEST_DETAIL = 200


class Failure(NamedTuple):
    plugin: str
    """This names what failed, such as "function odd". Failures are counted by it."""
    reason: str
    """The reason holds no value of a record."""
    detail: str = ""
    """This is the exception's text or the wrong value, which may quote the record."""
    payload: int | None = None
    """For a format, this is the position in its batch of the payload that it failed on."""

    @staticmethod
    def of(plugin: str, error: BaseException) -> "Failure":
        """Returns the failure for an exception, but raises a KeyboardInterrupt again.

        All else is the plugin's fault, even an exit or a Rust library's panic.
        """
        if isinstance(error, KeyboardInterrupt):
            raise error
        *_, (frame, line) = traceback.walk_tb(error.__traceback__)
        file = PurePath(frame.f_code.co_filename)
        is_ours = frame.f_globals.get("__name__", "").startswith("tocsin.")
        place = "" if is_ours else f" in line {line} of {file.name}"
        return Failure(plugin, f"it raised {type(error).__name__}{place}", _text_of(error))

    def without_detail(self) -> "Failure":
        return self._replace(detail="")

    def told(self, where: str = "") -> str:
        """Returns the failure as a sentence for a log. `where` says which record it was."""
        detail = f": {self.detail}" if self.detail else ""
        return f"the {self.plugin} failed{f' {where}' if where else ''}: {self.reason}{detail}"


@dataclass(frozen=True, slots=True)
class GuardedFold(Fold):
    """This fold's `lift` and `combine` may return FAILED. They and `finish` also take that, and the result is NULL."""

    def takes(self, value: Any, so_far: Any = FAILED) -> bool:
        """Returns whether the value can be lifted, and then merged with the partial result `so_far` if there is one."""
        assert self.lift
        lifted = self.lift(value)
        return lifted is not FAILED and (so_far is FAILED or self.combine(so_far, lifted) is not FAILED)


@dataclass(frozen=True, slots=True)
class GuardedTally(Tally):
    """This tally's bags report their plugin's failures."""


@dataclass(frozen=True, slots=True)
class GuardedSketch(Sketch):
    """This sketch's summarisers report their plugin's failures."""


Listener = Callable[[Failure], None]

unheard = Counter[str]()
"""This counts the failures that nobody listened for: in queries and silences, and while state was read."""


def _log_unheard(failure: Failure) -> None:
    unheard[failure.plugin] += 1
    if (count := unheard[failure.plugin]) <= _ALWAYS_LOGGED or not count % _THEN_EVERY:
        log.warning("%s (failures so far: %s)", failure.without_detail().told(), f"{count:,}")


_listener: ContextVar[Listener] = ContextVar("listener", default=_log_unheard)


def report(failure: Failure) -> None:
    """Tells this thread's listener of a failure. With no listener, it is counted and perhaps logged."""
    _listener.get()(failure)


class Listening:
    """Within this context, the listener hears of all failures on this thread. The innermost one counts."""

    __slots__ = ("_listener", "_token")

    def __init__(self, listener: Listener) -> None:
        self._listener = listener

    def __enter__(self) -> None:
        self._token = _listener.set(self._listener)

    def __exit__(self, *_: object) -> None:
        _listener.reset(self._token)


def _text_of(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:
        return ""
    return repr(text[:_LONGEST_DETAIL])[1:-1] if not text.isprintable() else text[:_LONGEST_DETAIL]
